#include "server/dispatch/ensemble.h"

#include "base/macros.h"

struct step_call {
    struct inference inference;
    struct step_runner *runner;
    struct member *member;
    struct arena arena; /* its own, since steps may be on several threads at once */
    bool is_running;
};

struct step_runner {
    struct inference *parent;
    void (*done)(struct inference *parent);
    struct ensemble_flow *flow;

    size_t running_count;
    bool is_starting; /* a step may finish inside its start */
    size_t step_count;
    struct step_call calls[];
};

static size_t place_of(const struct step_call *call)
{
    return (size_t)(call - call->runner->calls);
}

/* A step, as an API */

static enum status decode(struct inference *inference, struct error *err)
{
    const struct step_call *call = CONTAINER_OF(inference, struct step_call, inference);
    struct ensemble_flow *flow = call->runner->flow;
    const struct request *whole = &call->runner->parent->request;
    inference->model =
        ensemble_step_role(&flow->ensemble->steps[place_of(call)], inference->served->model);
    inference->request = (struct request){.parameters = whole->parameters,
                                          .parameter_count = whole->parameter_count,
                                          .caller = whole->caller};
    return flow_begin_step(flow, place_of(call), inference->model, inference->arena,
                           &inference->request, err);
}

static enum status encode(struct inference *inference, struct error *err)
{
    (void)inference, (void)err;
    return ST_OK;
}

static double encoding_ns(const struct inference *inference)
{
    (void)inference;
    return 0;
}

static void advance(struct step_runner *runner);

static void finish(struct inference *inference, enum status status, const struct error *err)
{
    struct step_call *call = CONTAINER_OF(inference, struct step_call, inference);
    struct step_runner *runner = call->runner;
    struct inference *parent = runner->parent;
    call->is_running = false;
    runner->running_count--;

    if (status == ST_OK) {
        flow_end_step(runner->flow, place_of(call), &inference->binding);
    } else if (parent->job.status == ST_OK) {
        parent->job.status = status;
        parent->job.error = *err;
        parent->reason = inference->reason;
        error_prefix(&parent->job.error, "in ensemble '%s', model '%s'", parent->served->name,
                     inference->served->name);
        steps_cancel(runner);
    }
    advance(runner);
}

/* The runner */

/* Frees what the steps that have ended no longer need, and returns what the request holds. */
static size_t trim_memory(struct step_runner *runner)
{
    const struct arena *whole = runner->parent->arena;
    size_t held_bytes = whole->held_bytes + whole->other_bytes;
    for (size_t i = 0; i < runner->step_count; i++) {
        struct step_call *call = &runner->calls[i];
        if (call->is_running)
            continue;
        if (call->arena.held_bytes > 0 && !flow_needs_memory(runner->flow, i))
            arena_fini(&call->arena);
        held_bytes += call->arena.held_bytes;
    }
    return held_bytes;
}

static void start_step(struct step_call *call, size_t held_bytes)
{
    static const struct inference_ops ops = {decode, encode, encoding_ns, .finish = finish};
    struct inference *parent = call->runner->parent, *inference = &call->inference;
    call->arena = (struct arena){.quota = parent->arena->quota, .other_bytes = held_bytes};
    call->is_running = true;
    call->runner->running_count++;

    inference->ops = &ops;
    inference->dispatcher = parent->dispatcher;
    inference->served = served_retain(call->member->served);
    inference->arena = &call->arena;
    inference->job.deadline_ns = parent->job.deadline_ns;
    inference->has_waited = true; /* so a drain does not refuse it */
    inference->root = parent->root ? parent->root : parent;
    inference->members = (struct member_list){call->member + 1, call->member->nested_count};
    inference_start(inference);
}

/* One pass is enough, since each step comes after those that it waits for. */
static void advance(struct step_runner *runner)
{
    const struct inference *parent = runner->parent;
    if (runner->is_starting)
        return;

    size_t held_bytes = trim_memory(runner);
    runner->is_starting = true;
    for (size_t i = 0; i < runner->step_count; i++)
        if (parent->job.status == ST_OK && !parent->is_cancelled && flow_is_due(runner->flow, i))
            start_step(&runner->calls[i], held_bytes);
    runner->is_starting = false;

    if (runner->running_count == 0)
        runner->done(runner->parent);
}

static bool keeps_state(const struct member *member)
{
    for (size_t i = 0; i <= member->nested_count; i++)
        if (member[i].served->model->stateful)
            return true;
    return false;
}

void steps_start(struct inference *inference, void (*done)(struct inference *inference))
{
    struct ensemble_flow *flow = inference->binding.flow;
    size_t count = flow->ensemble->step_count;
    struct step_runner *runner = inference->steps =
        arena_calloc(inference->arena, 1, sizeof *runner + count * sizeof *runner->calls);
    if (!runner) {
        inference->job.status = arena_fail(inference->arena, &inference->job.error);
        done(inference);
        return;
    }
    *runner = (struct step_runner){inference, done, flow, .step_count = count};

    /* A state must not miss a request because of the outputs that this one asks for. */
    bool must_run[MAX_ENSEMBLE_STEPS];
    struct member *member = inference->members.items;
    for (size_t i = 0; i < count; i++, member += 1 + member->nested_count) {
        runner->calls[i].runner = runner;
        runner->calls[i].member = member;
        must_run[i] = keeps_state(member);
    }
    flow_plan(flow, must_run);
    advance(runner);
}

void steps_cancel(struct step_runner *runner)
{
    for (size_t i = 0; i < runner->step_count; i++)
        if (runner->calls[i].is_running)
            inference_cancel(&runner->calls[i].inference);
}

void steps_fini(struct step_runner *runner)
{
    for (size_t i = 0; runner && i < runner->step_count; i++)
        arena_fini(&runner->calls[i].arena);
}

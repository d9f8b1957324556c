#include "server/api/control.h"

#include "server/api/reply.h"

static struct control_request *create(const struct api_call *call, control_fn *run,
                                      struct arena *arena)
{
    struct control_request *control = ARENA_NEW(&call->exchange->spare, struct control_request, 1);
    if (!control) {
        reply_error(call->exchange, CODE_UNAVAILABLE, "out of memory");
        return NULL;
    }

    control->call = *call;
    control->reply.arena = arena;
    control->reply_type = "application/json";
    control->run = run;
    if (call->served)
        served_retain(call->served);
    return control;
}

static void answer(struct control_request *control, enum status status, const struct error *failure)
{
    struct error err;
    if (status == ST_OK) {
        status = buffer_status(&control->reply, &err);
        failure = &err;
    }

    struct reply reply = {
        CODE_OK, {{"Content-Type", control->reply_type}}, .body = &control->reply};
    if (status == ST_OK)
        exchange_reply(control->call.exchange, &reply);
    else
        reply_error(control->call.exchange, status_http(status), failure->text);
}

static void after_change(struct change *change)
{
    struct control_request *control = change->context;
    if (change->status == ST_OK && control->after_change)
        change->status = control->after_change(control, &change->error);
    answer(control, change->status, &change->error);
}

static void conclude(struct control_request *control, enum status status, const struct error *err)
{
    served_release(control->call.served);
    if (status == ST_OK && control->change.run)
        api_submit_change(control->call.api, control->call.exchange, &control->change, after_change,
                          control);
    else
        answer(control, status, err);
}

void control_run(const struct api_call *call, control_fn *run)
{
    struct control_request *control = create(call, run, &call->exchange->spare);
    struct error err;
    if (control)
        conclude(control, run(control, &err), &err);
}

/* Off the loop, a control request is an inference that ends with decoding. */

static enum status decode(struct inference *inference, struct error *err)
{
    struct control_request *control = CONTAINER_OF(inference, struct control_request, inference);
    TRY(api_inflate(control->call.api, control->call.exchange, err));
    return control->run(control, err);
}

static void finish(struct inference *inference, enum status status, const struct error *err)
{
    conclude(CONTAINER_OF(inference, struct control_request, inference), status, err);
}

void control_run_off_loop(const struct api_call *call, control_fn *run)
{
    static const struct inference_ops ops = {.decode = decode, .finish = finish};
    struct control_request *control = create(call, run, &call->exchange->arena);
    if (!control)
        return;

    control->inference.ops = &ops;
    control->inference.decoding_ns = UNBOUNDED_NS;
    api_start_inference(&(struct api_call){.api = call->api, .exchange = call->exchange},
                        &control->inference);
}

#include "models/binding.h"

#include "base/clock.h"
#include "models/stages/stage.h"

static enum status enter_model(struct binding *binding, struct error *err)
{
    (void)err;
    binding->cursor.next = binding->cursor.model->stages;
    return ST_OK;
}

void binding_init(struct binding *binding, struct model *model, const struct request *request,
                  struct arena *arena)
{
    static const struct stage entrance[] = {{.run = stage_match_ports}, {.run = enter_model}};
    *binding =
        (struct binding){.request = request, .arena = arena, .cursor = {model, entrance, NULL}};
}

static void drop_tasks(struct binding *binding)
{
    for (size_t i = 0; i < binding->task_count; i++)
        task_fini(&binding->tasks[i]);
    binding->task_count = 0;
}

void binding_fini(struct binding *binding)
{
    drop_tasks(binding);
    if (binding->release_state)
        binding->release_state(binding->state);
    binding->release_state = NULL;
}

enum status stage_may_spend(const struct binding *binding, double cost_ns)
{
    return binding->may_block || is_quick(cost_ns) ? ST_OK : ST_WOULD_BLOCK;
}

enum status stage_call_model(struct binding *binding, struct model *model, struct error *err)
{
    struct cursor *caller = ARENA_NEW(binding->arena, struct cursor, 1);
    if (!caller)
        return arena_fail(binding->arena, err);

    *caller = binding->cursor;
    binding->cursor = (struct cursor){model, model->stages, caller};
    return ST_OK;
}

/* Moves past the next stage, and returns it. NULL at the end. */
static const struct stage *take_stage(struct cursor *cursor)
{
    while (!cursor->next->run && !cursor->next->is_graph && !cursor->next->is_members) {
        if (!cursor->caller)
            return NULL;
        *cursor = *cursor->caller;
    }
    return cursor->next++;
}

static enum status run_stage(struct binding *binding, const struct stage *stage, struct error *err)
{
    if (!binding->note_stage || !stage->name)
        return stage->run(binding, err);

    uint64_t start_ns = clock_now_ns();
    enum status status = stage->run(binding, err);
    if (status != ST_WOULD_BLOCK)
        binding->note_stage(binding, stage->name, start_ns);
    return status;
}

enum status binding_proceed(struct binding *binding, bool may_block, enum stop *stop,
                            struct error *err)
{
    if (binding->is_computing)
        drop_tasks(binding);
    binding->is_computing = false;
    binding->may_block = may_block;

    for (const struct stage *stage; (stage = take_stage(&binding->cursor));) {
        if (stage->is_graph) {
            binding->is_computing = true;
            binding->advance = stage->run;
            *stop = STOP_FOR_GRAPH;
            return ST_OK;
        }

        if (stage->is_members) {
            *stop = STOP_FOR_MEMBERS;
            return ST_OK;
        }

        binding->repeats = false;
        enum status status = run_stage(binding, stage, err);
        if (status == ST_WOULD_BLOCK || (status == ST_OK && binding->repeats)) {
            binding->cursor.next = stage;
            *stop = STOP_FOR_HOST;
            return ST_OK;
        }
        TRY(status);
    }

    *stop = STOP_AT_END;
    return ST_OK;
}

enum status binding_proceed_alone(struct binding *binding, enum stop *stop, struct error *err)
{
    do
        TRY(binding_proceed(binding, true, stop, err));
    while (*stop == STOP_FOR_HOST);
    return ST_OK;
}

enum status binding_next_round(struct binding *binding, struct error *err)
{
    drop_tasks(binding);
    return binding->advance ? binding->advance(binding, err) : ST_OK;
}

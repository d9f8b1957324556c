/* slots.c: lets scratch buffers whose lifetimes do not meet share memory.
 *
 * Which buffers share is decided once, for all sizes. Only the sizes of the slots are left to each
 * batch, so a guess at typical sizes affects how tight the result is, never whether it is right. */
#include "base/macros.h"
#include "graph/plan.h"

#define TYPICAL_SIZE 64
#define NO_SLOT SIZE_MAX

struct slot_state {
    int64_t typical_bytes;
    size_t free_from; /* the first step that may write it again */
};

struct planner {
    struct plan *plan;
    int64_t *typical_values;
    size_t *last_step; /* for each buffer */
    struct slot_state *states;
};

static void find_last_steps(struct planner *planner)
{
    for (size_t i = 0; i < planner->plan->step_count; i++) {
        const struct step *step = planner->plan->steps[i];
        for (int j = 0; j < MAX_INPUTS; j++)
            if (step->in[j].buffer)
                planner->last_step[step->in[j].buffer->id] = i;
        for (int j = 0; j < MAX_OUTPUTS; j++)
            if (step->out[j].buffer)
                planner->last_step[step->out[j].buffer->id] = i;
    }
}

/* Whether the step reads the buffer exactly as it writes its output, wherever it reads it. */
static bool is_read_in_step(const struct step *step, const struct buffer *buffer)
{
    const struct operand *out = &step->out[0];
    for (int i = 0; i < MAX_INPUTS; i++)
        if (step->in[i].buffer == buffer && !view_equal(&step->in[i].view, &out->view))
            return false;
    return buffer->dtype == out->buffer->dtype && buffer->elements == out->buffer->elements;
}

static size_t slot_to_overwrite(const struct planner *planner, size_t at)
{
    const struct step *step = planner->plan->steps[at];
    for (int i = 0; i < MAX_INPUTS && step->in_place; i++) {
        const struct buffer *input = step->in[i].buffer;
        if (input && input->kind == BUFFER_SCRATCH && planner->last_step[input->id] == at &&
            is_read_in_step(step, input))
            return input->index;
    }
    return NO_SLOT;
}

/* The smallest that is large enough, or else the largest. */
static size_t best_free_slot(const struct planner *planner, size_t at, bool on_device,
                             int64_t size_bytes)
{
    size_t best = NO_SLOT;
    for (size_t i = 0; i < planner->plan->slot_count; i++) {
        if (planner->states[i].free_from > at || planner->plan->slots[i].on_device != on_device)
            continue;

        int64_t size = planner->states[i].typical_bytes;
        int64_t best_size = best == NO_SLOT ? -1 : planner->states[best].typical_bytes;
        if (best_size < size_bytes ? size > best_size : size >= size_bytes && size < best_size)
            best = i;
    }
    return best;
}

static void place(struct planner *planner, size_t at, struct buffer *buffer)
{
    struct plan *plan = planner->plan;
    int64_t elements = dim_value(buffer->elements, planner->typical_values);
    int64_t size_bytes = saturating_mul(MAX(elements, 0), (int64_t)dtype_size(buffer->dtype));

    size_t index = slot_to_overwrite(planner, at);
    if (index == NO_SLOT)
        index = best_free_slot(planner, at, buffer->on_device, size_bytes);
    if (index == NO_SLOT)
        index = plan->slot_count++;

    struct slot_state *state = &planner->states[index];
    state->typical_bytes = MAX(state->typical_bytes, size_bytes);
    state->free_from = planner->last_step[buffer->id] + 1;

    buffer->index = index;
    buffer->next_in_slot = plan->slots[index].buffers;
    plan->slots[index] = (struct slot){buffer->on_device, buffer};
}

static void assign(struct planner *planner, const struct dim_table *dims)
{
    for (size_t i = 0; i < dims->count; i++)
        planner->typical_values[i] = MIN(dims->variables[i]->high, TYPICAL_SIZE);
    dim_table_evaluate(dims, planner->typical_values);
    find_last_steps(planner);

    for (size_t i = 0; i < planner->plan->step_count; i++) {
        for (int j = 0; j < MAX_OUTPUTS; j++) {
            struct buffer *buffer = planner->plan->steps[i]->out[j].buffer;
            if (buffer && buffer->kind == BUFFER_SCRATCH)
                place(planner, i, buffer);
        }
    }
}

enum status plan_assign_slots(struct plan *plan, const struct dim_table *dims, struct error *err)
{
    struct arena arena = {0};
    struct planner planner = {
        .plan = plan,
        .typical_values = ARENA_NEW(&arena, int64_t, dims->count),
        .last_step = ARENA_NEW(&arena, size_t, plan->buffer_count),
        .states = ARENA_NEW(&arena, struct slot_state, plan->buffer_count),
    };
    plan->slots = ARENA_NEW(&plan->arena, struct slot, plan->buffer_count);

    bool has_memory = planner.typical_values && planner.last_step && planner.states && plan->slots;
    if (has_memory)
        assign(&planner, dims);

    arena_fini(&arena);
    return has_memory ? ST_OK : fail_no_memory(err);
}

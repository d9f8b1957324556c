/* slots.c: lets scratch buffers whose lifetimes do not meet share memory.
 *
 * Which buffers share is decided once, for all sizes. Only the sizes of the slots are left to each
 * batch, so a guess at typical sizes affects how tight the result is, never whether it is right.
 *
 * A slot is laid out when its size is known, so only buffers of one segment share it. */
#include <string.h>

#include "base/macros.h"
#include "graph/compiler/plan.h"

#define TYPICAL_SIZE 64
#define NO_SLOT SIZE_MAX

/* A buffer chooses among this many of the slots that were freed last, which keeps the work for it
 * constant in a wide graph. Real models have about ten in all. */
#define MAX_CHOICES 32

struct slot_state {
    int64_t typical_bytes;
    bool is_free;
};

struct free_slots {
    size_t *indices; /* in the order in which they were freed */
    size_t count;
};

struct planner {
    struct plan *plan;
    int64_t *typical_values;
    size_t *last_step; /* for each buffer */
    struct slot_state *states;
    struct free_slots (*free)[2]; /* by segment, and by `on_device` */
};

static struct free_slots *free_slots_for(const struct planner *planner,
                                         const struct plan_buffer *buffer)
{
    const struct plan *plan = planner->plan;
    size_t segment = (size_t)(plan_segment(plan, buffer->elements->segment) - plan->segments);
    return &planner->free[segment][buffer->on_device];
}

static void find_last_steps(struct planner *planner)
{
    for (size_t i = 0; i < planner->plan->step_count; i++) {
        const struct step *step = planner->plan->steps[i];
        for (int j = 0; j < step_operand_count(step); j++)
            if (step->in[j].buffer)
                planner->last_step[step->in[j].buffer->id] = i;
    }
}

/* Whether the step reads the buffer exactly as it writes its output, wherever it reads it. */
static bool is_read_in_step(const struct step *step, const struct plan_buffer *buffer)
{
    const struct operand *out = &step->out[0];
    for (int i = 0; i < step->in_count; i++)
        if (step->in[i].buffer == buffer && !view_equal(&step->in[i].view, &out->view))
            return false;
    return buffer->dtype == out->buffer->dtype && buffer->elements == out->buffer->elements;
}

static size_t slot_to_overwrite(const struct planner *planner, size_t at)
{
    const struct step *step = planner->plan->steps[at];
    for (int i = 0; i < step->in_count && step->in_place; i++) {
        const struct plan_buffer *input = step->in[i].buffer;
        if (input && input->kind == BUFFER_SCRATCH && planner->last_step[input->id] == at &&
            is_read_in_step(step, input))
            return input->index;
    }
    return NO_SLOT;
}

/* The smallest that is large enough, or else the largest. */
static size_t take_free_slot(struct planner *planner, struct free_slots *list, int64_t size_bytes)
{
    if (list->count == 0)
        return NO_SLOT;

    size_t best = list->count - MIN(list->count, MAX_CHOICES);
    for (size_t i = best + 1; i < list->count; i++) {
        int64_t size = planner->states[list->indices[i]].typical_bytes;
        int64_t best_size = planner->states[list->indices[best]].typical_bytes;
        if (best_size < size_bytes ? size > best_size : size >= size_bytes && size < best_size)
            best = i;
    }

    size_t index = list->indices[best];
    memmove(&list->indices[best], &list->indices[best + 1], (--list->count - best) * sizeof index);
    return index;
}

/* Frees the buffer's slot after its last step, unless that step has stored over it. */
static void release(struct planner *planner, size_t at, const struct plan_buffer *buffer)
{
    if (!buffer || buffer->kind != BUFFER_SCRATCH || planner->last_step[buffer->id] != at)
        return;

    struct slot_state *state = &planner->states[buffer->index];
    if (planner->plan->slots[buffer->index].buffers == buffer && !state->is_free) {
        struct free_slots *list = free_slots_for(planner, buffer);
        list->indices[list->count++] = buffer->index;
        state->is_free = true;
    }
}

static void place(struct planner *planner, size_t at, struct plan_buffer *buffer)
{
    struct plan *plan = planner->plan;
    int64_t elements = dim_value(buffer->elements, planner->typical_values);
    int64_t size_bytes = saturating_mul(MAX(elements, 0), (int64_t)dtype_size(buffer->dtype));

    size_t index = slot_to_overwrite(planner, at);
    if (index == NO_SLOT)
        index = take_free_slot(planner, free_slots_for(planner, buffer), size_bytes);
    if (index == NO_SLOT)
        index = plan->slot_count++;

    struct slot_state *state = &planner->states[index];
    state->typical_bytes = MAX(state->typical_bytes, size_bytes);
    state->is_free = false;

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
        const struct step *step = planner->plan->steps[i];
        for (int j = 0; j < step->out_count; j++)
            if (step->out[j].buffer && step->out[j].buffer->kind == BUFFER_SCRATCH)
                place(planner, i, step->out[j].buffer);

        for (int j = 0; j < step_operand_count(step); j++)
            release(planner, i, step->in[j].buffer);
    }
}

/* Gives each list room for all the buffers that it serves. */
static void divide_room(struct planner *planner, size_t *room)
{
    const struct plan *plan = planner->plan;
    for (size_t i = 0; i < plan->buffer_count; i++)
        free_slots_for(planner, plan->buffers[i])->count++;

    for (size_t i = 0; i < 2 * plan->segment_count; i++) {
        struct free_slots *list = &planner->free[i / 2][i % 2];
        list->indices = room;
        room += list->count;
        list->count = 0;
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
        .free = arena_calloc(&arena, plan->segment_count, sizeof *planner.free),
    };
    size_t *room = ARENA_NEW(&arena, size_t, plan->buffer_count);
    plan->slots = ARENA_NEW(&plan->arena, struct slot, plan->buffer_count);

    bool has_memory = planner.typical_values && planner.last_step && planner.states &&
                      planner.free && room && plan->slots;
    if (has_memory) {
        divide_room(&planner, room);
        assign(&planner, dims);
    }

    arena_fini(&arena);
    return has_memory ? ST_OK : fail_no_memory(err);
}

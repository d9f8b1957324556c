/* segments.c: sorts a plan's slots, guards and outputs by the segment at which they are known. */
#include "graph/compiler/plan.h"

struct segment *plan_segment(const struct plan *plan, int number)
{
    size_t low = 0;
    for (size_t high = plan->segment_count; high - low > 1;) {
        size_t middle = (low + high) / 2;
        if (plan->segments[middle].number <= number)
            low = middle;
        else
            high = middle;
    }
    return &plan->segments[low];
}

static enum status append(struct plan *plan, struct index_list *list, size_t index,
                          struct error *err)
{
    size_t *longer = arena_grow(&plan->arena, list->at, list->count, sizeof *longer);
    if (!longer)
        return fail_no_memory(err);

    longer[list->count++] = index;
    list->at = longer;
    return ST_OK;
}

enum status plan_fill_segments(struct plan *plan, const struct contract *contract,
                               struct error *err)
{
    for (size_t i = 0; i < plan->slot_count; i++)
        TRY(append(plan, &plan_segment(plan, plan->slots[i].buffers->elements->segment)->slots, i,
                   err));
    for (size_t i = 0; i < contract->guard_count; i++)
        TRY(append(plan, &plan_segment(plan, contract->guards[i].holds->segment)->guards, i, err));
    for (size_t i = 0; i < contract->output_count; i++)
        TRY(append(plan, &plan_segment(plan, dims_segment(&contract->outputs[i].shape))->outputs, i,
                   err));
    return ST_OK;
}

#include "graph/runtime/segments.h"

#include <inttypes.h>

#include "base/macros.h"

void segments_begin(struct batch *batch)
{
    for (struct piece *piece = batch->pieces; piece < batch->pieces + batch->count; piece++) {
        const struct task *task = piece->task;
        piece->used = (struct piece_usage){
            .held_bytes = task->item_workspace_bytes,
            .cost = dim_value(batch->plan->segments[0].cost, task->symbols),
        };
        batch->held_bytes += piece->used.held_bytes;
    }
}

static enum status check_guards(const struct segment *segment, const struct task *task,
                                struct error *err)
{
    for (size_t i = 0; i < segment->guards.count; i++) {
        const struct guard *guard = &task->program->contract->guards[segment->guards.at[i]];
        if (dim_value(guard->holds, task->symbols) == 0)
            return guard_fail(guard, task->symbols, err);
    }
    return ST_OK;
}

static enum status charge_cost(const struct segment *segment, struct piece *piece,
                               struct error *err)
{
    int64_t limit = piece->task->limits.item_cost;
    int64_t cost = MAX(dim_value(segment->cost, piece->task->symbols), 0);
    piece->used.cost = saturating_add(piece->used.cost, cost);
    if (limit > 0 && piece->used.cost > limit)
        return fail(err, ST_TOO_LARGE,
                    "computing this would take as long as %.3g flops; the limit is %.3g "
                    "(--max-item-flops)",
                    (double)piece->used.cost, (double)limit);
    return ST_OK;
}

/* A subgraph's outputs are workspace to the request, and the model's own are its reply. */
static enum status charge_memory(const struct plan *plan, const struct segment *segment,
                                 struct piece *piece, int64_t *batch_bytes, struct error *err)
{
    const struct task *task = piece->task;
    int64_t size_bytes = segment_workspace_bytes(plan, segment, task->symbols);
    for (size_t i = 0; i < segment->outputs.count && task->program->is_subgraph; i++) {
        const struct terminal *output = &task->program->contract->outputs[segment->outputs.at[i]];
        size_bytes = saturating_add(size_bytes, terminal_bytes(output, task->symbols));
    }

    TRY(workspace_check(saturating_add(piece->used.held_bytes, size_bytes),
                        task->limits.workspace_bytes, err));
    if ((uint64_t)saturating_add(*batch_bytes, size_bytes) > task->limits.workspace_bytes)
        return fail(err, ST_WOULD_BLOCK, "the batch has no room");

    piece->used.held_bytes += size_bytes;
    *batch_bytes += size_bytes;
    return ST_OK;
}

static enum status provide_outputs(const struct segment *segment, const struct task *task,
                                   struct error *err)
{
    const struct contract *contract = task->program->contract;
    if (segment->outputs.count > 0 && !task->program->is_subgraph)
        TRY(outputs_check(contract, task->symbols, segment->number, task->limits.output_bytes,
                          err));

    for (size_t i = 0; i < segment->outputs.count; i++) {
        size_t index = segment->outputs.at[i];
        TRY(terminal_allocate(&contract->outputs[index], task->symbols, task->arena,
                              &task->outputs[index], err));
    }
    return ST_OK;
}

enum status segment_admit(const struct plan *plan, const struct segment *segment,
                          struct piece *piece, int64_t *batch_bytes, struct error *err)
{
    dim_table_evaluate_segment(plan->dims, segment->number, piece->task->symbols);
    TRY(check_guards(segment, piece->task, err));
    TRY(charge_memory(plan, segment, piece, batch_bytes, err));
    TRY(charge_cost(segment, piece, err));
    return provide_outputs(segment, piece->task, err);
}

enum status segment_enter(struct batch *batch, const struct step *step, struct error *err)
{
    const struct plan *plan = batch->plan;
    const struct segment *segment = plan_segment(plan, step->late->segment);

    for (struct piece *piece = batch->pieces; piece < batch->pieces + batch->count; piece++) {
        if (piece->status == ST_OK) {
            piece->status = segment_admit(plan, segment, piece, &batch->held_bytes, &piece->error);
            if (piece->status == ST_TOO_LARGE)
                error_prefix(&piece->error, "%s", step->name);
        }
        if (piece->status != ST_OK)
            dim_table_clear_segment(plan->dims, segment->number, piece->task->symbols);
    }
    return batch_lay_out_segment(batch, segment, err);
}

static enum status read_symbols(const struct batch *batch, const struct step *step, size_t at,
                                struct error *err)
{
    struct tensor x;
    TRY(batch_bind_operand(batch, step, &step->in[0], at, &x, err));

    for (int64_t i = 0; i < shape_elements(&x.shape); i++) {
        const struct dim *symbol = step->late->elements[i];
        int64_t value = element_load_int(x.data, x.dtype, i);
        if (value < symbol->low || value > symbol->high)
            return fail(err, ST_INTERNAL, "%s: it counted %" PRId64 ", which is out of its bounds",
                        step->name, value);
        batch->pieces[at].task->symbols[symbol->index] = value;
    }
    return ST_OK;
}

enum status run_resolve(struct batch *batch, const struct step *step, struct error *err)
{
    for (size_t at = 0; at < batch->count; at++)
        if (batch->pieces[at].status == ST_OK)
            batch->pieces[at].status = read_symbols(batch, step, at, &batch->pieces[at].error);
    return segment_enter(batch, step, err);
}

#include "graph/compiler/program.h"

#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "base/macros.h"
#include "graph/compiler/passes/passes.h"
#include "graph/ir/cost.h"
#include "graph/ops/blocks.h"

/* Compiling */

static int64_t weights_per_token(const struct node *product)
{
    int64_t in_blocks = block_weights_per_token(product);
    return in_blocks > 0 ? in_blocks : value_elements(product->in[1]);
}

static void count_flops(struct program *program, struct graph *graph)
{
    struct dim_table *dims = graph->dims;
    program->flops = &dim_zero;

    for (size_t i = 0; i < graph->node_count; i++) {
        const struct node *node = graph->nodes[i];
        if (node->op->view)
            continue;

        program->flops = dim_add(dims, program->flops, node_flops(dims, node));
        if (node->op->needs_packing)
            program->token_flops += 2 * weights_per_token(node);
    }
}

static void optimize(struct program *program, struct graph *graph)
{
    graph_optimize(graph);
    if (!graph_is_ok(graph))
        return;

    program->item_symbol = graph_item_symbol(graph);
    const struct value *mask = graph_padding_mask(graph, program->item_symbol);
    if (mask) {
        program->padded_length = mask->shape.at[1];
        program->mask_index = mask->input_index;
    }
    graph_finish(graph);
}

static enum status fail_all_lost(const struct device_set *devices, struct error *err)
{
    error_set(err, "every device is lost:");
    for (size_t i = 0; i < devices->count; i++)
        error_append(err, " %s", devices->serving[i]->name);
    return ST_UNAVAILABLE;
}

static enum status lower_plans(struct program *program, struct graph *graph,
                               const struct device_set *devices, struct error *err)
{
    /* A host with only the reference kernels is there to judge the passes too. */
    if (devices->host->kernel_count > 0)
        optimize(program, graph);
    else
        graph_sweep(graph);
    if (graph_is_ok(graph))
        graph_widen_constants(graph, devices->count == 1 && devices->serving[0]->is_host);
    TRY(graph_status(graph, err));
    count_flops(program, graph);

    for (size_t i = 0; i < devices->count; i++) {
        if (atomic_load(&devices->serving[i]->is_lost))
            continue;

        struct plan *plan = &program->plans[program->plan_count++];
        plan->device = devices->serving[i];
        plan->host = devices->host;
        TRY(plan_lower(plan, graph, err));
        TRY(plan_assign_slots(plan, graph->dims, err));
        plan_find_bucket_dims(plan, graph->dims);
        TRY(plan_verify(plan, err));
    }
    return program->plan_count > 0 ? ST_OK : fail_all_lost(devices, err);
}

enum status program_compile(struct graph *graph, const struct device_set *devices,
                            struct program **out, struct error *err)
{
    struct program *program = calloc(1, sizeof *program);
    if (!program) {
        graph_destroy(graph);
        return fail_no_memory(err);
    }
    atomic_init(&program->references, 1);

    enum status status = lower_plans(program, graph, devices, err);
    program->contract = graph->contract;
    graph->contract = NULL;
    graph_destroy(graph);

    for (size_t i = 0; i < program->plan_count && status == ST_OK; i++)
        status = plan_load(&program->plans[i], err);

    if (status == ST_OK)
        *out = program;
    else
        program_release(program);
    return status;
}

struct program *program_retain(struct program *program)
{
    atomic_fetch_add(&program->references, 1);
    return program;
}

void program_release(struct program *program)
{
    if (!program || atomic_fetch_sub(&program->references, 1) > 1)
        return;

    for (size_t i = 0; i < program->plan_count; i++)
        plan_destroy(&program->plans[i]);
    contract_destroy(program->contract);
    free(program);
}

void program_log_plans(const struct program *program, const char *model)
{
    if (program->padded_length)
        log_debug("model '%s': outputs with no axis '%s' skip the padding that '%s' marks", model,
                  program->padded_length->name,
                  program->contract->inputs[program->mask_index].name);
    for (size_t i = 0; i < program->plan_count; i++)
        plan_log(&program->plans[i], model);
}

/* Binding */

static void evaluate_items(const struct program *program, const int64_t *symbols,
                           int64_t item_count, int64_t *values)
{
    const struct dim_table *dims = &program->contract->dims;
    memcpy(values, symbols, dims->count * sizeof *values);
    values[program->item_symbol->index] = item_count;
    dim_table_evaluate(dims, values);
}

void task_evaluate_piece(const struct task *task, int64_t item_count, int64_t *values)
{
    evaluate_items(task->program, task->symbols, item_count, values);
}

static enum status check_output_sizes(const struct contract *contract, const int64_t *values,
                                      size_t limit_bytes, struct error *err)
{
    int64_t total_bytes = 0;
    for (size_t i = 0; i < contract->output_count; i++) {
        const struct terminal *output = &contract->outputs[i];
        struct shape shape = dims_evaluate(&output->shape, values);

        int64_t size_bytes = (int64_t)dtype_size(output->dtype);
        for (int axis = 0; axis < shape.rank; axis++)
            size_bytes = saturating_mul(size_bytes, shape.dims[axis]);
        total_bytes = saturating_add(total_bytes, size_bytes);

        if (total_bytes > 0 && (uint64_t)total_bytes > limit_bytes)
            return fail(err, ST_TOO_LARGE,
                        "output '%s' would be %s, which brings the outputs to %" PRId64
                        " bytes; the limit is %zu (--max-output-bytes)",
                        output->name, shape_text(&shape).text, total_bytes, limit_bytes);

        if (shape_check(&shape, err) != ST_OK) {
            error_prefix(err, "output '%s'", output->name);
            return ST_INVALID;
        }
    }
    return ST_OK;
}

static enum status measure_item(const struct program *program, size_t limit_bytes,
                                struct arena *arena, struct task *task, struct error *err)
{
    const int64_t *values = task->symbols;

    /* Items with no results take no memory, so no limit bounds their number. */
    bool has_results = false;
    for (size_t i = 0; i < program->contract->output_count; i++)
        has_results |= task->outputs[i].size_bytes > 0;
    task->item_count =
        program->item_symbol && has_results ? values[program->item_symbol->index] : 1;

    if (task->item_count > 1) {
        int64_t *item_values = ARENA_NEW(arena, int64_t, program->contract->dims.count);
        if (!item_values)
            return arena_fail(arena, err);
        evaluate_items(program, task->symbols, 1, item_values);
        values = item_values;
    }

    task->item_flops = MAX(dim_value(program->flops, values), 1);
    task->item_cost = 0;
    task->item_workspace_bytes = 0;
    for (size_t i = 0; i < program->plan_count; i++) {
        const struct plan *plan = &program->plans[i];
        int64_t size_bytes = plan_workspace_bytes(plan, values);
        task->item_cost = MAX(task->item_cost, dim_value(plan->cost, values));
        task->item_workspace_bytes = MAX(task->item_workspace_bytes, size_bytes);
    }

    if ((uint64_t)task->item_workspace_bytes > limit_bytes)
        return fail(err, ST_TOO_LARGE,
                    "computing this needs %" PRId64
                    " bytes of workspace; the limit is %zu (--max-workspace-bytes)",
                    task->item_workspace_bytes, limit_bytes);
    return ST_OK;
}

static enum status provide_outputs(const struct contract *contract, struct arena *arena,
                                   struct task *task, struct error *err)
{
    if (!task->outputs &&
        !(task->outputs = ARENA_NEW(arena, struct tensor, contract->output_count)))
        return arena_fail(arena, err);

    for (size_t i = 0; i < contract->output_count; i++) {
        const struct terminal *expected = &contract->outputs[i];
        struct shape shape = dims_evaluate(&expected->shape, task->symbols);
        struct tensor *output = &task->outputs[i];

        if (!tensor_is_present(output)) {
            *output = tensor_dense(NULL, expected->dtype, &shape);
            if (!(output->data = arena_alloc(arena, output->size_bytes)))
                return arena_fail(arena, err);
        } else if (output->dtype != expected->dtype || !shape_equal(&output->shape, &shape)) {
            return fail(err, ST_INTERNAL, "the model gives %s where %s is needed",
                        shape_text(&shape).text, shape_text(&output->shape).text);
        }
    }
    return ST_OK;
}

enum status program_bind(struct program *program, struct task_limits limits, struct arena *arena,
                         struct task *task, struct error *err)
{
    const struct contract *contract = program->contract;
    if (!(task->symbols = ARENA_NEW(arena, int64_t, contract->dims.count)))
        return arena_fail(arena, err);

    TRY(contract_check(contract, task->inputs, task->symbols, err));
    TRY(check_output_sizes(contract, task->symbols, limits.output_bytes, err));
    TRY(provide_outputs(contract, arena, task, err));
    TRY(measure_item(program, limits.workspace_bytes, arena, task, err));

    task->program = program_retain(program);
    return ST_OK;
}

void task_fini(struct task *task)
{
    program_release(task->program);
    task->program = NULL;
}

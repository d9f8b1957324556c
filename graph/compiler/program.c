#include "graph/compiler/program.h"

#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "base/macros.h"
#include "base/string_store.h"
#include "graph/compiler/passes/passes.h"
#include "graph/ir/cost.h"
#include "graph/ops/blocks.h"

/* Compiling */

static int64_t weights_per_token(const struct node *product)
{
    int64_t in_blocks = block_weights_per_token(product);
    return in_blocks > 0 ? in_blocks : value_elements(product->in[1]);
}

/* A request's size is judged before it runs, by the work whose amount is known by then. */
static const struct dim *add_if_early(struct dim_table *dims, const struct dim *total,
                                      const struct dim *more)
{
    return more->segment == 0 ? dim_add(dims, total, more) : total;
}

/* A call counts as its largest body, once. But a body whose work an input's numbers set may be
 * there for small ones only, so that is judged when it runs. */
static const struct dim *larger_body(struct dim_table *dims, const struct dim *largest,
                                     const struct dim *work)
{
    return work->has_elements ? largest : dim_max(dims, largest, work);
}

static void count_call(struct program *program, struct dim_table *dims, const struct late *late)
{
    const struct dim *flops = &dim_zero;
    int64_t token_flops = 0;
    for (int i = 0; i < late->body_count; i++) {
        flops = larger_body(dims, flops, late->bodies[i].program->flops);
        token_flops = MAX(token_flops, late->bodies[i].program->token_flops);
        program->makes_strings |= late->bodies[i].program->makes_strings;
    }
    program->flops = dim_add(dims, program->flops, flops);
    program->token_flops += token_flops;
}

static void count_flops(struct program *program, struct graph *graph)
{
    struct dim_table *dims = graph->dims;
    program->flops = &dim_zero;

    for (size_t i = 0; i < graph->node_count; i++) {
        const struct node *node = graph->nodes[i];
        if (node->op->starts_segment)
            count_call(program, dims, node->attrs.late);
        else if (!node->op->view)
            program->flops = add_if_early(dims, program->flops, node_flops(dims, node));
        program->makes_strings |= node->out[0] && node->out[0]->dtype == DT_BYTES;
        if (node->op->needs_packing)
            program->token_flops += 2 * weights_per_token(node);
        if (node->op->token_flops)
            program->token_flops += node->op->token_flops(node);
    }
}

static void count_cost(struct plan *plan, struct dim_table *dims)
{
    plan->cost = add_if_early(dims, &dim_zero, plan->segments[0].cost);
    for (size_t i = 0; i < plan->step_count; i++) {
        const struct late *late = plan->steps[i]->late;
        const struct dim *cost = &dim_zero;
        for (int j = 0; late && j < late->body_count; j++) {
            const struct plan *inner = program_plan(late->bodies[j].program, plan->device);
            cost = inner ? larger_body(dims, cost, inner->cost) : cost;
        }
        if (late)
            plan->cost = dim_add(dims, plan->cost, cost);
    }
}

/* Whether an input came is a size to the graph, but no axis along which it could be cut. */
static bool has_optional_inputs(const struct contract *contract)
{
    for (size_t i = 0; i < contract->input_count; i++)
        if (contract->inputs[i].presence)
            return true;
    return false;
}

static bool has_late_sizes(const struct graph *graph)
{
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i]->op->starts_segment)
            return true;
    return graph->outer != NULL;
}

static void find_items(struct program *program, struct graph *graph)
{
    program->item_symbol = graph_item_symbol(graph);
    const struct value *mask = graph_padding_mask(graph, program->item_symbol);
    if (mask) {
        program->padded_length = mask->shape.at[1];
        program->mask_index = mask->input_index;
    }
}

static void optimize(struct program *program, struct graph *graph)
{
    graph_optimize(graph);
    if (!graph_is_ok(graph))
        return;

    if (!has_late_sizes(graph) && !has_optional_inputs(graph->contract))
        find_items(program, graph);
    graph_finish(graph);
}

static enum status fail_all_lost(const struct device_set *devices, struct error *err)
{
    error_set(err, "every device is lost:");
    for (size_t i = 0; i < devices->count; i++)
        error_append(err, " %s", devices->serving[i]->name);
    return ST_UNAVAILABLE;
}

static struct program *program_create(void)
{
    struct program *program = calloc(1, sizeof *program);
    if (program)
        atomic_init(&program->references, 1);
    return program;
}

/* What all the graphs of one program are compiled with. */
struct compiling {
    struct program *outermost;
    const struct device_set *devices;
};

static enum status lower_plans(struct program *program, struct graph *graph,
                               const struct compiling *compiling, struct error *err);

static enum status lower_body(struct body *body, const struct compiling *compiling,
                              struct error *err)
{
    struct program *owner = compiling->outermost;
    struct program **list =
        arena_grow(&owner->contract->arena, owner->subgraphs, owner->subgraph_count, sizeof *list);
    if (!list || !(body->program = program_create()))
        return fail_no_memory(err);
    list[owner->subgraph_count++] = body->program;
    owner->subgraphs = list;

    struct graph *graph = body->graph;
    graph->precision = graph->outer->precision;
    body->graph = NULL;
    body->program->is_subgraph = true;
    body->program->contract = graph->contract;

    enum status status = lower_plans(body->program, graph, compiling, err);
    graph->contract = NULL;
    return status;
}

static enum status lower_bodies(const struct graph *graph, const struct compiling *compiling,
                                struct error *err)
{
    for (size_t i = 0; i < graph->node_count; i++) {
        const struct node *node = graph->nodes[i];
        struct late *late = node->op->starts_segment ? node->attrs.late : NULL;
        for (int j = 0; late && j < late->body_count; j++) {
            compiling->outermost->has_loop |= late->trip != NULL;
            TRY(lower_body(&late->bodies[j], compiling, err));
        }
    }
    return ST_OK;
}

static enum status lower_plans(struct program *program, struct graph *graph,
                               const struct compiling *compiling, struct error *err)
{
    const struct device_set *devices = compiling->devices;

    /* A host with only the reference kernels is there to judge the passes too. */
    if (devices->host->kernel_count > 0)
        optimize(program, graph);
    else
        graph_sweep(graph);
    if (graph_is_ok(graph))
        graph_widen_constants(graph, devices->count == 1 && devices->serving[0]->is_host);
    TRY(graph_status(graph, err));
    TRY(lower_bodies(graph, compiling, err));
    count_flops(program, graph);

    for (size_t i = 0; i < devices->count; i++) {
        if (atomic_load(&devices->serving[i]->is_lost))
            continue;

        struct plan *plan = &program->plans[program->plan_count++];
        plan->device = devices->serving[i];
        plan->host = devices->host;
        TRY(plan_lower(plan, graph, err));
        TRY(plan_assign_slots(plan, graph->dims, err));
        TRY(plan_fill_segments(plan, graph->contract, err));
        count_cost(plan, graph->dims);
        plan_find_bucket_dims(plan, graph->dims);
        TRY(plan_verify(plan, err));
    }
    return program->plan_count > 0 ? ST_OK : fail_all_lost(devices, err);
}

static enum status load_plans(struct program *program, struct error *err)
{
    for (size_t i = 0; i < program->plan_count; i++)
        TRY(plan_load(&program->plans[i], err));
    for (size_t i = 0; i < program->subgraph_count; i++)
        TRY(load_plans(program->subgraphs[i], err));
    return ST_OK;
}

enum status program_compile(struct graph *graph, const struct device_set *devices,
                            struct program **out, struct error *err)
{
    struct program *program = program_create();
    if (!program) {
        graph_destroy(graph);
        return fail_no_memory(err);
    }

    program->contract = graph->contract;
    enum status status = lower_plans(program, graph, &(struct compiling){program, devices}, err);
    graph->contract = NULL;
    graph_destroy(graph);

    if (status == ST_OK)
        status = load_plans(program, err);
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
    for (size_t i = 0; i < program->subgraph_count; i++)
        program_release(program->subgraphs[i]);
    contract_destroy(program->contract);
    free(program);
}

const struct plan *program_plan(const struct program *program, const struct device *device)
{
    for (size_t i = 0; i < program->plan_count; i++)
        if (program->plans[i].device == device)
            return &program->plans[i];
    return NULL;
}

void program_log_plans(const struct program *program, const char *model)
{
    if (program->padded_length)
        log_debug("model '%s': outputs with no axis '%s' skip the padding that '%s' marks", model,
                  program->padded_length->name,
                  program->contract->inputs[program->mask_index].name);
    for (size_t i = 0; i < program->plan_count; i++)
        plan_log(&program->plans[i], model);
    for (size_t i = 0; i < program->subgraph_count; i++)
        program_log_plans(program->subgraphs[i], model);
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

enum status outputs_check(const struct contract *contract, const int64_t *values, int segment,
                          size_t limit_bytes, struct error *err)
{
    int64_t total_bytes = 0;
    for (size_t i = 0; i < contract->output_count; i++) {
        const struct terminal *output = &contract->outputs[i];
        if (dims_segment(&output->shape) > segment)
            continue;

        struct shape shape = dims_evaluate(&output->shape, values);
        total_bytes = saturating_add(total_bytes, terminal_bytes(output, values));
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

enum status workspace_check(int64_t size_bytes, size_t limit_bytes, struct error *err)
{
    if ((uint64_t)size_bytes <= limit_bytes)
        return ST_OK;
    return fail(err, ST_TOO_LARGE,
                "computing this needs %" PRId64
                " bytes of workspace; the limit is %zu (--max-workspace-bytes)",
                size_bytes, limit_bytes);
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
        int64_t size_bytes = segment_workspace_bytes(plan, &plan->segments[0], values);
        task->item_cost = MAX(task->item_cost, dim_value(plan->cost, values));
        task->item_workspace_bytes = MAX(task->item_workspace_bytes, size_bytes);
    }
    return workspace_check(task->item_workspace_bytes, limit_bytes, err);
}

enum status terminal_allocate(const struct terminal *terminal, const int64_t *values,
                              struct arena *arena, struct tensor *out, struct error *err)
{
    struct shape shape = dims_evaluate(&terminal->shape, values);
    TRY(shape_check(&shape, err));

    *out = tensor_dense(NULL, terminal->dtype, &shape);
    return (out->data = arena_alloc(arena, out->size_bytes)) ? ST_OK : arena_fail(arena, err);
}

static enum status provide_outputs(const struct contract *contract, struct arena *arena,
                                   struct task *task, struct error *err)
{
    if (!task->outputs &&
        !(task->outputs = ARENA_NEW(arena, struct tensor, contract->output_count)))
        return arena_fail(arena, err);

    for (size_t i = 0; i < contract->output_count; i++) {
        const struct terminal *expected = &contract->outputs[i];
        struct tensor *output = &task->outputs[i];

        if (dims_segment(&expected->shape) > 0) {
            if (!task->arena)
                return fail(err, ST_UNSUPPORTED,
                            "the shape of output '%s' depends on data, which only a model of "
                            "plain tensors supports",
                            expected->name);
        } else if (!tensor_is_present(output)) {
            TRY(terminal_allocate(expected, task->symbols, arena, output, err));
        } else {
            struct shape shape = dims_evaluate(&expected->shape, task->symbols);
            if (output->dtype != expected->dtype || !shape_equal(&output->shape, &shape))
                return fail(err, ST_INTERNAL, "the model gives %s where %s is needed",
                            shape_text(&shape).text, shape_text(&output->shape).text);
        }
    }
    return ST_OK;
}

static enum status fill_absent_inputs(const struct contract *contract, struct arena *arena,
                                      struct task *task, struct error *err)
{
    for (size_t i = 0; i < contract->input_count; i++) {
        struct tensor *input = &task->inputs[i];
        if (!tensor_is_present(input)) {
            TRY(terminal_allocate(&contract->inputs[i], task->symbols, arena, input, err));
            memset(input->data, 0, input->size_bytes);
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
    TRY(fill_absent_inputs(contract, arena, task, err));
    TRY(outputs_check(contract, task->symbols, 0, limits.output_bytes, err));
    TRY(provide_outputs(contract, arena, task, err));
    TRY(measure_item(program, limits.workspace_bytes, arena, task, err));
    if (program->makes_strings && !(task->strings = string_store_open(arena, limits.output_bytes)))
        return arena_fail(arena, err);

    task->limits = limits;
    task->program = program_retain(program);
    return ST_OK;
}

void task_fini(struct task *task)
{
    program_release(task->program);
    string_store_close(task->strings);
    task->program = NULL;
    task->strings = NULL;
}

#include "graph/ir/fold.h"

#include "base/macros.h"
#include "graph/ir/op.h"
#include "graph/ir/source.h"

/* A few bytes of a file can ask for any amount of memory and time, so a graph has an allowance of
 * both. What does not fit is left to be computed, under the limits of a request. */
#define FREE_ELEMENTS (INT64_C(1) << 24)
#define ELEMENTS_PER_WEIGHT 16 /* to quantize and dequantize takes 9; then cast, scale, join */
#define FREE_FLOPS (INT64_C(1) << 30)

/* A call of the reference kernel, and its operands. */
struct folding {
    const char *op;
    struct call call;
    struct tensor *in, *out;
};

/* All operands are absent at first. If memory runs out, the graph fails. */
static struct folding begin_folding(struct graph *graph, const struct node *node)
{
    struct tensor *in = graph_alloc(graph, (size_t)node->in_count, sizeof *in);
    struct tensor *out = graph_alloc(graph, (size_t)node->out_count, sizeof *out);
    struct call call = {&node->attrs.kernel, in, out, node->in_count, .out_count = node->out_count};
    return (struct folding){node->op->name, call, in, out};
}

static void run_reference(struct graph *graph, const struct folding *folding)
{
    if (shape_elements(&folding->out[0].shape) == 0)
        return;

    struct error cause;
    struct fault fault = {0};
    struct call call = folding->call;
    call.fault = &fault;
    enum status status =
        reference_kernel(folding->op)->run(&(struct launch){.calls = &call, .count = 1}, &cause);

    if (status != ST_OK)
        graph_fail(graph, status, "%s", cause.text);
    else if (fault.raised && *fault.reason)
        graph_fail(graph, ST_INVALID, "%.*s", (int)sizeof fault.reason, fault.reason);
    else if (fault.raised)
        graph_fail(graph, ST_INVALID, "the constant index %lld is out of range for a size of %lld",
                   (long long)fault.index, (long long)fault.limit);
}

/* Runs the call into a new constant, which is stored as `dtype`. */
static struct value *compute(struct graph *graph, const struct folding *folding,
                             const struct value *like, enum dtype dtype)
{
    struct shape shape = dims_evaluate(&like->shape, NULL);
    struct blob *blob = blob_create((size_t)shape_elements(&shape) * dtype_size(dtype));
    if (!blob)
        return graph_fail(graph, ST_UNAVAILABLE, "out of memory");

    folding->out[0] = tensor_dense(blob->data, dtype, &shape);
    run_reference(graph, folding);

    struct view view = view_dense(graph->dims, &like->shape);
    struct value *result = graph_constant_view(graph, dtype, &view, blob);
    blob_release(&blob);
    if (dtype == like->dtype)
        return result;

    struct value *retyped = graph_retyped(graph, result, like->dtype);
    value_discard(result);
    return retyped;
}

bool fold_afford(struct graph *graph, int64_t elements, int64_t flops)
{
    graph = graph_outermost(graph);
    int64_t earned = ELEMENTS_PER_WEIGHT * graph->weight_elements;
    if (elements > FREE_ELEMENTS + earned - graph->folded_elements ||
        flops > FREE_FLOPS + earned - graph->folded_flops)
        return false;

    graph->folded_elements += elements;
    graph->folded_flops += flops;
    return true;
}

static bool afford(struct graph *graph, const struct node *node)
{
    int64_t elements = value_elements(node->out[0]);
    return fold_afford(graph, elements,
                       node->op->flops ? node->op->flops(graph->dims, node)->low : elements);
}

static struct value *copy_densely(struct graph *graph, const struct value *constant)
{
    const struct node copy = {.op = &op_elementwise,
                              .attrs.kernel.function = FN_COPY,
                              .in_count = FUNCTION_MAX_INPUTS,
                              .out_count = 1};
    struct folding folding = begin_folding(graph, &copy);
    if (!graph_is_ok(graph))
        return &graph->dummy;

    folding.in[0] = value_tensor(constant);
    return compute(graph, &folding, constant, constant->stored_dtype);
}

static struct value *fold_view(struct graph *graph, const struct node *node)
{
    const struct value *input = node->in[0];
    struct view view;
    if (!node->op->view(graph->dims, node, input->view, &view)) {
        if (!afford(graph, node))
            return NULL;

        input = copy_densely(graph, input);
        if (!graph_is_ok(graph) || !node->op->view(graph->dims, node, input->view, &view))
            return NULL;
    }

    struct value *result = graph_view_of(graph, input, &view);
    if (!result->name)
        result->name = input->name;
    return result;
}

static bool is_cast(const struct node *node)
{
    return node->op == &op_elementwise && node->attrs.kernel.function == FN_COPY;
}

/* Whether the node casts a weight that is stored in 16 bits to FP32, or back. */
static bool keeps_stored_bytes(const struct node *node)
{
    if (!is_cast(node) || value_elements(node->in[0]) <= MAX_CONTENTS)
        return false;

    enum dtype stored = node->in[0]->stored_dtype;
    return (stored == DT_F16 || stored == DT_BF16) &&
           (node->dtype == DT_F32 || node->dtype == stored);
}

/* Weights that are stored alike stay so when they are joined. */
static bool joins_one_stored_type(const struct node *node)
{
    bool is_alike = node->op == &op_concat;
    for (int i = 1; is_alike && i < node->in_count; i++)
        is_alike = node->in[i] && node->in[i]->stored_dtype == node->in[0]->stored_dtype;
    return is_alike;
}

static struct value *fold_constants(struct graph *graph, const struct node *node)
{
    if (node->op->view)
        return fold_view(graph, node);
    if (keeps_stored_bytes(node))
        return graph_retyped(graph, node->in[0], node->dtype);
    if (!reference_kernel(node->op->name) || !afford(graph, node))
        return NULL;

    bool joins = joins_one_stored_type(node);
    struct folding folding = begin_folding(graph, node);
    for (int i = 0; i < node->in_count && graph_is_ok(graph); i++) {
        if (!node->in[i])
            continue;
        if (!joins && !is_cast(node) && !has_operand(node->op->widened_inputs, i))
            graph_widen(graph, node->in[i]);
        if (node->op->needs_dense_inputs && !view_is_dense(graph->dims, node->in[i]->view))
            return NULL;
        folding.in[i] = value_tensor(node->in[i]);
    }

    const struct value *result = node->out[0];
    if (!graph_is_ok(graph))
        return &graph->dummy;
    return compute(graph, &folding, result, joins ? folding.in[0].dtype : result->dtype);
}

static bool apply_to_contents(struct graph *graph, const struct node *node,
                              const struct shape *shape, const struct dim **contents)
{
    for (int64_t at = 0; at < shape_elements(shape); at++) {
        const struct dim *elements[FUNCTION_MAX_INPUTS] = {0};
        for (int i = 0; i < FUNCTION_MAX_INPUTS && node->in[i]; i++) {
            struct shape own_shape = dims_evaluate(&node->in[i]->shape, NULL);
            struct tensor own = tensor_dense(NULL, DT_I64, &own_shape);
            struct tensor spread = tensor_broadcast(&own, shape);
            elements[i] = node->in[i]->contents[tensor_offset(&spread, shape->rank, at)];
        }

        contents[at] = node->op->apply(graph->dims, node, elements);
        if (!contents[at])
            return false;
    }
    return true;
}

static bool view_contents(struct graph *graph, const struct node *node, const struct shape *shape,
                          const struct dim **contents)
{
    struct view dense = view_dense(graph->dims, &node->in[0]->shape);
    struct view view;
    if (!node->op->view(graph->dims, node, &dense, &view) || !view_is_constant(&view))
        return false;

    struct tensor places;
    view_evaluate(&view, NULL, &places);
    for (int64_t at = 0; at < shape_elements(shape); at++)
        contents[at] =
            node->in[0]->contents[view.offset->low + tensor_offset(&places, shape->rank, at)];
    return true;
}

/* An op that only moves elements moves their labels just as well. */
static bool move_contents(struct graph *graph, const struct node *node, const struct shape *shape,
                          const struct dim **contents)
{
    int64_t(*labels)[MAX_CONTENTS] = graph_alloc(graph, (size_t)node->in_count, sizeof *labels);
    struct folding folding = begin_folding(graph, node);
    if (!graph_is_ok(graph))
        return false;

    for (int i = 0; i < node->in_count; i++) {
        if (has_operand(node->op->moved_inputs, i)) {
            struct shape own_shape = dims_evaluate(&node->in[i]->shape, NULL);
            folding.in[i] = tensor_dense(labels[i], DT_I64, &own_shape);
            for (int at = 0; at < MAX_CONTENTS; at++)
                labels[i][at] = (int64_t)i * MAX_CONTENTS + at;
        } else if (node->in[i]->kind == VALUE_CONSTANT) {
            folding.in[i] = value_tensor(node->in[i]);
        } else {
            return false;
        }
    }

    int64_t moved[MAX_CONTENTS];
    folding.out[0] = tensor_dense(moved, DT_I64, shape);
    run_reference(graph, &folding);
    if (!graph_is_ok(graph))
        return false;

    for (int64_t at = 0; at < shape_elements(shape); at++)
        contents[at] = node->in[moved[at] / MAX_CONTENTS]->contents[moved[at] % MAX_CONTENTS];
    return true;
}

static struct value *fold_contents(struct graph *graph, struct node *node)
{
    struct value *result = node->out[0];
    struct shape shape = dims_evaluate(&result->shape, NULL);
    const struct dim **contents =
        graph_alloc(graph, (size_t)shape_elements(&shape), sizeof *contents);
    if (!contents)
        return NULL;

    bool is_known = node->op->view    ? view_contents(graph, node, &shape, contents)
                    : node->op->apply ? apply_to_contents(graph, node, &shape, contents)
                                      : move_contents(graph, node, &shape, contents);
    if (!is_known)
        return NULL;

    /* Dims saturate where tensors wrap, so a client's own numbers are left to the kernels. */
    for (int i = 0; i < node->in_count; i++) {
        if (node->in[i] && node->in[i]->kind != VALUE_CONSTANT &&
            node->in[i]->kind != VALUE_SIZES) {
            result->contents = contents;
            return NULL;
        }
    }
    return graph_sizes(graph, result->dtype, &shape, contents);
}

struct value *fold(struct graph *graph, struct node *node)
{
    const struct op *op = node->op;
    int64_t elements = value_elements(node->out[0]);
    if (elements < 0 || node->optional_outputs || node->takes_request_attrs || op->is_random ||
        op->starts_segment)
        return NULL;

    bool are_constants = node->in[0]->kind == VALUE_CONSTANT;
    bool have_contents = node->in[0]->contents;
    for (int i = 1; i < node->in_count; i++) {
        are_constants &= !node->in[i] || node->in[i]->kind == VALUE_CONSTANT;
        have_contents &= !node->in[i] || node->in[i]->contents;
    }

    if (are_constants)
        return fold_constants(graph, node);
    if (have_contents && elements <= MAX_CONTENTS && (op->view || op->apply || op->moved_inputs))
        return fold_contents(graph, node);
    return NULL;
}

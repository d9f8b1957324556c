/* infer.c: the graph op of all plugins. A plugin's sizes are our dims, so its inference is as
 * symbolic as our own. Nothing that it answers is trusted to be in range. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/macros.h"
#include "models/plugin/custom.h"

_Static_assert(TENSORD_MAX_RANK == MAX_RANK, "a plugin's shapes hold ours, and ours hold its");

struct shape_inference {
    struct tensord_node shown;
    struct graph *graph;
    const struct node *node;
};

static struct shape_inference *inference_of(struct tensord_node *shown)
{
    return CONTAINER_OF(shown, struct shape_inference, shown);
}

static tensord_size size_of(const struct dim *dim)
{
    return (tensord_size)dim;
}

/* A plugin makes a null size by reading past an input's rank, or by leaving an output unset. */
static const struct dim *dim_of(struct graph *graph, tensord_size size)
{
    if (size)
        return (const struct dim *)size;
    graph_fail(graph, ST_INVALID, "its plugin's shape inference used a size that is not set");
    return &dim_zero;
}

static const struct value *second_input(const struct node *node)
{
    return node->in_count > 1 ? node->in[1] : NULL;
}

/* What a plugin may call */

static tensord_size constant(struct tensord_node *shown, int64_t value)
{
    return size_of(dim_constant(inference_of(shown)->graph->dims, value));
}

static tensord_size combine(struct tensord_node *shown, tensord_size a, enum tensord_operator how,
                            tensord_size b)
{
    static dim_operation *const operations[] = {
        [TENSORD_ADD] = dim_add,
        [TENSORD_SUBTRACT] = dim_sub,
        [TENSORD_MULTIPLY] = dim_mul,
        [TENSORD_DIVIDE] = dim_div,
        [TENSORD_MINIMUM] = dim_min,
        [TENSORD_MAXIMUM] = dim_max,
        [TENSORD_EQUAL] = dim_equal,
        [TENSORD_LESS] = dim_less,
        [TENSORD_LESS_EQUAL] = dim_less_equal,
    };
    struct graph *graph = inference_of(shown)->graph;
    if ((size_t)how < COUNT_OF(operations))
        return size_of(operations[how](graph->dims, dim_of(graph, a), dim_of(graph, b)));

    graph_fail(graph, ST_INVALID, "its plugin used the unknown operator %d", (int)how);
    return size_of(&dim_zero);
}

static int64_t value_or(struct tensord_node *shown, tensord_size size, int64_t otherwise)
{
    const struct dim *dim = dim_of(inference_of(shown)->graph, size);
    return dim_is_constant(dim) ? dim->low : otherwise;
}

static void require(struct tensord_node *shown, tensord_size condition, const char *rule)
{
    struct graph *graph = inference_of(shown)->graph;
    const struct node *node = inference_of(shown)->node;
    const struct dim *holds = dim_of(graph, condition);
    if (holds->low < 0 || holds->high > 1)
        holds = dim_sub(graph->dims, &dim_one, dim_equal(graph->dims, holds, &dim_zero));

    const char *kept = arena_strdup(&graph->contract->arena, rule);
    if (kept)
        graph_require(graph, holds, node->in[0], second_input(node), kept);
    else
        graph_fail(graph, ST_UNAVAILABLE, "out of memory");
}

static PRINTF_LIKE(2, 3) void refuse(struct tensord_node *shown, const char *format, ...)
{
    struct error reason;
    va_list args;
    va_start(args, format);
    vsnprintf(reason.text, sizeof reason.text, format, args);
    va_end(args);
    graph_fail(inference_of(shown)->graph, ST_INVALID, "%s", reason.text);
}

/* Asking it */

static struct tensord_type type_of(const struct value *value)
{
    if (!value)
        return (struct tensord_type){0};

    struct tensord_type type = {.dtype = dtype_table[value->dtype].onnx, .rank = value->shape.rank};
    for (int axis = 0; axis < type.rank; axis++)
        type.dims[axis] = size_of(value->shape.at[axis]);
    return type;
}

static void set_output(struct graph *graph, struct node *node, int output,
                       const struct tensord_type *type)
{
    enum dtype dtype = dtype_from_onnx(type->dtype);
    if (dtype == DT_NONE || type->rank < 0 || type->rank > MAX_RANK) {
        graph_fail(graph, ST_INVALID,
                   "its plugin gave output %d the datatype number %" PRId32 " and the rank %" PRId32
                   ", and there is no such tensor",
                   output, type->dtype, type->rank);
        return;
    }

    struct dims shape = {.rank = type->rank};
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.at[axis] = dim_of(graph, type->dims[axis]);
        graph_require(graph, dim_less_equal(graph->dims, &dim_zero, shape.at[axis]), node->in[0],
                      second_input(node), "an output would have a negative size");
    }
    node_set_output(graph, node, output, dtype, &shape);
}

static void check_independent_axis(struct graph *graph, const struct node *node, int input,
                                   int axis)
{
    bool is_shared = node->in[input] && axis < node->in[input]->shape.rank;
    for (int i = 0; i < node->out_count; i++)
        is_shared = is_shared && axis < node->out[i]->shape.rank &&
                    node->out[i]->shape.at[axis] == node->out[0]->shape.at[axis];
    if (!is_shared)
        graph_fail(graph, ST_INVALID,
                   "its plugin calls axis %d of input %d independent, but the input or an output "
                   "lacks that axis, or the outputs differ in it",
                   axis, input);
}

static void custom_infer(struct graph *graph, struct node *node)
{
    struct custom_attrs *attrs = &node->attrs.kernel.custom;
    const struct tensord_op *definition = &attrs->op->plugin->definition;

    /* A draft may be a copy of another node, whose answers must stay as they are. */
    struct custom_op *own = ARENA_NEW(&graph->contract->arena, struct custom_op, 1);
    if (!own) {
        graph_fail(graph, ST_UNAVAILABLE, "out of memory");
        return;
    }
    own->plugin = attrs->op->plugin;
    attrs->op = own;

    struct tensord_type inputs[PLUGIN_MAX_OPERANDS];
    struct tensord_type outputs[PLUGIN_MAX_OPERANDS] = {0};
    for (int i = 0; i < node->in_count; i++)
        inputs[i] = type_of(node->in[i]);

    struct shape_inference inference = {
        .shown = {.struct_bytes = sizeof inference.shown,
                  .parameters = attrs->parameters,
                  .inputs = inputs,
                  .outputs = outputs,
                  .independent_axes = own->independent_axes,
                  .constant = constant,
                  .combine = combine,
                  .value_or = value_or,
                  .require = require,
                  .refuse = refuse},
        .graph = graph,
        .node = node,
    };
    definition->infer(&inference.shown);

    for (int i = 0; i < node->out_count && graph_is_ok(graph); i++)
        set_output(graph, node, i, &outputs[i]);
    for (int i = 0; i < node->in_count && graph_is_ok(graph); i++)
        for (int axis = 0; axis < 32; axis++)
            if (own->independent_axes[i] >> axis & 1)
                check_independent_axis(graph, node, i, axis);
}

/* The op */

static int custom_follow(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims;
    return node->attrs.kernel.custom.op->independent_axes[input] >> axis & 1 ? axis : AXIS_MIXED;
}

static const char *custom_label(const struct node *node)
{
    return node->attrs.kernel.custom.op->plugin->label;
}

#define CUSTOM_OP(can_refuse)                                                                \
    {                                                                                        \
        .name = "custom", .attrs_bytes = sizeof(struct custom_attrs), .infer = custom_infer, \
        .follow = custom_follow, .label = custom_label, .find_kernel = custom_find_kernel,   \
        .may_fault = (can_refuse), .needs_dense_inputs = true,                               \
        .precision.narrowing = NARROW_AS_WRITTEN,                                            \
    }

static const struct op op_custom = CUSTOM_OP(false);
static const struct op op_custom_refusing = CUSTOM_OP(true);

void build_custom(struct graph *graph, const struct plugin_op *op, const void *parameters,
                  struct value *const *in, struct value **out)
{
    /* Naming its outputs as optional keeps a node from being folded, or matched by a rule. */
    struct node draft = {
        .op = op->definition.flags & TENSORD_OP_NEVER_REFUSES ? &op_custom : &op_custom_refusing,
        .attrs.kernel.custom = {&(struct custom_op){.plugin = op}, parameters},
        .in = in,
        .in_count = (int)op->definition.input_count,
        .out_count = (int)op->definition.output_count,
        .optional_outputs = ALL_OPERANDS,
    };

    struct value *first = graph_add(graph, &draft);
    for (int i = 0; i < draft.out_count; i++)
        out[i] = first->producer ? first->producer->out[i] : first;
}

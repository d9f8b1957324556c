#include "graph/ops/strings.h"

#include "graph/ir/source.h"
#include "kernels/device.h"
#include "kernels/strings/strings.h"

struct value *graph_strings(struct graph *graph, const struct text *strings,
                            const struct shape *shape)
{
    size_t count = (size_t)shape_elements(shape), size_bytes = 0;
    for (size_t i = 0; i < count; i++)
        size_bytes += strings[i].length;

    char *bytes = arena_alloc(graph->dims->arena, size_bytes);
    struct blob *blob = bytes ? blob_create(count * sizeof *strings) : NULL;
    for (size_t i = 0; blob && i < count; i++) {
        if (strings[i].length > 0)
            memcpy(bytes, strings[i].bytes, strings[i].length);
        ((struct text *)blob->data)[i] = (struct text){bytes, strings[i].length};
        bytes += strings[i].length;
    }

    struct value *value = graph_constant(graph, DT_BYTES, shape, blob);
    blob_release(&blob);
    return value;
}

struct value *graph_string(struct graph *graph, struct text string)
{
    return graph_strings(graph, &string, &(struct shape){0});
}

static bool require_strings(struct graph *graph, const struct value *x)
{
    if (x && x->dtype != DT_BYTES)
        graph_fail(graph, ST_INVALID, "%s is %s, but must hold strings", value_name(x),
                   dtype_name(x->dtype));
    return graph_is_ok(graph);
}

#define FIND_ON_HOST(op)                                                                        \
    static const struct kernel *find_##op(const struct device *device, const struct call *call) \
    {                                                                                           \
        (void)call;                                                                             \
        return device->is_host ? &op##_kernel : NULL;                                           \
    }
FIND_ON_HOST(map_strings)
FIND_ON_HOST(split_strings)
FIND_ON_HOST(spread_lists)

/* Functions of strings */

static void map_strings_infer(struct graph *graph, struct node *node)
{
    const struct value *a = node->in[0], *b = node->in[1];
    if (node->attrs.kernel.string.function != STRING_FORMAT &&
        !(require_strings(graph, a) && require_strings(graph, b)))
        return;

    struct dims shape = b ? broadcast_dims(graph, &a->shape, &b->shape, a, b) : a->shape;
    node_set_output(graph, node, 0, node->dtype, &shape);
}

static const char *map_strings_label(const struct node *node)
{
    static const char *const labels[] = {
        [STRING_CONCAT] = "concat_strings", [STRING_EQUAL] = "equal_strings",
        [STRING_MATCHES] = "full_match",    [STRING_LOWER] = "lower_case",
        [STRING_UPPER] = "upper_case",      [STRING_FORMAT] = "format_numbers",
        [STRING_PARSE] = "parse_numbers",
    };
    enum string_function function = node->attrs.kernel.string.function;
    return function == STRING_CONCAT && !node->in[1] ? "copy_strings" : labels[function];
}

static const struct op op_map_strings = {
    .name = "map_strings",
    .most_inputs = 2,
    .attrs_bytes = sizeof(struct string_attrs),
    .infer = map_strings_infer,
    .follow = follow_from_end,
    .label = map_strings_label,
    .find_kernel = find_map_strings,
    .broadcasts = true,
    .may_fault = true,
    .precision.narrowing = NARROW_AS_WRITTEN,
};

struct value *build_map_strings(struct graph *graph, struct string_attrs attrs, struct value *a,
                                struct value *b)
{
    bool is_test = attrs.function == STRING_EQUAL || attrs.function == STRING_MATCHES;
    return graph_add(graph, &(struct node){.op = &op_map_strings,
                                           NODE_INPUTS(a, b),
                                           .attrs.kernel.string = attrs,
                                           .dtype = is_test ? DT_BOOL : DT_BYTES});
}

struct value *build_string_cast(struct graph *graph, struct value *x, enum dtype dtype)
{
    enum string_function function = dtype == DT_BYTES ? STRING_FORMAT : STRING_PARSE;
    return graph_add(graph, &(struct node){.op = &op_map_strings,
                                           NODE_INPUTS(x),
                                           .attrs.kernel.string.function = function,
                                           .dtype = dtype});
}

struct value *build_own_strings(struct graph *graph, struct value *x)
{
    if (x->dtype != DT_BYTES)
        return x;
    return build_map_strings(graph, (struct string_attrs){.function = STRING_CONCAT}, x, NULL);
}

/* Lists */

static int follow_first_input(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims, (void)node;
    return input == 0 ? axis : AXIS_MIXED;
}

static void split_strings_infer(struct graph *graph, struct node *node)
{
    if (!require_strings(graph, node->in[0]))
        return;
    node_set_output(graph, node, 0, DT_BYTES, &node->in[0]->shape);
    node_set_output(graph, node, 1, DT_I64, &node->in[0]->shape);
}

static const struct op op_split_strings = {
    .name = "split_strings",
    .most_outputs = 2,
    .attrs_bytes = sizeof(struct split_attrs),
    .infer = split_strings_infer,
    .follow = follow_first_input,
    .find_kernel = find_split_strings,
    .may_fault = true,
};

struct string_lists build_split_strings(struct graph *graph, struct value *x,
                                        struct value *patterns, struct split_attrs attrs)
{
    struct value *lists = graph_add(graph, &(struct node){.op = &op_split_strings,
                                                          NODE_INPUTS(x, patterns),
                                                          .attrs.kernel.split = attrs,
                                                          .optional_outputs = 1U << 1});
    return (struct string_lists){lists, lists->producer ? lists->producer->out[1] : lists};
}

static void spread_lists_infer(struct graph *graph, struct node *node)
{
    node_set_output(graph, node, 0, DT_BYTES, &node->shape);
}

static const struct op op_spread_lists = {
    .name = "spread_lists",
    .infer = spread_lists_infer,
    .follow = follow_first_input,
    .find_kernel = find_spread_lists,
    .may_fault = true,
};

struct value *build_spread_lists(struct graph *graph, struct value *lists, struct value *fill,
                                 const struct dim *width)
{
    struct dims shape = lists->shape;
    if (shape.rank == MAX_RANK)
        return graph_fail(graph, ST_UNSUPPORTED, "the result's rank is over the limit of %d",
                          MAX_RANK);

    shape.at[shape.rank++] = width;
    return graph_add(
        graph, &(struct node){.op = &op_spread_lists, NODE_INPUTS(lists, fill), .shape = shape});
}

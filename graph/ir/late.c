#include "graph/ir/late.h"

#include "base/macros.h"
#include "graph/ir/build.h"

struct late *late_create(struct graph *graph)
{
    struct late *late = ARENA_NEW(&graph->contract->arena, struct late, 1);
    if (late)
        late->segment = dim_table_add_segment(graph->dims);
    else
        graph_fail(graph, ST_UNAVAILABLE, "out of memory");
    return graph_is_ok(graph) ? late : NULL;
}

const struct dim *late_size_symbol(struct graph *graph, int segment)
{
    return dim_late_symbol(graph->dims,
                           (struct dim){.segment = segment, .high = MAX_TENSOR_ELEMENTS});
}

int follow_none(struct dim_table *dims, const struct node *node, int input, int axis)
{
    (void)dims, (void)node, (void)input, (void)axis;
    return AXIS_MIXED;
}

/* What it gives are its symbols, so its tensor is empty. */
static void resolve_infer(struct graph *graph, struct node *node)
{
    node_set_output(graph, node, 0, DT_I64, &(struct dims){1, {&dim_zero}});
}

static const struct op op_resolve = {
    .name = "resolve",
    .attrs_bytes = sizeof(struct late *),
    .infer = resolve_infer,
    .follow = follow_none,
    .starts_segment = true,
};

/* `like` has the bounds of each element. */
static struct value *resolve(struct graph *graph, struct value *x, struct dim like)
{
    int64_t count = value_elements(x);
    if (count < 0 || count > MAX_CONTENTS || dtype_is_float(x->dtype))
        return graph_fail(graph, ST_UNSUPPORTED,
                          "%s is %s %s, but sizes must be a fixed number of integers, at most %d",
                          value_name(x), dtype_name(x->dtype), dims_text(&x->shape).text,
                          MAX_CONTENTS);

    if (x->dtype != DT_BOOL && x->dtype != DT_I32)
        x = build_cast(graph, x, DT_I64);
    if (x->contents || x->resolved)
        return x->contents ? x : x->resolved;

    struct shape shape = dims_evaluate(&x->shape, NULL);
    if (count == 0)
        return graph_sizes(graph, x->dtype, &shape, NULL);

    struct late *late = late_create(graph);
    if (!late ||
        !(late->elements = ARENA_NEW(&graph->contract->arena, const struct dim *, (size_t)count)))
        return graph_fail(graph, ST_UNAVAILABLE, "out of memory");

    like.segment = late->segment;
    for (int64_t i = 0; i < count; i++)
        late->elements[i] = dim_late_symbol(graph->dims, like);
    graph_add(graph, &(struct node){.op = &op_resolve, NODE_INPUTS(x), .attrs.late = late});
    return x->resolved = graph_sizes(graph, x->dtype, &shape, late->elements);
}

struct value *build_resolve(struct graph *graph, struct value *x)
{
    bool is_truth = x->dtype == DT_BOOL;
    return resolve(graph, x,
                   (struct dim){.low = is_truth ? 0 : INT64_MIN,
                                .high = is_truth ? 1 : INT64_MAX,
                                .has_elements = true});
}

const struct dim *build_late_size(struct graph *graph, struct value *count, const struct dim *most)
{
    if (most->high <= 0)
        return &dim_zero;

    count = build_reshape(graph, count, &(struct dims){0});
    count = resolve(graph, count, (struct dim){.high = MIN(most->high, MAX_TENSOR_ELEMENTS)});
    return graph_is_ok(graph) ? count->contents[0] : &dim_zero;
}

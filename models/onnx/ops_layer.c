/* ops_layer.c: ONNX's products, normalisations and attention. */
#include <math.h>

#include "models/onnx/import.h"

/* A vector counts as a matrix with one row on the left, and with one column on the right. */
static struct value *multiply(struct graph *graph, struct value *a, struct value *b)
{
    bool is_row = a->shape.rank == 1;
    bool is_column = b->shape.rank == 1;
    if (is_row)
        a = flatten_at(graph, a, 0);
    if (is_column)
        b = flatten_at(graph, b, 1);

    struct value *c = build_product(graph, &op_matmul, a, b, NULL, FN_COPY);
    if (!graph_is_ok(graph))
        return c;
    return drop_axes(graph, c, (unsigned)(is_row + 2 * is_column) << (c->shape.rank - 2));
}

static void import_matmul(struct import *import)
{
    import->out[0] = multiply(import->graph, import->in[0], import->in[1]);
}

static struct value *swap_if_asked(struct import *import, struct value *x, const char *attribute)
{
    int rank = x->shape.rank;
    bool is_swapped = attribute_int(import, attribute, 0) && rank >= 2;
    return is_swapped ? build_swap_axes(import->graph, x, rank - 2, rank - 1) : x;
}

static void import_gemm(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *a = swap_if_asked(import, import->in[0], "transA");
    struct value *b = swap_if_asked(import, import->in[1], "transB");
    graph_require(graph, dim_constant(import->dims, b->shape.rank == 2), b, NULL,
                  "it must have rank 2");

    double beta = attribute_float(import, "beta", 1);
    struct value *y = scale_by(graph, multiply(graph, a, b), attribute_float(import, "alpha", 1));
    if (import->in[2] && beta != 0)
        y = build_binary(graph, FN_ADD, y, scale_by(graph, import->in[2], beta));
    import->out[0] = y;
}

/* x with the axes from `axis` on as one, and the earlier ones as they are. */
static struct value *join_axes_from(struct graph *graph, struct value *x, int axis)
{
    if (!require_axis(graph, x, axis))
        return &graph->dummy;

    struct dims shape = x->shape;
    shape.at[axis] = dims_product(graph->dims, &x->shape, axis, x->shape.rank);
    shape.rank = axis + 1;
    return build_reshape(graph, x, &shape);
}

static void import_softmax(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = import->in[0];

    /* Before opset 13, a row was everything from the axis on. */
    bool is_old = import->opset < 13;
    int axis = import_axis(import, attribute_int(import, "axis", is_old ? 1 : -1), x->shape.rank);
    struct value *y = build_softmax(graph, is_old ? join_axes_from(graph, x, axis) : x, axis);
    import->out[0] = build_reshape(graph, y, &x->shape);
}

static void import_layer_norm(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = import->in[0];
    int axis = import_axis(import, attribute_int(import, "axis", -1), x->shape.rank);
    double epsilon = attribute_float(import, "epsilon", 1e-5);
    attribute_require(import, "stash_type", 1);

    struct dims row = {.rank = x->shape.rank - axis};
    for (int i = 0; i < row.rank; i++)
        row.at[i] = x->shape.at[axis + i];

    struct value *vectors[2] = {0};
    for (int i = 0; i < 2; i++)
        if (import->in[i + 1])
            vectors[i] = join_axes_from(graph, build_expand(graph, import->in[i + 1], &row), 0);

    struct value *y = build_layer_norm(graph, join_axes_from(graph, x, axis), vectors[0],
                                       vectors[1], NULL, epsilon);
    import->out[0] = build_reshape(graph, y, &x->shape);
}

/* A product and a sum with constants for each channel, which a convolution can absorb. */
static void import_batch_norm(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = import->in[0];
    attribute_require(import, "training_mode", 0);
    attribute_require(import, "spatial", 1);
    attribute_ignore(import, "momentum");
    if (!require_axis(graph, x, 1))
        return;

    struct value *stats[4]; /* scale, bias, mean and variance */
    for (int i = 0; i < 4; i++) {
        require_vector(graph, x, import->in[1 + i], x->shape.at[1],
                       "it needs one for each channel");
        stats[i] = build_cast(graph, import->in[1 + i], x->dtype == DT_F64 ? DT_F64 : DT_F32);
    }

    struct value *variance =
        with_number(graph, FN_ADD, stats[3], attribute_float(import, "epsilon", 1e-5));
    struct value *scale =
        build_binary(graph, FN_DIV, stats[0], build_unary(graph, FN_SQRT, variance));
    struct value *shift =
        build_binary(graph, FN_SUB, stats[1], build_binary(graph, FN_MUL, stats[2], scale));

    int rank = x->shape.rank;
    x = build_binary(graph, FN_MUL, x,
                     align_at(graph, build_cast(graph, scale, x->dtype), 1, rank));
    import->out[0] = build_binary(graph, FN_ADD, x,
                                  align_at(graph, build_cast(graph, shift, x->dtype), 1, rank));
}

/* [B,S,H*D] as [B,H,S,D]. */
static struct value *split_heads(struct graph *graph, struct value *x, int64_t heads)
{
    if (x->shape.rank != 3)
        return x;

    const struct dim *const *at = x->shape.at;
    const struct dim *count = dim_constant(graph->dims, heads);
    struct dims shape = {4, {at[0], at[1], count, dim_div(graph->dims, at[2], count)}};
    return build_swap_axes(graph, build_reshape(graph, x, &shape), 1, 2);
}

static struct value *attention_bias(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *mask = import->in[3];
    if (!mask || mask->dtype != DT_BOOL)
        return mask;

    enum dtype dtype = import->in[0]->dtype;
    return build_where(graph, mask, graph_scalar(graph, dtype, 0),
                       graph_scalar(graph, dtype, -INFINITY));
}

static void import_attention(struct import *import)
{
    struct graph *graph = import->graph;
    if (import->in[4] || import->in[5] || import->in[6])
        graph_fail(graph, ST_UNSUPPORTED, "past keys and key lengths are not supported");
    if (attribute_float(import, "softcap", 0) != 0)
        graph_fail(graph, ST_UNSUPPORTED, "attribute 'softcap' is not supported");
    attribute_ignore(import, "qk_matmul_output_mode"); /* shapes an output that is refused */
    attribute_ignore(import, "softmax_precision");     /* ours is never below f32 */

    int64_t key_heads = attribute_int(import, "kv_num_heads", 0);
    struct value *q = split_heads(graph, import->in[0], attribute_int(import, "q_num_heads", 0));
    struct value *k = split_heads(graph, import->in[1], key_heads);
    struct value *v = split_heads(graph, import->in[2], key_heads);

    struct attention_attrs attrs = ATTENTION_OVER_ALL;
    attrs.causal = attribute_int(import, "is_causal", 0) ? CAUSAL_TOP_LEFT : CAUSAL_NONE;
    attrs.scale = attribute_float(import, "scale", NAN);
    if (isnan(attrs.scale))
        attrs.scale =
            1 / sqrt((double)import_fixed(import, dims_from_end(&q->shape, -1), "head size"));

    struct value *y = build_attention(graph, q, k, v, attention_bias(import), attrs);
    if (import->in[0]->shape.rank == 3)
        y = join_axes_from(graph, build_swap_axes(graph, y, 1, 2), 2);
    import->out[0] = y;
}

const struct onnx_op onnx_layer_ops[] = {
    {"Attention", 3, 7, import_attention, 0},
    {"BatchNormalization", 5, 5, import_batch_norm, 0},
    {"Gemm", 2, 3, import_gemm, 0},
    {"LayerNormalization", 2, 3, import_layer_norm, 0},
    {"MatMul", 2, 2, import_matmul, 0},
    {"Softmax", 1, 1, import_softmax, 0},
    {0},
};

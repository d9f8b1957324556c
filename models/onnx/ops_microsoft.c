/* ops_microsoft.c: the fused ops that ONNX Runtime's optimizer and quantizer write.
 *
 * They are taken apart here, and the passes fuse them again as they do any other export. */
#include "models/onnx/heads.h"
#include "models/onnx/quantize.h"

#define DEFAULT_EPSILON 1e-12F

/* Activations and products */

static void import_gelu(struct import *import)
{
    struct value *x =
        add_optional(import->graph, import->in[0], import->in_count > 1 ? import->in[1] : NULL);
    import->out[0] = build_unary(import->graph, (enum function)import->variant, x);
}

static void import_quick_gelu(struct import *import)
{
    import->out[0] =
        swish_of(import->graph, import->in[0], attribute_float(import, "alpha", 1.702F));
}

static void import_dynamic_quantize_matmul(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *const *in = import->in;
    struct value *y = multiply_quantized(graph, quantize_dynamically(graph, in[0]),
                                         (struct quantized){in[1], in[2], in[3]});
    import->out[0] = add_optional(graph, y, in[4]);
}

static void import_matmul_integer_to_float(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *const *in = import->in;
    struct value *y = multiply_quantized(graph, (struct quantized){in[0], in[2], in[4]},
                                         (struct quantized){in[1], in[3], in[5]});
    import->out[0] = add_optional(graph, build_cast(graph, y, in[2]->dtype), in[6]);
}

/* Norms */

enum norm {
    LAYER_NORM,
    RMS_NORM
};

static void import_skip_norm(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *const *in = import->in;
    double epsilon = attribute_float(import, "epsilon", DEFAULT_EPSILON);

    struct value *bias = in[import->variant == RMS_NORM ? 3 : 4];
    struct value *sum = build_binary(graph, FN_ADD, add_optional(graph, in[0], bias), in[1]);
    import->out[0] = import->variant == RMS_NORM
                         ? rms_norm(graph, sum, in[2], sum->shape.rank - 1, epsilon)
                         : build_layer_norm(graph, sum, in[2], in[3], NULL, epsilon);
    import->out[3] = sum;
}

enum {
    WORDS,
    SEGMENTS,
    WORD_TABLE,
    POSITION_TABLE,
    SEGMENT_TABLE,
    SCALE,
    BIAS,
    TOKEN_MASK,
    POSITIONS
};

static void embed(struct import *import, struct value *const *in)
{
    struct graph *graph = import->graph;
    attribute_ignore(import, "mask_index_type"); /* says whether output 1 is read */
    if (!in[WORD_TABLE] || !in[POSITION_TABLE] || !in[SCALE] ||
        !in[SEGMENTS] != !in[SEGMENT_TABLE] || in[WORDS]->shape.rank != 2) {
        graph_fail(graph, ST_INVALID, "it needs ids of rank 2, a table for each kind, and a scale");
        return;
    }

    struct value *positions = in[POSITIONS] ? in[POSITIONS] : positions_along(graph, in[WORDS], 1);
    struct value *sum =
        build_binary(graph, FN_ADD, build_gather(graph, &op_gather, in[WORD_TABLE], in[WORDS], 0),
                     build_gather(graph, &op_gather, in[POSITION_TABLE], positions, 0));
    if (in[SEGMENTS])
        sum = build_binary(graph, FN_ADD, sum,
                           build_gather(graph, &op_gather, in[SEGMENT_TABLE], in[SEGMENTS], 0));

    struct value *is_token =
        in[TOKEN_MASK] ? with_number(graph, FN_EQUAL, in[TOKEN_MASK], 1)
                       : build_expand(graph, graph_scalar(graph, DT_BOOL, 0), &in[WORDS]->shape);
    struct value *lengths =
        reduce_axes(graph, build_cast(graph, is_token, DT_I32), REDUCE_SUM, 1U << 1);

    import->out[0] = build_layer_norm(graph, sum, in[SCALE], in[BIAS], NULL,
                                      attribute_float(import, "epsilon", DEFAULT_EPSILON));
    import->out[1] = drop_axes(graph, lengths, 1U << 1);
    import->out[2] = sum;
}

static void import_embed_layer_norm(struct import *import)
{
    embed(import, import->in);
}

/* After the mask come the scales of the five weights, and then their zero points. */
static void import_quantized_embed_layer_norm(struct import *import)
{
    enum {
        WEIGHTS = TOKEN_MASK - WORD_TABLE
    };
    struct value *const *scales = import->in + TOKEN_MASK + 1;
    struct value *in[POSITIONS + 1] = {import->in[WORDS],
                                       import->in[SEGMENTS], [TOKEN_MASK] = import->in[TOKEN_MASK]};

    for (int i = 0; i < WEIGHTS; i++) {
        struct quantized weight = {import->in[WORD_TABLE + i], scales[i], scales[WEIGHTS + i]};
        if (weight.numbers && !weight.scale)
            graph_fail(import->graph, ST_INVALID, "its input %d has no scale", WORD_TABLE + i);
        else if (weight.numbers)
            in[WORD_TABLE + i] = dequantize(import->graph, weight);
    }
    embed(import, in);
}

/* Attention */

/* A mask is [B] lengths, or [B,Sk] or [B,Sq,Sk] with a positive number for each visible key. */
static struct value *read_visible_keys(struct graph *graph, const struct heads *heads,
                                       struct value *mask)
{
    if (mask->shape.rank == 1) {
        require_vector(graph, heads->q, mask, dims_from_end(&heads->q->shape, -4),
                       "a mask of rank 1 must have one length for each item");
        struct value *keys = count_up(graph, mask->dtype, dims_from_end(&heads->k->shape, -2));
        return build_binary(graph, FN_LESS, keys, align_at(graph, mask, 0, 4));
    }
    if (mask->shape.rank != 2 && mask->shape.rank != 3)
        return graph_fail(graph, ST_UNSUPPORTED, "a mask of rank %d is not supported",
                          mask->shape.rank);

    mask = build_binary(graph, FN_LESS, graph_scalar(graph, mask->dtype, 0), mask);
    return insert_axis(graph, mask->shape.rank == 2 ? insert_axis(graph, mask, 1) : mask, 1);
}

static struct heads read_heads(struct import *import, struct value *const *qkv)
{
    struct graph *graph = import->graph;
    int64_t count = attribute_int(import, "num_heads", 0);
    struct heads heads = {
        .q = split_heads(graph, qkv[0], count),
        .k = split_heads(graph, qkv[1], count),
        .v = split_heads(graph, qkv[2], count),
        .attrs = ATTENTION_OVER_ALL,
    };

    /* ONNX Runtime masks every query but the last, which shows where there are more keys. */
    const struct dim *queries = dims_from_end(&heads.q->shape, -2);
    if (attribute_int(import, "unidirectional", 0) && queries != &dim_one) {
        heads.attrs.causal = CAUSAL_TOP_LEFT;
        heads.last_query_sees_all = queries != dims_from_end(&heads.k->shape, -2);
    }

    double scale = attribute_float(import, "scale", 0);
    heads.attrs.scale = scale != 0 ? scale : default_scale(import, heads.q);
    return heads;
}

static struct value *attend(struct import *import, struct heads heads, struct value *mask,
                            struct value *bias)
{
    struct graph *graph = import->graph;
    double hidden = attribute_float(import, "mask_filter_value", -10000);
    heads.bias = bias;
    if (mask)
        heads_add_mask(graph, &heads, read_visible_keys(graph, &heads, mask), hidden);
    return join_heads(graph, heads_attend(graph, heads));
}

/* Cuts the last axis into three parts of these widths. */
static void split_three(struct graph *graph, struct value *x, const struct dim *const *widths,
                        struct value **parts)
{
    struct dim_table *dims = graph->dims;
    const struct dim *start = &dim_zero;
    for (int i = 0; i < 3; i++) {
        const struct dim *rest = dim_sub(dims, dims_from_end(&x->shape, -1), start);
        const struct dim *fits = (i < 2 ? dim_less_equal : dim_equal)(dims, widths[i], rest);
        graph_require(graph, dim_min(dims, fits, dim_less(dims, &dim_zero, widths[i])), x, NULL,
                      "it must be as wide as the queries, keys and values together");
        parts[i] = build_slice(graph, x, x->shape.rank - 1, start, widths[i], 1);
        start = dim_add(dims, start, widths[i]);
    }
}

/* Self-attention over Q, K and V side by side, with a past of [2,B,H,S,D]. */
static void attend_packed(struct import *import, struct value *packed, struct value *mask,
                          struct value *past, struct value *bias)
{
    struct graph *graph = import->graph;
    attribute_require(import, "do_rotary", 0);
    attribute_require(import, "past_present_share_buffer", 0);
    attribute_ignore(import, "rotary_embedding_dim");

    const struct dim *third =
        dim_div(import->dims, dims_from_end(&packed->shape, -1), dim_constant(import->dims, 3));
    struct integers widths = import_integers(import, SIZE_MAX, "qkv_hidden_sizes");
    if (widths.count == 0)
        widths = (struct integers){true, 3, {third, third, third}};
    if (widths.count != 3) {
        graph_fail(graph, ST_INVALID, "'qkv_hidden_sizes' must have 3 numbers");
        return;
    }

    struct value *qkv[3];
    split_three(graph, packed, widths.at, qkv);
    struct heads heads = read_heads(import, qkv);
    if (past)
        heads_prepend(graph, &heads, take_at(graph, past, 0, 0), take_at(graph, past, 0, 1));

    import->out[0] = attend(import, heads, mask, bias);
    if (import->node->n_output > 1)
        import->out[1] = build_concat(
            graph,
            (struct value *[]){insert_axis(graph, heads.k, 0), insert_axis(graph, heads.v, 0)}, 2,
            0);
}

static void import_attention(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *const *in = import->in;
    refuse_inputs_from(import, 6);

    struct value *packed = build_product(graph, &op_matmul, in[0], in[1], NULL, FN_COPY);
    attend_packed(import, add_optional(graph, packed, in[2]), in[3], in[4], in[5]);
}

static void import_quantized_attention(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *const *in = import->in;
    struct value *packed = multiply_quantized(graph, (struct quantized){in[0], in[3], in[6]},
                                              (struct quantized){in[1], in[4], in[7]});
    attend_packed(import,
                  build_binary(graph, FN_ADD, build_cast(graph, packed, in[2]->dtype), in[2]),
                  in[5], in[8], NULL);
}

static void import_multi_head_attention(struct import *import)
{
    enum {
        QUERY,
        KEY,
        VALUE,
        PROJECTION_BIAS,
        MASK,
        SCORE_BIAS,
        PAST_KEY,
        PAST_VALUE,
        REST
    };
    struct graph *graph = import->graph;
    struct value *const *in = import->in;
    refuse_inputs_from(import, REST);
    if (!in[KEY] || !in[VALUE] || in[QUERY]->shape.rank != 3) {
        graph_fail(graph, ST_UNSUPPORTED, "packed operands are not supported");
        return;
    }

    /* Keys and values whose heads are split come from a cache, and have their bias already. */
    struct value *biases[3] = {0};
    struct value *qkv[3];
    const struct dim *widths[3];
    for (int i = 0; i < 3; i++) {
        const struct dim *heads = in[i]->shape.rank == 4 ? in[i]->shape.at[1] : &dim_one;
        widths[i] = dim_mul(import->dims, heads, dims_from_end(&in[i]->shape, -1));
    }
    if (in[PROJECTION_BIAS])
        split_three(graph, in[PROJECTION_BIAS], widths, biases);
    for (int i = 0; i < 3; i++)
        qkv[i] = in[i]->shape.rank == 4 ? in[i] : add_optional(graph, in[i], biases[i]);

    struct heads heads = read_heads(import, qkv);
    heads_prepend(graph, &heads, in[PAST_KEY], in[PAST_VALUE]);
    import->out[0] = attend(import, heads, in[MASK], in[SCORE_BIAS]);
    import->out[1] = heads.k;
    import->out[2] = heads.v;
}

const struct onnx_op onnx_microsoft_ops[] = {
    {"Attention", 2, 7, import_attention, 0},
    {"BiasGelu", 2, 2, import_gelu, FN_GELU},
    {"DynamicQuantizeMatMul", 3, 5, import_dynamic_quantize_matmul, 0},
    {"EmbedLayerNormalization", 1, 9, import_embed_layer_norm, 0},
    {"FastGelu", 1, 2, import_gelu, FN_GELU_TANH},
    {"Gelu", 1, 1, import_gelu, FN_GELU},
    {"MatMulIntegerToFloat", 4, 7, import_matmul_integer_to_float, 0},
    {"MatMulNBits", 3, 6, import_matmul_nbits, 0},
    {"MultiHeadAttention", 1, 10, import_multi_head_attention, 0},
    {"QAttention", 5, 9, import_quantized_attention, 0},
    {"QEmbedLayerNormalization", 1, 18, import_quantized_embed_layer_norm, 0},
    {"QuickGelu", 1, 1, import_quick_gelu, 0},
    {"SkipLayerNormalization", 3, 5, import_skip_norm, LAYER_NORM},
    {"SkipSimplifiedLayerNormalization", 3, 4, import_skip_norm, RMS_NORM},
    {0},
};

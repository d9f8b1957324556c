/* ops_microsoft_attention.c: ONNX Runtime's attention for decoders, which keeps a cache itself. */
#include <math.h>

#include "base/macros.h"
#include "models/onnx/heads.h"

/* Tables of angles have a row for each position, and a column for each pair that is rotated. */
static struct rotary_embedding rotation_by_tables(struct graph *graph, struct value *cosines,
                                                  struct value *sines, struct value *positions)
{
    const struct dim *pairs = dims_from_end(&cosines->shape, -1);
    return (struct rotary_embedding){cosines, sines, positions,
                                     .size = dim_add(graph->dims, pairs, pairs)};
}

/* INT64 [B or 1,S]: the positions of x's tokens, from a first one that is [] or [B,1]. */
static struct value *positions_from(struct graph *graph, struct value *first, const struct value *x)
{
    struct value *steps = count_up(graph, DT_I64, dims_from_end(&x->shape, -2));
    return build_binary(graph, FN_ADD, insert_axis(graph, steps, 0), first);
}

static void import_rotary_embedding(struct import *import)
{
    struct graph *graph = import->graph;
    struct dim_table *dims = import->dims;
    struct value *x = import->in[0];
    struct rotary_embedding rotation =
        rotation_by_tables(graph, import->in[2], import->in[3], import->in[1]);
    rotation.is_interleaved = attribute_int(import, "interleaved", 0);
    attribute_require(import, "is_packed_batching", 0);
    if (attribute_float(import, "scale", 1) != 1)
        graph_fail(graph, ST_UNSUPPORTED, "a 'scale' other than 1 is not supported");

    int64_t size = attribute_int(import, "rotary_embedding_dim", 0);
    int64_t heads = attribute_int(import, "num_heads", 0);
    rotation.size = size > 0 ? dim_constant(dims, size) : rotation.size;
    if (x->shape.rank == 3 && heads == 0)
        heads =
            import_fixed(import, dim_div(dims, x->shape.at[2], rotation.size), "count of heads");
    x = split_heads(graph, x, heads);

    if (rotation.positions->shape.rank < 2)
        rotation.positions =
            positions_from(graph, build_reshape(graph, rotation.positions, &(struct dims){0}), x);
    x = rotate_heads(graph, x, &rotation);
    import->out[0] = import->in[0]->shape.rank == 3 ? join_heads(graph, x) : x;
}

enum {
    QUERY,
    KEY,
    VALUE,
    PAST_KEY,
    PAST_VALUE,
    LAST_POSITIONS,
    TOTAL_LENGTH,
    COSINES,
    SINES,
    POSITIONS,
    SCORE_BIAS,
    REST
};

/* Without keys and values, the first input has the heads of all three side by side. */
static struct heads read_groups(struct import *import)
{
    struct graph *graph = import->graph;
    struct dim_table *dims = import->dims;
    struct value *const *in = import->in;
    int64_t queries = attribute_int(import, "num_heads", 0);
    int64_t keys = attribute_int(import, "kv_num_heads", 0);
    if (MIN(queries, keys) < 1 || MAX(queries, keys) > INT32_MAX || !in[KEY] != !in[VALUE]) {
        graph_fail(graph, ST_INVALID, "it needs its counts of heads, and keys with any values");
        return (struct heads){&graph->dummy, &graph->dummy, &graph->dummy, .bias = NULL};
    }
    if (in[KEY])
        return (struct heads){.q = split_heads(graph, in[QUERY], queries),
                              .k = split_heads(graph, in[KEY], keys),
                              .v = split_heads(graph, in[VALUE], keys)};

    struct value *all = split_heads(graph, in[QUERY], queries + 2 * keys);
    const struct dim *first = dim_constant(dims, queries), *count = dim_constant(dims, keys);
    return (struct heads){.q = build_slice(graph, all, 1, &dim_zero, first, 1),
                          .k = build_slice(graph, all, 1, first, count, 1),
                          .v = build_slice(graph, all, 1, dim_add(dims, first, count), count, 1)};
}

/* A cache of at least `total` positions: each item's past, then x, and then zeros. */
static struct value *extend_cache(struct graph *graph, struct value *past, struct value *x,
                                  struct value *first, const struct dim *total)
{
    struct value *zero = graph_scalar(graph, x->dtype, 0);
    struct dims shape = x->shape;
    if (!require_axis(graph, x, 3) || (past && !require_axis(graph, past, 3)))
        return &graph->dummy;

    shape.at[2] = past ? dim_max(graph->dims, past->shape.at[2], total) : total;
    struct value *cache = build_expand(graph, zero, &shape);
    if (past) {
        struct dims grown = past->shape, before = dims_filled(grown.rank, &dim_zero);
        grown.at[2] = shape.at[2];
        struct value *is_past = build_binary(graph, FN_LESS, positions_along(graph, cache, 2),
                                             align_at(graph, first, 0, 4));
        cache = build_where(graph, is_past,
                            build_pad(graph, past, PAD_CONSTANT, zero, &before, &grown), zero);
    }
    return write_cache(graph, cache, x, 2, positions_from(graph, first, x));
}

/* INT64 [B,1]: how many tokens came before. A first prompt has none, and may end in padding. */
static struct value *count_past(struct import *import, const struct value *q,
                                const struct dim *total)
{
    struct graph *graph = import->graph;
    struct dim_table *dims = import->dims;
    const struct dim *count = dims_from_end(&q->shape, -2);
    graph_require(graph, dim_less_equal(dims, count, total), import->in[QUERY], NULL,
                  "the total length must count its tokens too");

    struct dims column = {2, {dims_from_end(&q->shape, -4), &dim_one}};
    struct value *last =
        build_reshape(graph, build_cast(graph, import->in[LAST_POSITIONS], DT_I64), &column);
    struct value *past =
        build_binary(graph, FN_SUB, last, graph_size(graph, dim_sub(dims, count, &dim_one)));
    return build_binary(graph, FN_MUL, past, graph_size(graph, dim_less(dims, count, total)));
}

static void import_group_query_attention(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *const *in = import->in;
    refuse_inputs_from(import, REST);
    attribute_require(import, "causal", 1);
    attribute_require(import, "qk_output", 0);
    bool rotates = attribute_int(import, "do_rotary", 0);
    if (attribute_int(import, "smooth_softmax", 0) == 1)
        graph_fail(graph, ST_UNSUPPORTED, "'smooth_softmax' is not supported");
    if (!in[LAST_POSITIONS] || !in[TOTAL_LENGTH] || (rotates && (!in[COSINES] || !in[SINES]))) {
        graph_fail(graph, ST_INVALID, "it needs its lengths, and to rotate, its tables of angles");
        return;
    }

    struct heads heads = read_groups(import);
    const struct dim *total = import_integer(import, TOTAL_LENGTH, "total length");
    struct value *first = count_past(import, heads.q, total);
    bool is_interleaved = attribute_int(import, "rotary_interleaved", 0);
    if (rotates) {
        struct rotary_embedding rotation = rotation_by_tables(
            graph, in[COSINES], in[SINES],
            in[POSITIONS] ? in[POSITIONS] : positions_from(graph, first, heads.q));
        rotation.is_interleaved = is_interleaved;
        heads.q = rotate_heads(graph, heads.q, &rotation);
        heads.k = rotate_heads(graph, heads.k, &rotation);
    }

    import->out[1] = heads.k = extend_cache(graph, in[PAST_KEY], heads.k, first, total);
    import->out[2] = heads.v = extend_cache(graph, in[PAST_VALUE], heads.v, first, total);
    heads.k = build_slice(graph, heads.k, 2, &dim_zero, total, 1);
    heads.v = build_slice(graph, heads.v, 2, &dim_zero, total, 1);

    double scale = attribute_float(import, "scale", 0);
    int64_t window = attribute_int(import, "local_window_size", -1);
    heads.first_query = align_at(graph, first, 0, 4);
    heads.bias = in[SCORE_BIAS];
    heads.attrs = (struct attention_attrs){
        .scale = scale != 0 ? scale : default_scale(import, heads.q),
        .window_left = window > 0 ? MIN(window - 1, MAX_TENSOR_ELEMENTS) : -1,
        .window_right = -1,
        .causal = CAUSAL_TOP_LEFT,
    };
    import->out[0] =
        join_heads(graph, heads_attend_capped(graph, heads, attribute_float(import, "softcap", 0)));
}

const struct onnx_op onnx_microsoft_decoder_ops[] = {
    {"CausalConvWithState", 2, 4, import_standard, 0},
    {"GroupQueryAttention", 1, 17, import_group_query_attention, 0},
    {"LinearAttention", 3, 6, import_standard, 0},
    {"RotaryEmbedding", 4, 4, import_rotary_embedding, 0},
    {0},
};

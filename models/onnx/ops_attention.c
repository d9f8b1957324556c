/* ops_attention.c: ONNX's Attention and RotaryEmbedding, and the functions of heads.h. */
#include <math.h>

#include "base/macros.h"
#include "models/onnx/heads.h"

struct value *split_heads(struct graph *graph, struct value *x, int64_t heads)
{
    if (x->shape.rank != 3)
        return x;
    return build_swap_axes(graph, split_axis(graph, x, 2, dim_constant(graph->dims, heads), NULL),
                           1, 2);
}

struct value *join_heads(struct graph *graph, struct value *x)
{
    return join_axes(graph, build_swap_axes(graph, x, 1, 2), 2, 4);
}

void heads_add_mask(struct graph *graph, struct heads *heads, struct value *is_visible,
                    double hidden)
{
    enum dtype dtype = heads->q->dtype;
    struct value *mask = build_where(graph, is_visible, graph_scalar(graph, dtype, 0),
                                     graph_scalar(graph, dtype, hidden));
    heads->bias = add_optional(graph, mask, heads->bias);
    if (hidden == -INFINITY)
        heads->attrs.hiding_bias = -INFINITY;
}

static const struct dim *length_of(const struct value *x)
{
    return dims_from_end(&x->shape, -2);
}

void heads_prepend(struct graph *graph, struct heads *heads, struct value *past_k,
                   struct value *past_v)
{
    if (!past_k != !past_v)
        graph_fail(graph, ST_INVALID, "past keys and past values must come together");
    if (!past_k || !past_v)
        return;

    heads->first_query = graph_size(graph, length_of(past_k));
    heads->ends_together = length_of(heads->q) == length_of(heads->k);
    heads->k = build_concat(graph, (struct value *[]){past_k, heads->k}, 2, 2);
    heads->v = build_concat(graph, (struct value *[]){past_v, heads->v}, 2, 2);
}

double default_scale(struct import *import, const struct value *q)
{
    return 1 / sqrt((double)import_fixed(import, dims_from_end(&q->shape, -1), "head size"));
}

/* Moves the causal mask and the window from the attributes into the bias. */
static void spell_out_masks(struct graph *graph, struct heads *heads)
{
    struct attention_attrs *attrs = &heads->attrs;
    int64_t left = attrs->window_left;
    int64_t right = attrs->causal == CAUSAL_NONE ? attrs->window_right : 0;
    attrs->causal = CAUSAL_NONE;
    attrs->window_left = attrs->window_right = -1;

    struct value *queries = insert_axis(graph, count_up(graph, DT_I64, length_of(heads->q)), 1);
    struct value *ahead = build_binary(graph, FN_SUB, count_up(graph, DT_I64, length_of(heads->k)),
                                       add_optional(graph, queries, heads->first_query));
    if (right >= 0) {
        struct value *is_visible = with_number(graph, FN_LESS_EQUAL, ahead, (double)right);
        if (heads->last_query_sees_all) {
            const struct dim *last = dim_sub(graph->dims, length_of(heads->q), &dim_one);
            is_visible =
                build_binary(graph, FN_OR, is_visible,
                             build_binary(graph, FN_EQUAL, queries, graph_size(graph, last)));
        }
        heads_add_mask(graph, heads, is_visible, -INFINITY);
    }
    if (left >= 0)
        heads_add_mask(
            graph, heads,
            with_number(graph, FN_LESS_EQUAL, build_unary(graph, FN_NEG, ahead), (double)left),
            -INFINITY);
}

struct value *heads_attend(struct graph *graph, struct heads heads)
{
    if (heads.first_query && heads.ends_together && heads.attrs.causal != CAUSAL_NONE)
        heads.attrs.causal = CAUSAL_BOTTOM_RIGHT;
    else if (heads.first_query || heads.last_query_sees_all)
        spell_out_masks(graph, &heads);
    return build_attention(graph, heads.q, heads.k, heads.v, heads.bias, heads.attrs);
}

/* Attention */

enum {
    QUERY,
    KEY,
    VALUE,
    MASK,
    PAST_KEY,
    PAST_VALUE,
    KEY_COUNTS
};
enum stage {
    PRODUCT,
    CAPPED,
    BIASED,
    WEIGHTS,
    STAGE_COUNT
};

static void read_mask(struct import *import, struct heads *heads)
{
    struct graph *graph = import->graph;
    struct value *mask = import->in[MASK];
    if (mask->dtype == DT_BOOL)
        heads_add_mask(graph, heads, mask, -INFINITY);
    else
        heads->bias = mask;
    if (import->opset < 24 || mask->shape.rank == 0)
        return;

    /* From opset 24, keys that the mask does not reach are hidden. */
    struct dims shape = mask->shape;
    struct dims before = dims_filled(shape.rank, &dim_zero);
    shape.at[shape.rank - 1] = dim_max(graph->dims, shape.at[shape.rank - 1], length_of(heads->k));
    heads->bias = build_pad(graph, heads->bias, PAD_CONSTANT,
                            graph_scalar(graph, heads->q->dtype, -INFINITY), &before, &shape);
}

/* Each item has its own count of keys, and its queries are the last of them. The rest is unused
 * room in a cache, which may hold anything, so its values are cleared. */
static void hide_unused_keys(struct graph *graph, struct heads *heads, struct value *counts)
{
    if (heads->first_query)
        graph_fail(graph, ST_INVALID, "it has both past keys and counts of keys");
    require_vector(graph, heads->q, counts, dims_from_end(&heads->q->shape, -4),
                   "it needs one count of keys for each item");

    counts = align_at(graph, counts, 0, 4);
    struct value *is_used =
        build_binary(graph, FN_LESS, count_up(graph, DT_I64, length_of(heads->k)), counts);
    heads_add_mask(graph, heads, is_used, -INFINITY);
    heads->v = build_where(graph, build_swap_axes(graph, is_used, 2, 3), heads->v,
                           graph_scalar(graph, heads->v->dtype, 0));
    heads->first_query =
        build_binary(graph, FN_SUB, counts, graph_size(graph, length_of(heads->q)));
}

static struct value *for_each_query_head(struct graph *graph, struct value *x,
                                         const struct value *q)
{
    const struct dim *group =
        dim_div(graph->dims, dims_from_end(&q->shape, -3), dims_from_end(&x->shape, -3));
    return repeat_axis(graph, widen(graph, x), 1, group, REPEAT_EACH);
}

/* What the attention op cannot do: cap the scores, or show them. */
static struct value *attend_in_stages(struct graph *graph, struct heads heads, double cap,
                                      struct value **stages)
{
    spell_out_masks(graph, &heads);
    struct value *keys = build_swap_axes(graph, for_each_query_head(graph, heads.k, heads.q), 2, 3);
    struct value *x = build_product(graph, &op_matmul, widen(graph, heads.q), keys, NULL, FN_COPY);
    stages[PRODUCT] = x = scale_by(graph, x, heads.attrs.scale);

    if (cap > 0)
        x = scale_by(graph, build_unary(graph, FN_TANH, with_number(graph, FN_DIV, x, cap)), cap);
    stages[CAPPED] = x;
    struct value *bias = heads.bias ? widen(graph, heads.bias) : NULL;
    x = add_optional(graph, x, bias);
    if (bias && heads.attrs.hiding_bias != 0)
        x = build_where(graph, with_number(graph, FN_EQUAL, bias, -INFINITY), bias, x);
    stages[BIASED] = x;

    struct value *is_empty =
        with_number(graph, FN_EQUAL, reduce_axes(graph, x, REDUCE_MAX, 1U << 3), -INFINITY);
    stages[WEIGHTS] = x =
        build_where(graph, is_empty, graph_scalar(graph, x->dtype, 0), build_softmax(graph, x, 3));
    x = build_product(graph, &op_matmul, x, for_each_query_head(graph, heads.v, heads.q), NULL,
                      FN_COPY);
    return build_cast(graph, x, heads.q->dtype);
}

struct value *heads_attend_capped(struct graph *graph, struct heads heads, double cap)
{
    /* The op checks the shapes even where its result is not used. */
    struct value *y = heads_attend(graph, heads), *stages[STAGE_COUNT];
    return cap > 0 ? attend_in_stages(graph, heads, cap, stages) : y;
}

static int64_t read_window(struct import *import, const char *name)
{
    int64_t size = attribute_int(import, name, -1);
    if (size < -1)
        graph_fail(import->graph, ST_INVALID, "attribute '%s' must be at least -1", name);
    return MIN(size, MAX_TENSOR_ELEMENTS);
}

/* Also gives the outputs that hold all the keys and values. */
static struct heads read_heads(struct import *import)
{
    struct graph *graph = import->graph;
    int64_t key_heads = attribute_int(import, "kv_num_heads", 0);
    struct heads heads = {
        .q = split_heads(graph, import->in[QUERY], attribute_int(import, "q_num_heads", 0)),
        .k = split_heads(graph, import->in[KEY], key_heads),
        .v = split_heads(graph, import->in[VALUE], key_heads),
        .attrs.causal = attribute_int(import, "is_causal", 0) ? CAUSAL_TOP_LEFT : CAUSAL_NONE,
        .attrs.window_left = read_window(import, "left_window_size"),
        .attrs.window_right = read_window(import, "right_window_size"),
    };
    double scale = attribute_float(import, "scale", NAN);
    heads.attrs.scale = isnan(scale) ? default_scale(import, heads.q) : scale;

    heads_prepend(graph, &heads, import->in[PAST_KEY], import->in[PAST_VALUE]);
    import->out[1] = heads.k;
    import->out[2] = heads.v;

    if (import->in[MASK])
        read_mask(import, &heads);
    if (import->in[KEY_COUNTS])
        hide_unused_keys(graph, &heads, import->in[KEY_COUNTS]);
    return heads;
}

static void import_attention(struct import *import)
{
    struct graph *graph = import->graph;
    struct heads heads = read_heads(import);
    double cap = attribute_float(import, "softcap", 0);
    int64_t shown = attribute_int(import, "qk_matmul_output_mode", PRODUCT);
    attribute_ignore(import, "softmax_precision"); /* ours is never below f32 */
    if (shown < 0 || shown >= STAGE_COUNT) {
        graph_fail(graph, ST_INVALID, "attribute 'qk_matmul_output_mode' must be 0 to 3");
        return;
    }

    struct value *y = heads_attend_capped(graph, heads, cap);
    if (import->node->n_output > 3) {
        struct value *stages[STAGE_COUNT];
        attend_in_stages(graph, heads, cap, stages);
        import->out[3] = build_cast(graph, stages[shown], y->dtype);
    }

    import->out[0] = import->in[QUERY]->shape.rank == 3 ? join_heads(graph, y) : y;
}

/* RotaryEmbedding */

/* [B,1,S,pairs] */
static struct value *read_angles(struct graph *graph, struct value *given,
                                 const struct rotary_embedding *rotation,
                                 const struct value *members)
{
    struct value *table = rotation->positions
                              ? build_gather(graph, &op_gather, given, rotation->positions, 0)
                              : given;

    const struct dim *fits = dim_equal(graph->dims, dims_from_end(&table->shape, -1),
                                       dims_from_end(&members->shape, -1));
    graph_require(graph, table->shape.rank == 3 ? fits : &dim_zero, given, NULL,
                  "each position needs one angle for every pair that is rotated");
    return widen(graph, insert_axis(graph, table, 1));
}

/* Rotates all of x [B,H,S,2*pairs]. */
static struct value *rotate(struct graph *graph, struct value *x,
                            const struct rotary_embedding *rotation)
{
    const struct dim *two = dim_constant(graph->dims, 2);
    int member_axis = rotation->is_interleaved ? 4 : 3;
    x = member_axis == 4 ? split_axis(graph, x, 3, NULL, two) : split_axis(graph, x, 3, two, NULL);

    struct value *a = widen(graph, take_at(graph, x, member_axis, 0));
    struct value *b = widen(graph, take_at(graph, x, member_axis, 1));
    struct value *cos = read_angles(graph, rotation->cosines, rotation, a);
    struct value *sin = read_angles(graph, rotation->sines, rotation, a);

    struct value *members[] = {
        build_binary(graph, FN_SUB, build_binary(graph, FN_MUL, a, cos),
                     build_binary(graph, FN_MUL, b, sin)),
        build_binary(graph, FN_ADD, build_binary(graph, FN_MUL, a, sin),
                     build_binary(graph, FN_MUL, b, cos)),
    };
    for (int i = 0; i < 2; i++)
        members[i] = insert_axis(graph, build_cast(graph, members[i], x->dtype), member_axis);
    return join_axes(graph, build_concat(graph, members, 2, member_axis), 3, 5);
}

struct value *rotate_heads(struct graph *graph, struct value *x,
                           const struct rotary_embedding *rotation)
{
    struct dim_table *dims = graph->dims;
    const struct dim *size = dims_from_end(&x->shape, -1), *rotated = rotation->size;
    graph_require(graph, dim_constant(dims, x->shape.rank == 4), x, NULL,
                  "it must have rank 3 or 4");
    graph_require(graph, dim_less_equal(dims, rotated, size), x, NULL,
                  "a head must hold all that is rotated");

    struct value *parts[] = {
        rotate(graph, build_slice(graph, x, 3, &dim_zero, rotated, 1), rotation),
        build_slice(graph, x, 3, rotated, dim_sub(dims, size, rotated), 1),
    };
    return build_concat(graph, parts, rotated == size ? 1 : 2, 3);
}

static void import_rotary_embedding(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = split_heads(graph, import->in[0], attribute_int(import, "num_heads", 0));
    int64_t size = attribute_int(import, "rotary_embedding_dim", 0);
    struct rotary_embedding rotation = {
        import->in[1],
        import->in[2],
        import->in[3],
        .size = size > 0 ? dim_constant(import->dims, size) : dims_from_end(&x->shape, -1),
        .is_interleaved = attribute_int(import, "interleaved", 0),
    };
    x = rotate_heads(graph, x, &rotation);
    import->out[0] = import->in[0]->shape.rank == 3 ? join_heads(graph, x) : x;
}

const struct onnx_op onnx_attention_ops[] = {
    {"Attention", 3, 7, import_attention, 0},
    {"RotaryEmbedding", 3, 4, import_rotary_embedding, 0},
    {0},
};

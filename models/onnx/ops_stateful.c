/* ops_stateful.c: ONNX's layers that take what they kept of earlier tokens, and give it back. */
#include "base/macros.h"
#include "graph/ops/linear_attention.h"
#include "models/onnx/heads.h"
#include "models/onnx/windows.h"

struct value *write_cache(struct graph *graph, struct value *cache, struct value *update, int axis,
                          struct value *positions)
{
    cache = move_axis(graph, cache, axis, 1);
    update = move_axis(graph, update, axis, 1);
    if (!graph_is_ok(graph))
        return &graph->dummy;

    struct dims shape = {2, {update->shape.at[0], update->shape.at[1]}};
    struct value *pairs[] = {insert_axis(graph, count_up(graph, DT_I64, shape.at[0]), 1),
                             forbid_negative(graph, positions, cache->shape.at[1])};
    for (int i = 0; i < 2; i++)
        pairs[i] = insert_axis(graph, build_expand(graph, pairs[i], &shape), 2);
    graph_require(graph, dim_equal(graph->dims, cache->shape.at[0], shape.at[0]), cache, update,
                  "they must have as many items");

    cache = build_scatter(graph, &op_scatter_nd, cache, build_concat(graph, pairs, 2, 2), update,
                          (struct scatter_attrs){0, FN_COPY});
    return move_axis(graph, cache, 1, axis);
}

static void import_tensor_scatter(struct import *import)
{
    static const char *const modes[] = {"linear", "circular", NULL};
    struct graph *graph = import->graph;
    struct value *cache = import->in[0], *update = import->in[1], *starts = import->in[2];
    int axis = attribute_axis(import, "axis", -2);
    if (axis == 0)
        graph_fail(graph, ST_INVALID, "its axis must not be that of the items");
    if (!require_axis(graph, update, axis))
        return;

    require_vector(graph, update, starts, update->shape.at[0], "each item needs its position");
    struct value *positions = add_optional(graph, count_up(graph, DT_I64, update->shape.at[axis]),
                                           starts ? insert_axis(graph, starts, 1) : NULL);
    if (attribute_choice(import, "mode", modes))
        positions =
            build_binary(graph, FN_MOD, positions, graph_size(graph, cache->shape.at[axis]));
    import->out[0] = write_cache(graph, cache, update, axis, positions);
}

static void import_causal_conv(struct import *import)
{
    static const char *const activations[] = {"none", "silu", "swish", NULL};
    struct graph *graph = import->graph;
    struct dim_table *dims = import->dims;
    struct value *x = import->in[0], *w = import->in[1], *past = import->in[3];
    attribute_require(import, "ndim", 1); /* of ONNX Runtime's form */
    graph_require(graph, dim_constant(dims, x->shape.rank == 3 && w->shape.rank == 3), x, w,
                  "they must have rank 3");
    if (!graph_is_ok(graph))
        return;

    /* One more position makes a result of no positions no special case. */
    struct window_axis along = {
        .taps = window_bounded(import, "filter size",
                               import_fixed(import, w->shape.at[2], "filter size"), 1),
        .stride = 1,
        .dilation = window_bounded(import, "dilation", attribute_int(import, "dilation", 1), 1),
        .after = 1,
    };
    int64_t channels = import_fixed(import, w->shape.at[0], "count of filters");
    struct conv_attrs attrs = {.window.axes = {along},
                               .groups = window_bounded(import, "channels", channels, 1)};

    const struct dim *kept = dim_constant(dims, (int64_t)(along.taps - 1) * along.dilation);
    if (!past)
        past = build_expand(graph, graph_scalar(graph, x->dtype, 0),
                            &(struct dims){3, {x->shape.at[0], x->shape.at[1], kept}});
    graph_require(graph, dim_equal(dims, dims_from_end(&past->shape, -1), kept), w, past,
                  "the state must hold the positions that a filter reaches back to");

    struct value *all = build_concat(graph, (struct value *[]){past, x}, 2, 2);
    struct value *y = build_conv(graph, &op_conv, channels_last(graph, all),
                                 build_swap_axes(graph, w, 0, 2), import->in[2], NULL, &attrs);
    if (attribute_choice(import, "activation", activations))
        y = build_cast(graph, swish_of(graph, widen(graph, y), 1), x->dtype);
    import->out[0] = build_slice(graph, channels_first(graph, y), 2, &dim_zero, x->shape.at[2], 1);
    import->out[1] = build_slice(graph, all, 2, x->shape.at[2], kept, 1);
}

/* FP32 [B,T,heads,rest] */
static struct value *by_head(struct graph *graph, struct value *x, const struct dim *heads)
{
    return split_axis(graph, build_cast(graph, x, DT_F32), 2, heads, NULL);
}

static void import_linear_attention(struct import *import)
{
    static const char *const rules[] = {"gated_delta", "gated", "delta", "linear", NULL};
    struct graph *graph = import->graph;
    struct dim_table *dims = import->dims;
    struct value *const *in = import->in;
    struct value *past = in[3], *decay = in[4], *rate = in[5];
    int rule = attribute_choice(import, "update_rule", rules);
    attribute_ignore(import, "chunk_size"); /* a hint */
    if (!decay != (rule >= 2) || !rate != (rule % 2 == 1))
        graph_fail(graph, ST_INVALID, "a gated rule takes a decay, and a delta rule a beta");

    /* Either queries share a state, or states share a query and a key. */
    int64_t q_heads = attribute_int(import, "q_num_heads", 0);
    int64_t k_heads = attribute_int(import, "kv_num_heads", 0);
    int64_t v_heads = attribute_int(import, "v_num_heads", 0);
    v_heads = v_heads ? v_heads : k_heads;
    if (MIN(MIN(q_heads, k_heads), v_heads) < 1 || q_heads % k_heads || v_heads % k_heads) {
        graph_fail(graph, ST_INVALID, "each key head needs a whole number of the other heads");
        return;
    }

    const struct dim *keys = dim_constant(dims, k_heads), *states = dim_constant(dims, v_heads);
    const struct dim *sharers = dim_constant(dims, v_heads / k_heads);
    struct value *q = by_head(graph, in[0], dim_constant(dims, q_heads));
    double scale = attribute_float(import, "scale", 0);
    q = scale_by(graph, q, scale != 0 ? scale : default_scale(import, q));
    struct linear_heads heads = {
        .q = repeat_axis(graph, split_axis(graph, q, 2, keys, NULL), 2, sharers, REPEAT_EACH),
        .k = repeat_axis(graph, by_head(graph, in[1], keys), 2, sharers, REPEAT_EACH),
        .v = by_head(graph, in[2], states),
    };
    if (!graph_is_ok(graph))
        return;

    const struct dim *const *sizes = heads.k->shape.at;
    struct dims state_shape = {4, {sizes[0], states, sizes[3], heads.v->shape.at[3]}};
    heads.state = past ? build_cast(graph, past, DT_F32)
                       : build_expand(graph, graph_scalar(graph, DT_F32, 0), &state_shape);
    if (decay)
        heads.decay = build_expand(graph, build_unary(graph, FN_EXP, by_head(graph, decay, states)),
                                   &heads.k->shape);
    if (rate)
        heads.rate = build_expand(graph, build_cast(graph, rate, DT_F32),
                                  &(struct dims){3, {sizes[0], sizes[1], states}});

    struct value *y = build_linear_attention(graph, &heads);
    import->out[0] = build_cast(graph, join_axes(graph, y, 2, 5), in[0]->dtype);
    if (y->producer)
        import->out[1] = build_cast(graph, y->producer->out[1], (past ? past : in[0])->dtype);
}

const struct onnx_op onnx_stateful_ops[] = {
    {"CausalConvWithState", 2, 4, import_causal_conv, 0},
    {"LinearAttention", 3, 6, import_linear_attention, 0},
    {"TensorScatter", 2, 3, import_tensor_scatter, 0},
    {0},
};

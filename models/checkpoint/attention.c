/* attention.c: heads, their positions and attention, for architecture.h. */
#include <math.h>
#include <string.h>

#include "models/checkpoint/architecture.h"

struct value *as_heads(struct network *network, struct value *x, int64_t heads)
{
    struct dim_table *dims = network->graph->dims;
    const struct dim *count = dim_constant(dims, heads);
    const struct dim *size = dim_div_exact(dims, dims_from_end(&x->shape, -1), count);
    if (!size)
        return graph_fail(network->graph, ST_INVALID, "its %s do not split into %lld heads",
                          dims_text(&x->shape).text, (long long)heads);
    return build_reshape(network->graph, x,
                         &(struct dims){4, {&dim_one, network->length, count, size}});
}

static struct value *first_keys(struct network *network, struct value *x, int axis)
{
    if (!x || !network->key_count)
        return x;

    network->has_cut_keys = true;
    return build_slice(network->graph, x, axis, &dim_zero, network->key_count, 1);
}

struct value *merge_heads(struct network *network, struct value *heads)
{
    struct graph *graph = network->graph;
    struct value *x = build_swap_axes(graph, heads, 1, 2);
    const struct dim *width = dims_product(graph->dims, &x->shape, 2, x->shape.rank);
    return build_reshape(graph, x, &(struct dims){3, {&dim_one, network->length, width}});
}

struct value *attend(struct network *network, struct value *const qkv[3], struct value *bias,
                     struct attention_attrs attrs)
{
    struct graph *graph = network->graph;
    struct value *by_head[3];
    for (int i = 0; i < 3; i++)
        by_head[i] = build_swap_axes(graph, i > 0 ? first_keys(network, qkv[i], 1) : qkv[i], 1, 2);
    bias = first_keys(network, bias, bias ? bias->shape.rank - 1 : 0);

    if (attrs.scale == 0)
        attrs.scale = 1 / sqrt((double)dims_from_end(&qkv[0]->shape, -1)->low);
    return merge_heads(network,
                       build_attention(graph, by_head[0], by_head[1], by_head[2], bias, attrs));
}

struct rotation rotation_of_text(struct network *network, const struct rope *rope)
{
    struct graph *graph = network->graph;
    struct value *positions = build_range(graph, graph_scalar(graph, DT_F32, 0),
                                          graph_scalar(graph, DT_F32, 1), network->length);
    return rotation_create(graph, rope, positions, NULL);
}

bool layer_slides(const struct settings *config, int64_t layer, bool fallback)
{
    const json_t *types = setting_json(config, "layer_types");
    if (!types)
        return fallback;

    const char *type = json_string_value(json_array_get(types, (size_t)layer));
    if (type && strcmp(type, "sliding_attention") == 0)
        return true;
    if (!type || strcmp(type, "full_attention") != 0)
        setting_refuse(config, "layer_types");
    return false;
}

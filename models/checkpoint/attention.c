/* attention.c: heads, attention and rotary positions, for architecture.h. */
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

struct value *attend(struct network *network, struct value *const qkv[3], struct value *bias,
                     struct attention_attrs attrs)
{
    struct graph *graph = network->graph;
    struct value *by_head[3];
    for (int i = 0; i < 3; i++)
        by_head[i] = build_swap_axes(graph, qkv[i], 1, 2);

    attrs.scale = 1 / sqrt((double)dims_from_end(&qkv[0]->shape, -1)->low);
    struct value *out = build_attention(graph, by_head[0], by_head[1], by_head[2], bias, attrs);
    out = build_swap_axes(graph, out, 1, 2);

    const struct dim *width = dims_product(graph->dims, &out->shape, 2, out->shape.rank);
    return build_reshape(graph, out, &(struct dims){3, {&dim_one, network->length, width}});
}

bool layer_slides(const struct network *network, int64_t layer, bool fallback)
{
    const json_t *types = setting_json(network->config, "layer_types");
    if (!types)
        return fallback;

    const char *type = json_string_value(json_array_get(types, (size_t)layer));
    if (type && strcmp(type, "sliding_attention") == 0)
        return true;
    if (!type || strcmp(type, "full_attention") != 0)
        setting_refuse(network->config, "layer_types");
    return false;
}

/* Llama 3 slows the low frequencies, keeps the high ones, and blends those between. */
static float scale_as_llama3(const struct settings *rope, float frequency, float factor)
{
    double low = setting_real(rope, "low_freq_factor", 1);
    double high = setting_real(rope, "high_freq_factor", 4);
    double turns =
        setting_real(rope, "original_max_position_embeddings", 8192) * frequency / (2 * M_PI);

    double kept = fmax(0, fmin((turns - low) / (high - low), 1));
    return (float)((1 - kept) * frequency / factor + kept * frequency);
}

/* In f32 throughout, as in transformers: at position 8,000, one bit here moves an angle by 5e-4. */
static float rotary_frequency(const struct settings *rope, double theta, int64_t pair,
                              int64_t head_size)
{
    float frequency = 1 / (float)pow(theta, (float)(2 * pair) / (float)head_size);
    float factor = (float)setting_real(rope, "factor", 1);

    const char *key = setting_json(rope, "rope_type") ? "rope_type" : "type";
    const char *type = setting_string(rope, key, "default");
    if (strcmp(type, "linear") == 0)
        return frequency / factor;
    if (strcmp(type, "llama3") == 0)
        return scale_as_llama3(rope, frequency, factor);
    setting_require(rope, key, "default");
    return frequency;
}

struct rotation rotation_create(struct network *network, const struct settings *rope, double theta,
                                int64_t head_size)
{
    struct graph *graph = network->graph;
    if (setting_real(rope, "partial_rotary_factor", 1) != 1)
        setting_refuse(rope, "partial_rotary_factor");
    if (head_size % 2 != 0 || head_size > ATTENTION_MAX_HEAD_SIZE) {
        graph_fail(graph, ST_UNSUPPORTED, "its head size is %lld, and must be even and at most %d",
                   (long long)head_size, ATTENTION_MAX_HEAD_SIZE);
        return (struct rotation){&graph->dummy, &graph->dummy};
    }

    /* The first half of a head turns backwards, which gives its sines their minus sign. */
    int64_t pairs = head_size / 2;
    struct blob *blob = blob_create((size_t)head_size * sizeof(float));
    for (int64_t i = 0; blob && i < pairs; i++) {
        float *frequencies = blob->data;
        frequencies[pairs + i] = rotary_frequency(rope, theta, i, head_size);
        frequencies[i] = -frequencies[pairs + i];
    }
    struct value *frequencies = graph_constant(graph, DT_F32, &(struct shape){2, {2, pairs}}, blob);
    blob_release(&blob);

    graph->scope = "rotary positions";
    struct value *positions = build_range(graph, graph_scalar(graph, DT_F32, 0),
                                          graph_scalar(graph, DT_F32, 1), network->length);
    struct dims column = {4, {network->length, &dim_one, &dim_one, &dim_one}};
    struct value *angles =
        build_binary(graph, FN_MUL, build_reshape(graph, positions, &column), frequencies);
    return (struct rotation){build_unary(graph, FN_COS, angles),
                             build_unary(graph, FN_SIN, angles)};
}

struct value *rotate(struct network *network, struct value *heads, struct rotation rotation)
{
    struct graph *graph = network->graph;
    const struct dim *two = dim_constant(graph->dims, 2);
    struct dims shape = {5,
                         {&dim_one, network->length, dims_from_end(&heads->shape, -2), two,
                          dims_from_end(&rotation.sines->shape, -1)}};

    struct value *halves = build_reshape(graph, heads, &shape);
    struct value *swapped = build_slice(graph, halves, 3, &dim_one, two, -1);
    struct value *turned = sum_of(network, build_binary(graph, FN_MUL, halves, rotation.cosines),
                                  build_binary(graph, FN_MUL, swapped, rotation.sines));
    return build_reshape(graph, turned, &heads->shape);
}

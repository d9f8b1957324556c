/* rotary.c: rotary positions, and the ways to stretch them over longer texts, for architecture.h.
 *
 * Each pair of a head's elements turns with the position, at a frequency of its own. A scaling
 * divides some of the frequencies by its factor. */
#include <math.h>
#include <string.h>

#include "models/checkpoint/architecture.h"

static double clamp_to_unit(double x)
{
    return fmax(0, fmin(x, 1));
}

static double factor_of(const struct rope *rope)
{
    return setting_real(&rope->parameters, "factor", 1);
}

/* Each of these gives the share of a frequency that stays as it is, from 0 to 1. */

static double keep_all(const struct rope *rope, int64_t pair, float frequency)
{
    (void)rope, (void)pair, (void)frequency;
    return 1;
}

static double keep_none(const struct rope *rope, int64_t pair, float frequency)
{
    (void)rope, (void)pair, (void)frequency;
    return 0;
}

/* Llama 3 slows the low frequencies, keeps the high ones, and blends those between. */
static double keep_as_llama3(const struct rope *rope, int64_t pair, float frequency)
{
    (void)pair;
    double low = setting_real(&rope->parameters, "low_freq_factor", 1);
    double high = setting_real(&rope->parameters, "high_freq_factor", 4);
    double turns = rope->trained_positions * frequency / (2 * M_PI);
    return clamp_to_unit((turns - low) / (high - low));
}

/* The pair, as a fraction, that makes the given turns over the positions of the training. */
static double pair_with_turns(const struct rope *rope, const char *key, double usual_turns)
{
    double turns = setting_real(&rope->parameters, key, 0);
    double wavelength = rope->trained_positions / (turns != 0 ? turns : usual_turns);
    return (double)rope->head_size * log(wavelength / (2 * M_PI)) / (2 * log(rope->theta));
}

/* YaRN does so too, but blends evenly from pair to pair. */
static double keep_as_yarn(const struct rope *rope, int64_t pair, float frequency)
{
    (void)frequency;
    double first = pair_with_turns(rope, "beta_fast", 32);
    double last = pair_with_turns(rope, "beta_slow", 1);
    if (setting_bool(&rope->parameters, "truncate", true)) {
        first = floor(first);
        last = ceil(last);
    }

    first = fmax(first, 0);
    last = fmin(last, (double)rope->head_size - 1);
    return 1 - clamp_to_unit(((double)pair - first) / (last != first ? last - first : 0.001));
}

static double yarn_magnitude(const struct rope *rope, double weight)
{
    return 1 + 0.1 * weight * log(fmax(factor_of(rope), 1));
}

/* YaRN also lengthens queries and keys, which sharpens the attention. */
static double lengthen_as_yarn(const struct rope *rope)
{
    const struct settings *parameters = &rope->parameters;
    if (!setting_json(parameters, "factor"))
        setting_refuse(parameters, "factor");

    double above = setting_real(parameters, "mscale", 0);
    double below = setting_real(parameters, "mscale_all_dim", 0);
    double usual = above != 0 && below != 0
                       ? yarn_magnitude(rope, above) / yarn_magnitude(rope, below)
                       : yarn_magnitude(rope, 1);
    return setting_real(parameters, "attention_factor", usual);
}

static const struct scaling {
    const char *type;
    double (*keep)(const struct rope *rope, int64_t pair, float frequency);
    double (*lengthen)(const struct rope *rope); /* optional */
} scalings[] = {
    {"default", keep_all, NULL},
    {"linear", keep_none, NULL},
    {"llama3", keep_as_llama3, NULL},
    {"yarn", keep_as_yarn, lengthen_as_yarn},
    {0},
};

static double positions_of(const struct network *network)
{
    return setting_real(network->config, "max_position_embeddings",
                        (double)network->architecture->usual_positions);
}

static const struct scaling *find_scaling(const struct network *network, const struct rope *rope)
{
    const struct settings *parameters = &rope->parameters;
    const char *key = setting_json(parameters, "rope_type") ? "rope_type" : "type";
    const char *type = setting_string(parameters, key, "default");

    /* Dynamic scaling sets in only past the model's positions. */
    if (strcmp(type, "dynamic") == 0 && (double)network->length->high <= positions_of(network))
        type = "default";

    for (const struct scaling *scaling = scalings; scaling->type; scaling++)
        if (strcmp(scaling->type, type) == 0)
            return scaling;
    setting_refuse(parameters, key);
    return scalings;
}

struct rope rope_read(const struct network *network, struct settings parameters, double theta,
                      int64_t head_size)
{
    if (setting_real(&parameters, "partial_rotary_factor", 1) != 1)
        setting_refuse(&parameters, "partial_rotary_factor");

    return (struct rope){
        .parameters = parameters,
        .theta = setting_real(&parameters, "rope_theta", theta),
        .trained_positions =
            setting_real(&parameters, "original_max_position_embeddings", positions_of(network)),
        .head_size = head_size,
    };
}

/* In f32, as in transformers: at position 8,000, one bit here moves an angle by 5e-4. */
static float frequency_of(const struct rope *rope, const struct scaling *scaling, int64_t pair)
{
    float frequency = 1 / (float)pow(rope->theta, (float)(2 * pair) / (float)rope->head_size);
    double kept = scaling->keep(rope, pair, frequency);
    return kept == 1 ? frequency : (float)(frequency * (kept + (1 - kept) / factor_of(rope)));
}

/* [2,pairs]. The first half of a head turns backwards, which gives its sines their minus sign. */
static struct value *make_frequencies(struct graph *graph, const struct rope *rope,
                                      const struct scaling *scaling)
{
    int64_t pairs = rope->head_size / 2;
    struct blob *blob = blob_create((size_t)rope->head_size * sizeof(float));
    for (int64_t i = 0; blob && i < pairs; i++) {
        float *frequencies = blob->data;
        frequencies[pairs + i] = frequency_of(rope, scaling, i);
        frequencies[i] = -frequencies[pairs + i];
    }

    struct value *frequencies = graph_constant(graph, DT_F32, &(struct shape){2, {2, pairs}}, blob);
    blob_release(&blob);
    return frequencies;
}

struct rotation rotation_create(struct network *network, const struct rope *rope)
{
    struct graph *graph = network->graph;
    graph->scope = NULL;
    if (rope->head_size % 2 != 0 || rope->head_size > ATTENTION_MAX_HEAD_SIZE) {
        graph_fail(graph, ST_UNSUPPORTED, "its head size is %lld, and must be even and at most %d",
                   (long long)rope->head_size, ATTENTION_MAX_HEAD_SIZE);
        return (struct rotation){&graph->dummy, &graph->dummy};
    }

    const struct scaling *scaling = find_scaling(network, rope);
    struct value *frequencies = make_frequencies(graph, rope, scaling);
    double length = scaling->lengthen ? scaling->lengthen(rope) : 1;

    graph->scope = "rotary positions";
    struct value *positions = build_range(graph, graph_scalar(graph, DT_F32, 0),
                                          graph_scalar(graph, DT_F32, 1), network->length);
    struct dims column = {4, {network->length, &dim_one, &dim_one, &dim_one}};
    struct value *angles =
        build_binary(graph, FN_MUL, build_reshape(graph, positions, &column), frequencies);

    struct rotation unit = {build_unary(graph, FN_COS, angles), build_unary(graph, FN_SIN, angles)};
    if (length == 1)
        return unit;

    struct value *scale = graph_scalar(graph, DT_F32, length);
    return (struct rotation){build_binary(graph, FN_MUL, unit.cosines, scale),
                             build_binary(graph, FN_MUL, unit.sines, scale)};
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

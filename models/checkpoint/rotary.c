/* rotary.c: the ways to stretch rotary positions over longer texts, and the angles that result.
 *
 * A scaling divides some of the frequencies by its factor. */
#include "models/checkpoint/rotary.h"

#include <math.h>
#include <string.h>

#include "graph/ops/rope.h"
#include "models/checkpoint/architecture.h"

/* Settings */

static const char *type_key(const struct settings *parameters)
{
    return setting_json(parameters, "rope_type") ? "rope_type" : "type";
}

struct rope rope_read(struct settings parameters, double theta, double positions, int64_t size)
{
    return (struct rope){
        .parameters = parameters,
        .type = setting_string(&parameters, type_key(&parameters), "default"),
        .theta = setting_real(&parameters, "rope_theta", theta),
        .positions = positions,
        .trained_positions =
            setting_real(&parameters, "original_max_position_embeddings", positions),
        .size = size,
        .magnitude = 1,
    };
}

/* transformers 5 mixes an older rope_scaling into the objects for each kind of layer, and reads
 * neither that one's "type" nor YaRN's "truncate", as version 4 did. */
struct settings rope_parameters_by_layer(const struct settings *config, bool is_local)
{
    struct settings kinds = settings_child(config, "rope_parameters");
    struct settings older = settings_child(config, "rope_scaling");
    settings_refuse_others(&kinds,
                           (const char *const[]){"full_attention", "sliding_attention", NULL});
    if (setting_has_content(config, "rope_scaling") &&
        (kinds.json || !setting_json(&older, "rope_type")))
        setting_refuse(config, "rope_scaling");

    struct settings parameters =
        kinds.json ? settings_child(&kinds, is_local ? "sliding_attention" : "full_attention")
                   : older;
    if (!setting_bool(&parameters, "truncate", true))
        setting_refuse(&parameters, "truncate");
    return parameters;
}

static const float *read_divisors(const struct rope *rope, const char *key)
{
    const struct settings *parameters = &rope->parameters;
    const json_t *list = setting_json(parameters, key);
    size_t count = json_array_size(list);
    if (count != (size_t)rope->size / 2)
        graph_fail(parameters->graph, ST_INVALID, "%s: longrope's '%s' must list %lld numbers",
                   parameters->path, key, (long long)rope->size / 2);

    float *divisors = graph_alloc(parameters->graph, count, sizeof *divisors);
    for (size_t i = 0; divisors && i < count; i++)
        divisors[i] = (float)json_number_value(json_array_get(list, i));
    return divisors;
}

void rope_read_longrope(struct rope *rope)
{
    const struct settings *parameters = &rope->parameters;
    rope->divisors = read_divisors(rope, "short_factor");
    rope->long_divisors = read_divisors(rope, "long_factor");

    double factor = setting_real(parameters, "factor", rope->positions / rope->trained_positions);
    double usual = sqrt(1 + log(fmax(factor, 1)) / log(rope->trained_positions));
    rope->magnitude = setting_real(parameters, "attention_factor", usual);
}

/* Scalings */

static double clamp_to_unit(double x)
{
    return fmax(0, fmin(x, 1));
}

static double factor_of(const struct rope *rope)
{
    return setting_real(&rope->parameters, "factor",
                        rope->usual_factor != 0 ? rope->usual_factor : 1);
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
    return (double)rope->size * log(wavelength / (2 * M_PI)) / (2 * log(rope->theta));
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
    last = fmin(last, (double)rope->size - 1);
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
    {"longrope", keep_all, NULL},
    {"dynamic", keep_all, NULL},
    {0},
};

static const struct scaling *find_scaling(const struct rope *rope)
{
    for (const struct scaling *scaling = scalings; scaling->type; scaling++)
        if (strcmp(scaling->type, rope->type) == 0)
            return scaling;

    setting_refuse(&rope->parameters, type_key(&rope->parameters));
    return scalings;
}

/* Angles */

/* In f32, as in transformers: at position 8,000, one bit here moves an angle by 5e-4. */
static float frequency_of(const struct rope *rope, const struct scaling *scaling, int64_t pair,
                          float divisor)
{
    float power = (float)pow(rope->theta, (float)(2 * pair) / (float)rope->size);
    float frequency = 1 / (divisor * power);
    double kept = scaling->keep(rope, pair, frequency);
    return kept == 1 ? frequency : (float)(frequency * (kept + (1 - kept) / factor_of(rope)));
}

static struct value *make_frequencies(struct graph *graph, const struct rope *rope,
                                      const struct scaling *scaling, const float *divisors)
{
    int64_t pairs = rope->size / 2;
    struct blob *blob = blob_create((size_t)pairs * sizeof(float));
    for (int64_t i = 0; blob && i < pairs; i++) {
        float *frequencies = blob->data;
        frequencies[i] = frequency_of(rope, scaling, i, divisors ? divisors[i] : 1);
        if (!isfinite(frequencies[i]))
            graph_fail(graph, ST_INVALID, "%s: its rope settings give a frequency of %g",
                       rope->parameters.path, frequencies[i]);
    }

    struct value *frequencies = graph_constant(graph, DT_F32, &(struct shape){1, {pairs}}, blob);
    blob_release(&blob);
    return frequencies;
}

static struct value *apply_number(struct graph *graph, enum function function, struct value *x,
                                  double number)
{
    return build_binary(graph, function, x, graph_scalar(graph, DT_F32, number));
}

/* Dynamic scaling raises theta for a text that is longer than the model's positions. */
static struct value *dynamic_frequencies(struct graph *graph, const struct rope *rope,
                                         const struct dim *length)
{
    double factor = factor_of(rope), size = (double)rope->size;
    if (factor < 1 || rope->positions < 1 || rope->size == 2)
        setting_refuse(&rope->parameters, type_key(&rope->parameters));

    struct value *x = build_cast(graph, graph_size(graph, length), DT_F32);
    x = apply_number(graph, FN_DIV, apply_number(graph, FN_MUL, x, factor), rope->positions);
    x = apply_number(graph, FN_MAX, apply_number(graph, FN_SUB, x, factor - 1), 1);
    x = apply_number(graph, FN_MUL, apply_number(graph, FN_POW, x, size / (size - 2)), rope->theta);

    struct value *steps =
        build_range(graph, graph_scalar(graph, DT_F32, 0), graph_scalar(graph, DT_F32, 2),
                    dim_constant(graph->dims, rope->size / 2));
    x = build_binary(graph, FN_POW, x, apply_number(graph, FN_DIV, steps, size));
    return build_binary(graph, FN_DIV, graph_scalar(graph, DT_F32, 1), x);
}

struct rotation rotation_create(struct graph *graph, const struct rope *rope,
                                struct value *positions, struct value *is_long)
{
    graph->scope = NULL;
    if (rope->size % 2 != 0 || rope->size < 2 || rope->size > ATTENTION_MAX_HEAD_SIZE)
        graph_fail(graph, ST_UNSUPPORTED,
                   "it turns %lld elements of a head, which must be an even number from 2 to %d",
                   (long long)rope->size, ATTENTION_MAX_HEAD_SIZE);
    if (strcmp(rope->type, "longrope") == 0 && !is_long)
        setting_refuse(&rope->parameters, type_key(&rope->parameters));
    if (!graph_is_ok(graph))
        return (struct rotation){&graph->dummy, &graph->dummy, false};

    const struct dim *length = dims_from_end(&positions->shape, -1);
    const struct scaling *scaling = find_scaling(rope);
    double magnitude = rope->magnitude * (scaling->lengthen ? scaling->lengthen(rope) : 1);
    struct value *frequencies = make_frequencies(graph, rope, scaling, rope->divisors);
    if (rope->long_divisors)
        frequencies =
            build_where(graph, build_cast(graph, is_long, DT_BOOL),
                        make_frequencies(graph, rope, scaling, rope->long_divisors), frequencies);

    /* The keys in a generator's cache could not follow it. */
    bool stretches = strcmp(rope->type, "dynamic") == 0 && (double)length->high > rope->positions;
    if (stretches && is_long)
        setting_refuse(&rope->parameters, type_key(&rope->parameters));

    graph->scope = "rotary positions";
    if (stretches)
        frequencies = dynamic_frequencies(graph, rope, length);
    struct value *column = build_reshape(graph, build_cast(graph, positions, DT_F32),
                                         &(struct dims){3, {&dim_one, length, &dim_one}});
    struct value *angles = build_binary(graph, FN_MUL, column, frequencies);
    return (struct rotation){
        .cosines = scaled_by(graph, build_unary(graph, FN_COS, angles), magnitude),
        .sines = scaled_by(graph, build_unary(graph, FN_SIN, angles), magnitude),
        .is_interleaved = rope->is_interleaved,
    };
}

struct value *rotate(struct graph *graph, struct value *heads, struct rotation rotation)
{
    return build_rope(graph, heads, rotation.cosines, rotation.sines,
                      (struct rope_attrs){rotation.is_interleaved});
}

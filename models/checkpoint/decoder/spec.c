/* spec.c: what the readers of a decoder's description have in common. */
#include "models/checkpoint/decoder/spec.h"

#include <inttypes.h>
#include <math.h>

struct decoder_spec spec_create(const struct settings *settings, const struct tensor_names *names)
{
    return (struct decoder_spec){
        .settings = *settings,
        .names = names,
        .is_causal = true,
        .activation_key = "hidden_act",
        .usual_activation = "silu",
        .embedding_scale = 1,
        .residual_scale = 1,
        .logit_scale = 1,
    };
}

static void check_range(const struct settings *settings, const char *what, int64_t count,
                        int64_t most)
{
    if (count < 1 || count > most)
        graph_fail(settings->graph, ST_UNSUPPORTED,
                   "%s: its %s is %" PRId64 ", and must be 1 to %" PRId64, settings->path, what,
                   count, most);
}

void sizes_check(const struct settings *settings, const struct decoder_sizes *size)
{
    check_range(settings, "number of layers", size->layers, MAX_LAYERS);
    check_range(settings, "head size", size->head_size, ATTENTION_MAX_HEAD_SIZE);
}

void spec_add_layers(struct decoder_spec *spec)
{
    struct graph *graph = spec->settings.graph;
    struct decoder_sizes *size = &spec->size;
    if (size->key_heads == 0)
        size->key_heads = size->heads;
    if (size->head_size == 0)
        size->head_size = size->width / size->heads;

    sizes_check(&spec->settings, size);
    if (size->heads % size->key_heads != 0)
        graph_fail(graph, ST_INVALID,
                   "%s: its %" PRId64 " heads cannot share %" PRId64 " key heads evenly",
                   spec->settings.path, size->heads, size->key_heads);

    if (graph_is_ok(graph))
        spec->layers = graph_alloc(graph, (size_t)size->layers, sizeof *spec->layers);
    if (!spec->layers)
        size->layers = 0;
    spec_set_attention_scale(spec, 1 / sqrt((double)size->head_size));
}

void spec_add_experts(struct decoder_spec *spec, struct decoder_experts experts)
{
    check_range(&spec->settings, "number of experts", experts.count, MAX_EXPERTS);
    check_range(&spec->settings, "number of experts for a token", experts.used, experts.count);
    spec->experts = experts;
    for (int64_t i = 0; i < spec->size.layers; i++)
        spec->layers[i].has_experts = true;
}

void spec_set_window(struct decoder_spec *spec, int64_t window)
{
    for (int64_t i = 0; i < spec->size.layers; i++)
        spec->layers[i].window = window;
}

void spec_set_attention_scale(struct decoder_spec *spec, double scale)
{
    for (int64_t i = 0; i < spec->size.layers; i++)
        spec->layers[i].attention_scale = scale;
}

bool spec_layer_switch(const struct decoder_spec *spec, const char *key, int64_t layer,
                       bool fallback)
{
    const json_t *list = setting_json(&spec->settings, key);
    const json_t *entry = json_array_get(list, (size_t)layer);
    if (list && !json_is_integer(entry) && !json_is_boolean(entry))
        graph_fail(spec->settings.graph, ST_INVALID, "%s: '%s' must list 0 or 1 for each layer",
                   spec->settings.path, key);
    return list ? json_is_true(entry) || json_integer_value(entry) != 0 : fallback;
}

void spec_skip_rope(struct decoder_spec *spec, const char *key, int64_t period)
{
    for (int64_t i = 0; i < spec->size.layers; i++)
        if (!spec_layer_switch(spec, key, i, period == 0 || (i + 1) % period != 0))
            spec->layers[i].rope = ROPE_NONE;
}

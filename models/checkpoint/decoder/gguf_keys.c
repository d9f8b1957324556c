/* gguf_keys.c: reads a decoder's description from a GGUF file, by llama.cpp's conventions.
 *
 * Most keys mean the same for every architecture, so a family only adds what its name implies. A
 * key that we do not know could change the answer, and is refused. */
#include <math.h>
#include <string.h>

#include "base/macros.h"
#include "graph/ir/source.h"
#include "models/checkpoint/decoder/spec.h"

/* Of Gemma 3's sizes, only this one does not scale its attention by the head size. */
#define GEMMA3_27B_LAYERS 62

#define SOFTMAX_GATING 1

#define GGUF_NAMES                                                                        \
    .embedding = "token_embd", .positions = "position_embd", .final_norm = "output_norm", \
    .head = "output", .layers = "blk.", .attention_norm = "attn_norm", .q = "attn_q",     \
    .k = "attn_k", .v = "attn_v", .qkv = "attn_qkv", .q_norm = "attn_q_norm",             \
    .k_norm = "attn_k_norm", .attention_output = "attn_output", .mlp_norm = "ffn_norm",   \
    .up = "ffn_up", .down = "ffn_down"

static const struct tensor_names usual_names = {GGUF_NAMES, .gate = "ffn_gate"};
static const struct tensor_names phi3_names = {GGUF_NAMES, .gate_up = "ffn_up"};
static const struct tensor_names gemma3_names = {
    GGUF_NAMES,
    .gate = "ffn_gate",
    .attention_result_norm = "post_attention_norm",
    .mlp_result_norm = "post_ffw_norm",
};

/* What all families have */

static const char *const known_keys[] = {
    "vocab_size",
    "context_length",
    "embedding_length",
    "feed_forward_length",
    "block_count",
    "pooling_type",
    "embedding_scale",
    "residual_scale",
    "logit_scale",
    "final_logit_softcapping",
    "attn_logit_softcapping",
    "attention.head_count",
    "attention.head_count_kv",
    "attention.key_length",
    "attention.value_length",
    "attention.layer_norm_epsilon",
    "attention.layer_norm_rms_epsilon",
    "attention.causal",
    "attention.scale",
    "attention.sliding_window",
    "attention.sliding_window_pattern",
    "attention.rope_pattern",
    "rope.dimension_count",
    "rope.freq_base",
    "rope.freq_base_swa",
    "rope.scale_linear",
    "rope.scaling.type",
    "rope.scaling.factor",
    "rope.scaling.attn_factor",
    "rope.scaling.original_context_length",
    "rope.scaling.finetuned",
    "rope.scaling.yarn_attn_factor",
    "rope.scaling.yarn_beta_fast",
    "rope.scaling.yarn_beta_slow",
    "rope.scaling.yarn_truncate",
    "expert_count",
    "expert_used_count",
    "expert_feed_forward_length",
    "expert_gating_func",
    "expert_weights_norm",
    NULL,
};

/* Converters write these for parts that the model does not have. If it had them, their tensors
 * would be refused. llama.cpp ignores the last for these families. */
static void drop_idle_keys(const struct settings *keys)
{
    static const char *const prefixes[] = {"expert_shared_",        "ssm.", "vision.", "mm.",
                                           "use_parallel_residual", NULL};
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(keys->json, next, key, value)
    {
        if (tensor_name_starts_with_any(key, prefixes))
            json_object_del(keys->json, key);
    }
}

static void refuse_what_we_lack(const struct settings *keys)
{
    drop_idle_keys(keys);
    settings_refuse_others(keys, known_keys);
    setting_require_real(keys, "attn_logit_softcapping", 0);
    setting_require_real(keys, "expert_gating_func", SOFTMAX_GATING);
    if (setting_count(keys, "pooling_type", 0) != 0 ||
        !setting_bool(keys, "attention.causal", true))
        graph_fail(keys->graph, ST_UNSUPPORTED,
                   "%s: its pooling_type or attention.causal makes it an embedder or a reranker, "
                   "and a GGUF file only generates; serve the checkpoint that it was made from",
                   keys->path);
}

/* A size may be listed for each layer, and must then be the same for all. */
static int64_t layer_size(const struct settings *keys, const char *key, int64_t fallback)
{
    const json_t *list = setting_json(keys, key);
    if (!json_is_array(list))
        return fallback == REQUIRED ? setting_count(keys, key, REQUIRED)
                                    : setting_size(keys, key, fallback);

    int64_t size = json_integer_value(json_array_get(list, 0));
    bool is_uniform = size >= 1 && size <= INT32_MAX;
    for (size_t i = 1; i < json_array_size(list); i++)
        is_uniform &= json_integer_value(json_array_get(list, i)) == size;
    if (!is_uniform)
        setting_refuse(keys, key);
    return is_uniform ? size : 1;
}

static void read_sizes(struct decoder_spec *spec, const struct gguf *gguf)
{
    const struct settings *keys = &spec->settings;
    const struct gguf_tensor *embedding = gguf_find_tensor(gguf, "token_embd.weight");
    spec->size = (struct decoder_sizes){
        .vocabulary = setting_size(keys, "vocab_size", embedding ? embedding->row_count : 1),
        .width = setting_count(keys, "embedding_length", REQUIRED),
        .inner_width = layer_size(keys, "feed_forward_length", REQUIRED),
        .layers = setting_count(keys, "block_count", REQUIRED),
        .heads = layer_size(keys, "attention.head_count", REQUIRED),
        .key_heads = layer_size(keys, "attention.head_count_kv", 0),
        .head_size = setting_size(keys, "attention.key_length", 0),
        .positions = setting_count(keys, "context_length", REQUIRED),
    };
    spec_add_layers(spec);
    setting_require_real(keys, "attention.value_length", (double)spec->size.head_size);

    int64_t expert_count = setting_count(keys, "expert_count", 0);
    if (expert_count > 0)
        spec_add_experts(spec, (struct decoder_experts){
                                   .count = expert_count,
                                   .used = setting_count(keys, "expert_used_count", REQUIRED),
                                   .inner_width = setting_size(keys, "expert_feed_forward_length",
                                                               spec->size.inner_width),
                                   .renormalizes = setting_bool(keys, "expert_weights_norm", true),
                               });
}

/* A factor of 0 is one that is not set. */
static double read_factor(const struct settings *keys, const char *key, double usual)
{
    double factor = setting_real(keys, key, 0);
    return factor != 0 ? factor : usual;
}

static void read_scales(struct decoder_spec *spec)
{
    const struct settings *keys = &spec->settings;
    const char *epsilon_key =
        spec->is_gpt2 ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon";
    if (!setting_json(keys, epsilon_key))
        graph_fail(keys->graph, ST_INVALID, "%s has no '%s'", keys->path, epsilon_key);

    spec->epsilon = setting_real(keys, epsilon_key, 0);
    spec->embedding_scale = read_factor(keys, "embedding_scale", spec->embedding_scale);
    spec->residual_scale = read_factor(keys, "residual_scale", 1);
    spec->logit_scale = 1 / read_factor(keys, "logit_scale", 1);
    spec->logit_cap = setting_real(keys, "final_logit_softcapping", 0);
    if (read_factor(keys, "attention.scale", 0) != 0)
        spec_set_attention_scale(spec, setting_real(keys, "attention.scale", 0));
}

/* The pattern is a list, or a period whose last layer sees all positions. */
static void read_windows(struct decoder_spec *spec, int64_t usual_period)
{
    const struct settings *keys = &spec->settings;
    const char *key = "attention.sliding_window_pattern";
    bool is_listed = json_is_array(setting_json(keys, key));
    int64_t period = is_listed ? 0 : setting_count(keys, key, usual_period);
    int64_t window = setting_count(keys, "attention.sliding_window", 0);

    for (int64_t i = 0; i < spec->size.layers; i++)
        if (is_listed ? spec_layer_switch(spec, key, i, true)
                      : period == 0 || (i + 1) % period != 0)
            spec->layers[i].window = window;
}

/* Rotary positions */

/* Gathers the scaling's keys under transformers' names, in an object that `keys` then holds. */
static struct settings rename_scaling(const struct settings *keys)
{
    static const char *const names[][2] = {
        {"rope.scaling.type", "rope_type"},
        {"rope.scale_linear", "factor"},
        {"rope.scaling.factor", "factor"},
        {"rope.scaling.original_context_length", "original_max_position_embeddings"},
        {"rope.scaling.yarn_attn_factor", "attention_factor"},
        {"rope.scaling.yarn_beta_fast", "beta_fast"},
        {"rope.scaling.yarn_beta_slow", "beta_slow"},
        {"rope.scaling.yarn_truncate", "truncate"},
    };

    bool has_memory = json_object_set_new(keys->json, "rope", json_object()) == 0;
    struct settings scaling = settings_child(keys, "rope");
    for (size_t i = 0; i < COUNT_OF(names) && has_memory; i++) {
        json_t *value = setting_json(keys, names[i][0]);
        if (value && !(json_is_number(value) && json_number_value(value) == 0))
            has_memory = json_object_set(scaling.json, names[i][1], value) == 0;
    }

    if (!has_memory)
        graph_fail(keys->graph, ST_UNAVAILABLE, "out of memory");
    return scaling;
}

/* NULL if there is no such tensor. */
static const float *load_divisors(struct graph *graph, struct weights *weights, const char *name,
                                  int64_t pairs)
{
    struct stored_tensor tensor;
    if (!weights_has(weights, name) ||
        !weights_take(weights, graph, name, &(struct shape){1, {pairs}}, &tensor))
        return NULL;

    struct value *stored = weights_load(weights, graph, name);
    float *divisors = graph_alloc(graph, (size_t)pairs, sizeof *divisors);
    for (int64_t i = 0; i < pairs && graph_is_ok(graph); i++)
        divisors[i] = (float)element_load_double(value_tensor(stored).data, stored->dtype, i);
    return divisors;
}

static void read_rope(struct decoder_spec *spec, struct weights *weights, bool is_interleaved)
{
    const struct settings *keys = &spec->settings;
    struct graph *graph = keys->graph;
    int64_t size = setting_size(keys, "rope.dimension_count", spec->size.head_size);
    if (size > spec->size.head_size)
        setting_refuse(keys, "rope.dimension_count");

    struct rope *rope = &spec->ropes[ROPE_USUAL];
    *rope = rope_read(rename_scaling(keys), setting_real(keys, "rope.freq_base", 1e4),
                      (double)spec->size.positions, size);
    rope->type = setting_string(keys, "rope.scaling.type", "linear");
    if (strcmp(rope->type, "none") == 0)
        rope->type = "default";
    rope->magnitude = setting_real(keys, "rope.scaling.attn_factor", 1);
    rope->is_interleaved = is_interleaved;

    rope->long_divisors = load_divisors(graph, weights, "rope_factors_long.weight", size / 2);
    rope->divisors = load_divisors(
        graph, weights, rope->long_divisors ? "rope_factors_short.weight" : "rope_freqs.weight",
        size / 2);
    if (rope->long_divisors && !rope->divisors)
        graph_fail(graph, ST_INVALID, "the weights have no tensor 'rope_factors_short.weight'");
}

/* The families */

static void adapt_gemma3(struct decoder_spec *spec)
{
    const struct settings *keys = &spec->settings;
    const struct decoder_sizes *size = &spec->size;
    spec->usual_activation = "gelu_pytorch_tanh";
    spec->embedding_scale = sqrt((double)size->width);
    if (size->layers == GEMMA3_27B_LAYERS)
        spec_set_attention_scale(spec, 1 / sqrt((double)size->width / (double)size->heads));

    spec->ropes[ROPE_LOCAL] = rope_read((struct settings){keys->graph, keys->path, NULL},
                                        setting_real(keys, "rope.freq_base_swa", 1e4),
                                        (double)size->positions, spec->ropes[ROPE_USUAL].size);
    for (int64_t i = 0; i < size->layers; i++)
        if (spec->layers[i].window > 0)
            spec->layers[i].rope = ROPE_LOCAL;
}

/* Granite's converter uses this key to say that no layer turns. */
static void adapt_granite(struct decoder_spec *spec)
{
    if (!setting_bool(&spec->settings, "rope.scaling.finetuned", true))
        spec_skip_rope(spec, "attention.rope_pattern", 1);
}

static void adapt_gpt2(struct decoder_spec *spec)
{
    spec->is_gpt2 = true;
    spec->usual_activation = "gelu_new";
}

static const struct gguf_family {
    const char *name;
    const struct tensor_names *names;
    bool is_interleaved; /* the converter has permuted the rows of Q and K */
    bool norms_heads;
    int64_t window_period;   /* the last of so many layers has no window */
    int64_t unturned_period; /* the last of so many layers has no rotary positions */
    void (*adapt)(struct decoder_spec *spec);
} families[] = {
    {"llama", &usual_names, .is_interleaved = true},
    {"qwen2", &usual_names, .norms_heads = false},
    {"qwen3", &usual_names, .norms_heads = true},
    {"qwen3moe", &usual_names, .norms_heads = true},
    {"gemma3", &gemma3_names, .norms_heads = true, .window_period = 6, .adapt = adapt_gemma3},
    {"phi3", &phi3_names, .is_interleaved = false},
    {"smollm3", &usual_names, .is_interleaved = true, .unturned_period = 4},
    {"granite", &usual_names, .is_interleaved = true, .adapt = adapt_granite},
    {"gpt2", &usual_names, .unturned_period = 1, .adapt = adapt_gpt2},
};

static enum status find_family(const struct gguf *gguf, const struct gguf_family **out,
                               struct error *err)
{
    struct text name = text_of(""), type = text_of("model");
    TRY(gguf_string(gguf, "general.architecture", &name, err));
    TRY(gguf_string(gguf, "general.type", &type, err));
    if (!text_equals(type, "model"))
        return fail(err, ST_UNSUPPORTED, "its general.type is '%.60s', and not a whole model",
                    type.bytes);

    for (*out = families; *out < families + COUNT_OF(families); ++*out)
        if (text_equals(name, (*out)->name))
            return ST_OK;

    error_set(err, "its general.architecture is '%.60s', and tensord generates with", name.bytes);
    for (size_t i = 0; i < COUNT_OF(families); i++)
        error_append(err, " %s,", families[i].name);
    error_append(err, " and no other");
    return ST_UNSUPPORTED;
}

void spec_from_gguf(struct graph *graph, struct weights *weights, struct decoder_spec *spec)
{
    struct error cause;
    const struct gguf_family *family;
    enum status status = find_family(weights->gguf, &family, &cause);
    if (status != ST_OK) {
        graph_fail(graph, status, "%s: %s", gguf_path(weights->gguf), cause.text);
        return;
    }

    struct settings keys = gguf_settings(graph, weights->gguf, family->name);
    *spec = spec_create(&keys, family->names);
    spec->norms_heads = family->norms_heads;
    spec->is_tied = true;
    spec->has_qkv_bias = spec->has_output_bias = spec->has_mlp_bias = spec->has_head_bias = true;

    refuse_what_we_lack(&keys);
    read_sizes(spec, weights->gguf);
    read_windows(spec, family->window_period);
    read_rope(spec, weights, family->is_interleaved);
    if (family->adapt)
        family->adapt(spec);
    spec_skip_rope(spec, "attention.rope_pattern", family->unturned_period);
    read_scales(spec);
}

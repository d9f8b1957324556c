/* families.c: reads each family's config.json as transformers does.
 *
 * A reader starts from the defaults of the family's config class, since a file may leave any of
 * them out. A setting that transformers ignores for a family is ignored here too. */
#include <math.h>
#include <string.h>

#include "base/macros.h"
#include "models/checkpoint/architecture.h"
#include "models/checkpoint/buildable.h"
#include "models/checkpoint/decoder/spec.h"

#define COMMON_NAMES                                                                           \
    .embedding = "embed_tokens", .final_norm = "norm", .head = "lm_head", .layers = "layers.", \
    .attention_norm = "input_layernorm", .q_norm = "self_attn.q_norm",                         \
    .k_norm = "self_attn.k_norm", .attention_output = "self_attn.o_proj", .down = "mlp.down_proj"

#define SEPARATE_NAMES                                                         \
    .q = "self_attn.q_proj", .k = "self_attn.k_proj", .v = "self_attn.v_proj", \
    .gate = "mlp.gate_proj", .up = "mlp.up_proj"

static const struct tensor_names llama_names = {
    COMMON_NAMES,
    SEPARATE_NAMES,
    .mlp_norm = "post_attention_layernorm",
};

static const struct tensor_names gemma3_names = {
    COMMON_NAMES,
    SEPARATE_NAMES,
    .attention_result_norm = "post_attention_layernorm",
    .mlp_norm = "pre_feedforward_layernorm",
    .mlp_result_norm = "post_feedforward_layernorm",
};

static const struct tensor_names phi3_names = {
    COMMON_NAMES,
    .qkv = "self_attn.qkv_proj",
    .mlp_norm = "post_attention_layernorm",
    .gate_up = "mlp.gate_up_proj",
};

static const struct tensor_names gpt2_names = {
    .embedding = "wte",
    .positions = "wpe",
    .final_norm = "ln_f",
    .head = "lm_head",
    .layers = "h.",
    .attention_norm = "ln_1",
    .qkv = "attn.c_attn",
    .attention_output = "attn.c_proj",
    .mlp_norm = "ln_2",
    .up = "mlp.c_fc",
    .down = "mlp.c_proj",
    .is_transposed = true,
};

/* What most families have */

/* 0 for null, which differs from leaving the setting out. */
static int64_t count_or_none(const struct settings *config, const char *key, int64_t usual)
{
    return json_is_null(json_object_get(config->json, key)) ? 0 : setting_size(config, key, usual);
}

static void read_sizes(struct decoder_spec *spec, struct decoder_sizes usual)
{
    const struct settings *config = &spec->settings;
    spec->size = (struct decoder_sizes){
        .vocabulary = setting_size(config, "vocab_size", usual.vocabulary),
        .width = setting_size(config, "hidden_size", usual.width),
        .inner_width = setting_size(config, "intermediate_size", usual.inner_width),
        .layers = setting_size(config, "num_hidden_layers", usual.layers),
        .heads = setting_size(config, "num_attention_heads", usual.heads),
        .key_heads = count_or_none(config, "num_key_value_heads", usual.key_heads),
        .head_size = setting_size(config, "head_dim", usual.head_size),
        .positions = setting_size(config, "max_position_embeddings", usual.positions),
    };
    spec_add_layers(spec);
}

static void read_base(struct decoder_spec *spec, struct decoder_sizes usual, double usual_epsilon)
{
    const struct settings *config = &spec->settings;
    read_sizes(spec, usual);
    spec->epsilon = setting_real(config, "rms_norm_eps", usual_epsilon);
    spec->is_tied = setting_bool(config, "tie_word_embeddings", spec->is_tied);
}

static void read_attention_bias(struct decoder_spec *spec)
{
    spec->has_qkv_bias = setting_bool(&spec->settings, "attention_bias", false);
    spec->has_output_bias = spec->has_qkv_bias;
}

static void read_biases(struct decoder_spec *spec)
{
    read_attention_bias(spec);
    spec->has_mlp_bias = setting_bool(&spec->settings, "mlp_bias", false);
}

static struct rope open_rope(const struct decoder_spec *spec, double usual_theta)
{
    const struct settings *config = &spec->settings;
    const char *key =
        setting_has_content(config, "rope_scaling") ? "rope_scaling" : "rope_parameters";
    struct settings parameters = settings_child(config, key);
    if (setting_json(&parameters, "full_attention") ||
        setting_json(&parameters, "sliding_attention"))
        setting_refuse(config, key);

    struct rope rope = rope_read(parameters, setting_real(config, "rope_theta", usual_theta),
                                 (double)spec->size.positions, spec->size.head_size);
    rope.trained_positions =
        setting_real(config, "original_max_position_embeddings", rope.trained_positions);
    return rope;
}

static void read_rope(struct decoder_spec *spec, double usual_theta)
{
    struct rope *rope = &spec->ropes[ROPE_USUAL];
    *rope = open_rope(spec, usual_theta);
    setting_require_real(&rope->parameters, "partial_rotary_factor", 1);
    if (strcmp(rope->type, "longrope") == 0)
        rope_read_longrope(rope);
}

/* Qwen's is off unless it is asked for. */
static int64_t optional_window(const struct settings *config, int64_t usual)
{
    bool is_used = setting_bool(config, "use_sliding_window", false);
    return is_used ? count_or_none(config, "sliding_window", usual) : 0;
}

/* The families. Their sizes are in the order of struct decoder_sizes. */

static void read_llama(struct decoder_spec *spec)
{
    read_base(spec, (struct decoder_sizes){32000, 4096, 11008, 32, 32, 0, 0, 2048}, 1e-6);
    read_biases(spec);
    read_rope(spec, 1e4);
}

static void read_granite(struct decoder_spec *spec)
{
    const struct settings *config = &spec->settings;
    read_llama(spec);
    spec->embedding_scale = setting_real(config, "embedding_multiplier", 1);
    spec->residual_scale = setting_real(config, "residual_multiplier", 1);
    spec->logit_scale = 1 / setting_real(config, "logits_scaling", 1);
    spec_set_attention_scale(spec, setting_real(config, "attention_multiplier", 1));
}

static void read_mistral(struct decoder_spec *spec)
{
    read_base(spec, (struct decoder_sizes){32000, 4096, 14336, 32, 32, 8, 0, 131072}, 1e-6);
    read_rope(spec, 1e4);

    int64_t window = count_or_none(&spec->settings, "sliding_window", 4096);
    for (int64_t i = 0; i < spec->size.layers; i++)
        spec->layers[i].window = layer_slides(&spec->settings, i, true) ? window : 0;
}

/* transformers has two names for it, and prefers the one that the family's class does not use. */
static int64_t expert_count(const struct settings *config, int64_t usual)
{
    return setting_count(config, "num_experts", setting_count(config, "num_local_experts", usual));
}

static void read_mixtral(struct decoder_spec *spec)
{
    const struct settings *config = &spec->settings;
    read_base(spec, (struct decoder_sizes){32000, 4096, 14336, 32, 32, 8, 0, 131072}, 1e-5);
    read_rope(spec, 1e6);
    spec_set_window(spec, count_or_none(config, "sliding_window", 0));
    spec_add_experts(spec, (struct decoder_experts){
                               .count = expert_count(config, 8),
                               .used = setting_size(config, "num_experts_per_tok", 2),
                               .inner_width = spec->size.inner_width,
                               .renormalizes = true,
                           });
}

static void read_qwen(struct decoder_spec *spec, int64_t usual_head_size)
{
    const struct settings *config = &spec->settings;
    struct decoder_sizes usual = {151936, 4096, 22016, 32, 32, 0, usual_head_size, 32768};
    read_base(spec, usual, 1e-6);
    read_rope(spec, 1e4);

    int64_t window = optional_window(config, 4096);
    for (int64_t i = 0; window > 0 && i < spec->size.layers; i++)
        if (layer_slides(config, i, i >= setting_count(config, "max_window_layers", 28)))
            spec->layers[i].window = window;
}

static void read_qwen2(struct decoder_spec *spec)
{
    read_qwen(spec, 0);
    spec->has_qkv_bias = true;
}

static void read_qwen3(struct decoder_spec *spec)
{
    read_qwen(spec, 128);
    read_attention_bias(spec);
    spec->norms_heads = true;
}

static bool is_listed(const json_t *list, int64_t number)
{
    size_t i;
    json_t *entry;
    json_array_foreach(list, i, entry)
    {
        if (json_is_integer(entry) && json_integer_value(entry) == number)
            return true;
    }
    return false;
}

static void read_qwen3_moe(struct decoder_spec *spec)
{
    const struct settings *config = &spec->settings;
    read_base(spec, (struct decoder_sizes){151936, 2048, 6144, 24, 32, 4, 0, 32768}, 1e-6);
    read_attention_bias(spec);
    read_rope(spec, 1e4);
    spec->norms_heads = true;
    spec_set_window(spec, optional_window(config, 4096));
    spec_add_experts(spec, (struct decoder_experts){
                               .count = expert_count(config, 128),
                               .used = setting_size(config, "num_experts_per_tok", 8),
                               .inner_width = setting_size(config, "moe_intermediate_size", 768),
                               .renormalizes = setting_bool(config, "norm_topk_prob", false),
                           });

    int64_t period = setting_size(config, "decoder_sparse_step", 1);
    for (int64_t i = 0; i < spec->size.layers; i++)
        spec->layers[i].has_experts =
            (i + 1) % period == 0 && !is_listed(setting_json(config, "mlp_only_layers"), i);
}

/* An older rope_scaling stretches only the layers that see all positions. */
static void read_gemma3_ropes(struct decoder_spec *spec)
{
    const struct settings *config = &spec->settings;
    const double thetas[] = {[ROPE_USUAL] = setting_real(config, "rope_theta", 1e6),
                             [ROPE_LOCAL] = setting_real(config, "rope_local_base_freq", 1e4)};

    for (int kind = ROPE_USUAL; kind <= ROPE_LOCAL; kind++) {
        struct settings parameters = rope_parameters_by_layer(config, kind == ROPE_LOCAL);
        if (kind == ROPE_LOCAL && !setting_json(config, "rope_parameters"))
            parameters.json = NULL;

        setting_require_real(&parameters, "partial_rotary_factor", 1);
        if (setting_is(&parameters, "rope_type", "longrope"))
            setting_refuse(&parameters, "rope_type");
        spec->ropes[kind] =
            rope_read(parameters, thetas[kind], (double)spec->size.positions, spec->size.head_size);
    }
}

static void read_gemma3_text(struct decoder_spec *spec)
{
    const struct settings *config = &spec->settings;
    spec->names = &gemma3_names;
    spec->is_tied = true;
    read_base(spec, (struct decoder_sizes){262208, 2304, 9216, 26, 8, 4, 256, 131072}, 1e-6);
    read_attention_bias(spec);
    read_gemma3_ropes(spec);
    spec->is_causal = !setting_bool(config, "use_bidirectional_attention", false);

    spec->norms_heads = true;
    spec->norm_offset = 1;
    spec->activation_key = "hidden_activation";
    spec->usual_activation = "gelu_pytorch_tanh";
    spec->embedding_scale = sqrt((double)spec->size.width);
    spec->logit_cap = setting_real(config, "final_logit_softcapping", 0);
    spec_set_attention_scale(spec, 1 / sqrt(setting_real(config, "query_pre_attn_scalar", 256)));

    /* Both ways, the window is shared between the two sides. */
    int64_t window = count_or_none(config, "sliding_window", 4096);
    if (!spec->is_causal && (window /= 2) == 0)
        setting_refuse(config, "sliding_window");

    int64_t period = setting_size(config, "sliding_window_pattern", 6);
    for (int64_t i = 0; i < spec->size.layers; i++) {
        if (layer_slides(config, i, (i + 1) % period != 0)) {
            spec->layers[i].window = window;
            spec->layers[i].rope = ROPE_LOCAL;
        }
    }
}

/* The class that also takes images does not cap its logits. */
static void read_gemma3(struct decoder_spec *spec)
{
    spec->settings = settings_child(&spec->settings, "text_config");
    setting_require(&spec->settings, "model_type", "gemma3_text");
    read_gemma3_text(spec);
    spec->logit_cap = 0;
}

static void read_phi3(struct decoder_spec *spec)
{
    const struct settings *config = &spec->settings;
    spec->names = &phi3_names;
    read_base(spec, (struct decoder_sizes){32064, 3072, 8192, 32, 32, 0, 0, 4096}, 1e-5);
    spec_set_window(spec, count_or_none(config, "sliding_window", 0));

    struct rope *rope = &spec->ropes[ROPE_USUAL];
    *rope = open_rope(spec, 1e4);
    rope->trained_positions = setting_real(config, "original_max_position_embeddings", 4096);
    double share = setting_real(&rope->parameters, "partial_rotary_factor",
                                setting_real(config, "partial_rotary_factor", 1));
    rope->size = share > 0 && share <= 1 ? (int64_t)((double)rope->size * share) : 0;

    /* The first releases had other names for it. */
    if (strcmp(rope->type, "su") == 0 || strcmp(rope->type, "yarn") == 0)
        rope->type = "longrope";
    if (strcmp(rope->type, "longrope") == 0)
        rope_read_longrope(rope);
}

static void read_smollm3(struct decoder_spec *spec)
{
    const struct settings *config = &spec->settings;
    spec->is_tied = true;
    read_base(spec, (struct decoder_sizes){128256, 2048, 11008, 36, 16, 4, 0, 32768}, 1e-6);
    read_biases(spec);
    read_rope(spec, 2e6);
    spec_skip_rope(spec, "no_rope_layers", setting_size(config, "no_rope_layer_interval", 4));

    bool may_slide = optional_window(config, 0) > 0;
    for (int64_t i = 0; i < spec->size.layers; i++)
        if (layer_slides(config, i, may_slide && spec->layers[i].rope == ROPE_NONE))
            spec->layers[i].window = count_or_none(config, "sliding_window", 0);
}

static void read_gpt2(struct decoder_spec *spec)
{
    const struct settings *config = &spec->settings;
    read_sizes(spec, (struct decoder_sizes){
                         .vocabulary = 50257,
                         .width = setting_size(config, "n_embd", 768),
                         .layers = setting_size(config, "n_layer", 12),
                         .heads = setting_size(config, "n_head", 12),
                         .positions = setting_size(config, "n_positions", 1024),
                     });
    spec->size.inner_width = setting_size(config, "n_inner", 4 * spec->size.width);
    setting_forbid(config, "add_cross_attention");

    spec->names = &gpt2_names;
    spec->is_gpt2 = spec->has_qkv_bias = spec->has_output_bias = spec->has_mlp_bias = true;
    spec->is_tied = setting_bool(config, "tie_word_embeddings", true);
    spec->epsilon = setting_real(config, "layer_norm_epsilon", 1e-5);
    spec->activation_key = "activation_function";
    spec->usual_activation = "gelu_new";

    if (!setting_bool(config, "scale_attn_weights", true))
        spec_set_attention_scale(spec, 1);
    for (int64_t i = 0; i < spec->size.layers; i++) {
        spec->layers[i].rope = ROPE_NONE;
        if (setting_bool(config, "scale_attn_by_inverse_layer_idx", false))
            spec->layers[i].attention_scale /= (double)(i + 1);
    }
}

void spec_from_config(const struct settings *config, struct decoder_spec *spec)
{
#define FAMILY(model_type) {#model_type, read_##model_type},
    static const struct {
        const char *model_type;
        void (*read)(struct decoder_spec *spec);
    } families[] = {DECODER_TYPE_LIST(FAMILY)};

    *spec = spec_create(config, &llama_names);
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (setting_is(config, "model_type", families[i].model_type))
            families[i].read(spec);
    spec->is_causal &= setting_bool(&spec->settings, "is_causal", true);
}

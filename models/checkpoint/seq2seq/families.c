/* families.c: reads the config of each encoder-decoder. The fallbacks are transformers' own. */
#include <math.h>
#include <string.h>

#include "base/macros.h"
#include "models/checkpoint/buildable.h"
#include "models/checkpoint/seq2seq/spec.h"

/* T5 */

/* Its positions are relative, so nothing in its files bounds them. This is eight times what it was
 * trained on. */
#define T5_POSITIONS 4096

/* A layer numbers its blocks, and a decoder's has one more before the last. */
#define T5_ATTENTION(block, name)                                                               \
    {                                                                                           \
        block ".layer_norm", block name ".q", block name ".k", block name ".v", block name ".o" \
    }
#define T5_NAMES(name, mlp, is_gated)                                                        \
    {                                                                                        \
        .stack = (name), .layers = "block.", .final_norm = "final_layer_norm",               \
        .distances = "block.0.layer.0.SelfAttention.relative_attention_bias",                \
        .self = T5_ATTENTION("layer.0", ".SelfAttention"),                                   \
        .cross = T5_ATTENTION("layer.1", ".EncDecAttention"), .mlp_norm = mlp ".layer_norm", \
        .gate = (is_gated) ? mlp ".DenseReluDense.wi_0" : NULL,                              \
        .up = (is_gated) ? mlp ".DenseReluDense.wi_1" : mlp ".DenseReluDense.wi",            \
        .down = mlp ".DenseReluDense.wo",                                                    \
    }

static const struct t5_mlp {
    const char *name, *activation;
    bool is_gated;
} t5_mlps[] = {
    {"relu", "relu", false},      {"gelu", "gelu", false},      {"gated-gelu", "gelu_new", true},
    {"gated-relu", "relu", true}, {"gated-silu", "silu", true},
};

static const struct t5_mlp *find_t5_mlp(const struct settings *config, const char *usual)
{
    const char *name = setting_string(config, "feed_forward_proj", usual);
    for (size_t i = 0; i < COUNT_OF(t5_mlps); i++)
        if (strcmp(t5_mlps[i].name, name) == 0)
            return &t5_mlps[i];

    setting_refuse(config, "feed_forward_proj");
    return t5_mlps;
}

static void read_any_t5(const struct settings *config, struct decoder_sizes size,
                        const char *usual_mlp, struct seq2seq_spec *spec)
{
    size.vocabulary = setting_size(config, "vocab_size", size.vocabulary);
    size.width = setting_size(config, "d_model", 512);
    size.inner_width = setting_size(config, "d_ff", size.inner_width);
    size.layers = setting_size(config, "num_layers", size.layers);
    size.heads = size.key_heads = setting_size(config, "num_heads", size.heads);
    size.head_size = setting_size(config, "d_kv", 64);
    size.positions = T5_POSITIONS;

    const struct t5_mlp *mlp = find_t5_mlp(config, usual_mlp);
    bool is_gated = setting_bool(config, "is_gated_act", mlp->is_gated);
    *spec = (struct seq2seq_spec){
        .encoder = {T5_NAMES("encoder.", "layer.1", is_gated), size},
        .decoder = {T5_NAMES("decoder.", "layer.2", is_gated), size},
        .head = "lm_head",
        .is_tied = setting_bool(config, "tie_word_embeddings", true),
        .buckets = {setting_size(config, "relative_attention_num_buckets", 32),
                    setting_size(config, "relative_attention_max_distance", 128)},
        .norms_first = true,
        .is_t5 = true,
        .epsilon = setting_real(config, "layer_norm_epsilon", 1e-6),
        .activation_key = "dense_act_fn",
        .usual_activation = mlp->activation,
        .embedding_scale = 1,
        .output_scale = 1,
        .usual_end_id = 1,
    };
    spec->decoder.size.layers = setting_size(config, "num_decoder_layers", size.layers);

    if (spec->buckets.count < 4)
        setting_refuse(config, "relative_attention_num_buckets");
    if (spec->buckets.farthest <= spec->buckets.count / 2)
        setting_refuse(config, "relative_attention_max_distance");
}

/* The first T5s tie their head, and scale what goes into it. Newer files say the two apart. */
static void read_t5(const struct settings *config, struct seq2seq_spec *spec)
{
    struct decoder_sizes usual = {
        .vocabulary = 32128, .inner_width = 2048, .layers = 6, .heads = 8};
    read_any_t5(config, usual, "relu", spec);
    if (setting_bool(config, "scale_decoder_outputs", spec->is_tied))
        spec->output_scale = 1 / sqrt((double)spec->decoder.size.width);
}

static void read_mt5(const struct settings *config, struct seq2seq_spec *spec)
{
    struct decoder_sizes usual = {
        .vocabulary = 250112, .inner_width = 1024, .layers = 8, .heads = 6};
    read_any_t5(config, usual, "gated-gelu", spec);
}

/* BART and Whisper */

#define FAIRSEQ_ATTENTION(name)                                                              \
    {                                                                                        \
        name "_layer_norm", name ".q_proj", name ".k_proj", name ".v_proj", name ".out_proj" \
    }

static const struct stack_names fairseq_names = {
    .positions = "embed_positions",
    .layers = "layers.",
    .self = FAIRSEQ_ATTENTION("self_attn"),
    .cross = FAIRSEQ_ATTENTION("encoder_attn"),
    .mlp_norm = "final_layer_norm",
    .up = "fc1",
    .down = "fc2",
};

/* `size` has the fallbacks. */
static struct stack_spec read_fairseq_stack(const struct settings *config, const char *name,
                                            struct stack_names names, struct decoder_sizes size)
{
    struct graph *graph = config->graph;
    names.stack = graph_text(graph, "%s.", name);
    size.vocabulary = setting_size(config, "vocab_size", size.vocabulary);
    size.width = setting_size(config, "d_model", size.width);
    size.inner_width =
        setting_size(config, graph_text(graph, "%s_ffn_dim", name), size.inner_width);
    size.layers = setting_size(config, graph_text(graph, "%s_layers", name), size.layers);
    size.heads = setting_size(config, graph_text(graph, "%s_attention_heads", name), size.heads);
    size.key_heads = size.heads;
    size.head_size = size.width / size.heads;
    return (struct stack_spec){names, size};
}

static void read_fairseq(const struct settings *config, struct stack_names names,
                         struct decoder_sizes usual, struct seq2seq_spec *spec)
{
    *spec = (struct seq2seq_spec){
        .encoder = read_fairseq_stack(config, "encoder", names, usual),
        .decoder = read_fairseq_stack(config, "decoder", names, usual),
        .is_tied = setting_bool(config, "tie_word_embeddings", true),
        .epsilon = 1e-5,
        .activation_key = "activation_function",
        .usual_activation = "gelu",
        .embedding_scale = 1,
        .output_scale = 1,
    };
}

static void read_bart(const struct settings *config, struct seq2seq_spec *spec)
{
    struct stack_names names = fairseq_names;
    names.embedding_norm = "layernorm_embedding";
    struct decoder_sizes usual = {50265, 1024, 4096, 12, .heads = 16};
    usual.positions = setting_size(config, "max_position_embeddings", 1024);

    read_fairseq(config, names, usual, spec);
    spec->head = "lm_head";
    spec->reserved_positions = 2;
    spec->usual_start_id = spec->usual_end_id = 2;
    if (setting_bool(config, "scale_embedding", false))
        spec->embedding_scale = sqrt((double)spec->encoder.size.width);
}

/* transformers reads its scale_embedding, and applies none. */
static void read_whisper(const struct settings *config, struct seq2seq_spec *spec)
{
    struct stack_names names = fairseq_names;
    names.final_norm = "layer_norm";

    read_fairseq(config, names, (struct decoder_sizes){51865, 384, 1536, 4, .heads = 6}, spec);
    spec->encoder.size.positions = setting_size(config, "max_source_positions", 1500);
    spec->decoder.size.positions = setting_size(config, "max_target_positions", 448);
    spec->head = "proj_out";
    spec->bins = setting_size(config, "num_mel_bins", 80);
    spec->norms_first = true;
    spec->usual_end_id = 50256;
}

/* All of them */

void seq2seq_spec_from_config(const struct settings *config, struct seq2seq_spec *spec)
{
    *spec = (struct seq2seq_spec){0};
#define READ(model_type)                               \
    if (setting_is(config, "model_type", #model_type)) \
        read_##model_type(config, spec);
    SEQ2SEQ_TYPE_LIST(READ)

    sizes_check(config, &spec->encoder.size);
    sizes_check(config, &spec->decoder.size);
}

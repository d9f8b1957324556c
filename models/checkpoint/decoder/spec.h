/* spec.h: the description of a decoder-only transformer, from which layers.c builds any of them.
 *
 * families.c fills it in from a checkpoint's config.json, and gguf_keys.c from a GGUF file's keys.
 * It points into the graph's memory and into the settings. Failures go to the graph. */
#pragma once

#include "models/checkpoint/rotary.h"
#include "models/checkpoint/weights.h"

/* Far more than any model has. They bound what lying settings can make a loader allocate. */
#define MAX_LAYERS 1024
#define MAX_EXPERTS 4096

/* Each is followed by ".weight" or ".bias". One that a format does not have is NULL. */
struct tensor_names {
    const char *embedding, *positions, *final_norm;
    const char *head;   /* it lies outside what the others start with */
    const char *layers; /* what a layer's tensors start with, before its number */

    const char *attention_norm, *q, *k, *v, *q_norm, *k_norm, *attention_output;
    const char *qkv; /* all three in one tensor, which counts if the weights have it */
    const char *mlp_norm, *gate, *up, *down;
    const char *gate_up; /* both in one tensor, which counts if the weights have no gate */
    const char *attention_result_norm, *mlp_result_norm; /* before each sum, if there are any */

    bool is_transposed; /* the layers' matrices are stored [inputs,outputs] */
};

struct decoder_sizes {
    int64_t vocabulary, width, inner_width, layers;
    int64_t heads, key_heads, head_size;
    int64_t positions;
};

enum rope_kind {
    ROPE_USUAL,
    ROPE_LOCAL, /* Gemma's, for its layers with a window */
    ROPE_NONE,
};

struct decoder_layer {
    int64_t window; /* how many positions a token sees, its own among them; 0 for all */
    double attention_scale;
    enum rope_kind rope;
    bool has_experts;
};

struct decoder_experts {
    int64_t count, used, inner_width;
    bool renormalizes; /* the chosen experts' shares add up to 1 */
};

struct decoder_spec {
    struct settings settings; /* those of the text model, if there are others */
    const struct tensor_names *names;
    struct decoder_sizes size;
    struct decoder_layer *layers;
    struct rope ropes[ROPE_NONE];
    struct decoder_experts experts;

    /* GPT-2 has LayerNorm, a table of positions and no gate. The rest have RMS norms. */
    bool is_gpt2;
    bool norms_heads; /* of Q and K, before they turn */
    double epsilon;
    double norm_offset; /* what a norm adds to its stored weights */

    bool is_causal;
    bool is_tied; /* the embedding serves as the head, unless the weights have another */

    /* Whether a bias counts. One that the weights lack is zero. */
    bool has_qkv_bias, has_output_bias, has_mlp_bias, has_head_bias;

    const char *activation_key, *usual_activation; /* as layer_activation() takes them */
    double embedding_scale, residual_scale, logit_scale;
    double logit_cap; /* if not 0: tanh keeps the logits within it */
};

/* Refuses more layers or larger heads than we compute. */
void sizes_check(const struct settings *settings, const struct decoder_sizes *size);

/* A Llama with no sizes yet. */
struct decoder_spec spec_create(const struct settings *settings, const struct tensor_names *names);

/* Checks the sizes, and makes layers that see all positions, turn them and have no experts. A
 * head size or a number of key heads that is 0 follows from the rest. After a failure there are no
 * layers. */
void spec_add_layers(struct decoder_spec *spec);

/* Gives each layer these experts. */
void spec_add_experts(struct decoder_spec *spec, struct decoder_experts experts);

void spec_set_window(struct decoder_spec *spec, int64_t window);
void spec_set_attention_scale(struct decoder_spec *spec, double scale);

/* Leaves unturned each layer for which the list under `key` has 0 or false. Without that list, it
 * is the last of every `period` layers, or none if that is 0. */
void spec_skip_rope(struct decoder_spec *spec, const char *key, int64_t period);

/* What a list of switches with an entry for each layer says, or `fallback` if there is no list. */
bool spec_layer_switch(const struct decoder_spec *spec, const char *key, int64_t layer,
                       bool fallback);

/* families.c. The config's model_type is one of DECODER_TYPE_LIST. */
void spec_from_config(const struct settings *config, struct decoder_spec *spec);

/* gguf_settings.c. The keys that start with PREFIX and a dot, without that. End with
 * settings_close(). */
struct settings gguf_settings(struct graph *graph, const struct gguf *gguf, const char *prefix);

/* gguf_keys.c. The caller closes the spec's settings, even after a failure. */
void spec_from_gguf(struct graph *graph, struct weights *weights, struct decoder_spec *spec);

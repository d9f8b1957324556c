/* spec.h: the description of an encoder-decoder, from which layers.c builds any of them.
 *
 * Failures go to the config's graph. */
#pragma once

#include "models/checkpoint/decoder/spec.h"
#include "models/checkpoint/distances.h"

/* Each is followed by ".weight" or ".bias". One that a family does not have is NULL. */
struct attention_names {
    const char *norm, *q, *k, *v, *output;
};

struct stack_names {
    const char *stack; /* what all the others start with, after the base */
    const char *positions, *distances, *embedding_norm, *final_norm;

    const char *layers; /* what the rest start with, before a layer's number */
    struct attention_names self, cross;
    const char *mlp_norm, *gate, *up, *down;
};

/* The encoder, or the decoder. */
struct stack_spec {
    struct stack_names names;
    struct decoder_sizes size;
};

struct seq2seq_spec {
    struct stack_spec encoder, decoder;
    const char *head; /* it lies outside the base */
    bool is_tied;     /* the embedding serves as the head, unless the weights have another */

    /* If not 0: the source is features, with so many for each frame, and not tokens. */
    int64_t bins;

    int64_t reserved_positions; /* the rows at the start of their table, which no token takes */
    struct distance_buckets buckets;

    bool norms_first; /* a norm comes before each block, and not after its sum */
    bool is_t5;       /* it has RMS norms and no biases, and does not scale its scores */
    double epsilon;
    const char *activation_key, *usual_activation; /* as layer_activation() takes them */
    double embedding_scale, output_scale;

    int32_t usual_start_id, usual_end_id; /* if no file names them */
};

/* Features have so many frames for each position of the encoder. */
#define FRAMES_PER_POSITION 2

/* families.c. The config's model_type is one of SEQ2SEQ_TYPE_LIST. */
void seq2seq_spec_from_config(const struct settings *config, struct seq2seq_spec *spec);

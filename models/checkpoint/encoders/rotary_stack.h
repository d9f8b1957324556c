/* rotary_stack.h: BERT with rotary positions and gated layers, which NomicBERT and GTE both are.
 *
 * Their checkpoints name the tensors as their first code did, or as transformers does now. */
#pragma once

#include "models/checkpoint/architecture.h"

struct rotary_names {
    const char *embedding_norm;
    const char *qkv; /* all three in one tensor; if NULL, they have transformers' names */
    const char *attention_output, *attention_norm;
    const char *up, *gate; /* without `gate`, it is the second half of `up` */
    const char *down, *output_norm;
};

struct rotary_stack {
    const struct rotary_names *first_names; /* of layers that start as the architecture says */
    int64_t layers, heads, token_types;
    double epsilon;
    const char *usual_activation;
    bool has_biases; /* in attention, and after the gate */
    struct rope rope;
};

struct value *run_rotary_stack(struct network *network, const struct rotary_stack *stack);

/* From rope_scaling or rope_parameters. `theta` counts if neither they nor the config have one. */
struct rope read_config_rope(const struct settings *config, double theta, double positions,
                             int64_t head_size);

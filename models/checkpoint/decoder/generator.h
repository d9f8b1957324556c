/* generator.h: a generator while it is loaded, from a checkpoint's folder or from a GGUF file.
 *
 * A loader opens the weights, and fills in the description and the parts that deal with text. The
 * rest is the same for both. */
#pragma once

#include "models/checkpoint/decoder/matrices.h"
#include "models/checkpoint/decoder/spec.h"
#include "models/generation/decoder.h"

struct generator_draft {
    struct graph *graph; /* takes the failures; NULL once it is compiled */
    struct weights weights;
    struct matrix_store *matrices; /* the caller's */
    struct decoder_spec spec;
    struct decoder_parts parts;
};

/* End with generator_draft_fini() whatever happens. */
MUST_CHECK enum status generator_draft_init(struct generator_draft *draft,
                                            struct matrix_store *matrices, struct error *err);
void generator_draft_fini(struct generator_draft *draft);

/* Builds the graph, reads the matrices and makes the model. */
MUST_CHECK enum status generator_draft_finish(struct generator_draft *draft, const char *name,
                                              const struct model_config *config, struct model **out,
                                              struct error *err);

/* defaults.c: these set the end tokens and the sampling, once the draft has its description and
 * its detokenizer. `config` is all of config.json. */

void defaults_from_folder(struct generator_draft *draft, const char *folder,
                          const struct settings *config);
void defaults_from_gguf(struct generator_draft *draft);

/* The id under tokenizer.ggml.ROLE_token_id, or -1. */
int32_t gguf_token_id(const struct generator_draft *draft, const char *role);

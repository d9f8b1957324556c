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

/* Parts of the graph that an encoder-decoder has too. The inputs are those before the cache. */

void generator_add_inputs(struct graph *graph, const struct dim *length, struct value **inputs);
struct value *generator_add_cache(struct graph *graph, const struct decoder_sizes *size,
                                  enum dtype dtype);
bool generator_narrows_cache(enum precision precision); /* to FP16 */

/* defaults.c: these set the end tokens and the sampling, once the draft has its description and
 * its detokenizer. `config` is all of config.json. */

void defaults_from_folder(struct generator_draft *draft, const char *folder,
                          const struct settings *config);
void defaults_from_gguf(struct generator_draft *draft);

/* Their parts, for one file. An end token outside the vocabulary is passed over. */

void defaults_add_end_token(struct graph *graph, int64_t id, int64_t vocabulary,
                            struct decoder_parts *parts);
void defaults_add_end_tokens(const struct settings *file, int64_t vocabulary,
                             struct decoder_parts *parts);
struct sampling defaults_read_sampling(const struct settings *file);

/* Refuses each setting that chooses other tokens than sampling does, but for those that the caller
 * has applied. That list ends with NULL. */
void defaults_refuse_lacked(const struct settings *file, const char *const *applied);

/* The id under tokenizer.ggml.ROLE_token_id, or -1. */
int32_t gguf_token_id(const struct generator_draft *draft, const char *role);

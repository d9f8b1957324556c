/* passes.h: runs an encoder-decoder from the stages of another model, as Whisper's do. Private to
 * models/.
 *
 * That model gives the encoder a source, and then has the decoder make passes over it, each from a
 * prompt to an end token. The encoder runs once for a source. Passes go in rounds like any other
 * sequence of the generator, and share its cache and its batches.
 *
 *     a host stage:     passes_create, passes_set_source, passes_begin
 *     the graph stage:  passes_advance, and if that leaves no tasks, passes_outcome and one of
 *                         - passes_begin, for another pass over the same source
 *                         - passes_set_source and passes_begin, for the next source
 *                         - passes_set_source(NULL), which ends the stage
 *
 * Only the binding's `tasks`, `task_count`, `round` and `gate` are used. The memory does not grow
 * with the number of passes or sources.
 *
 * Threads: whichever drives the binding. */
#pragma once

#include "models/binding.h"

/* Of a generator whose source is features. Its `generator` has the tokenizer, the detokenizer, and
 * in `context_tokens` the most that a prompt and its output can have together. */
struct pass_sizes {
    size_t frames, bins; /* a source is FP32 [frames,bins] */
    size_t vocabulary;   /* how many logits a position has */
};

struct pass_sizes pass_sizes(const struct model *generator);

struct pass {
    const int32_t *prompt; /* at least one id, all within the vocabulary; it is copied */
    size_t prompt_length;
    size_t max_tokens; /* at least 1; the context may end the pass sooner */

    double temperature; /* 0 takes the likeliest token */
    uint64_t seed;

    /* Optional. It gets the model's finite logits for the token after the first `length`, once for
     * each length from `first_length` on, and must be quick. From the prompt's length on, the next
     * token is chosen from what it leaves there. -INFINITY forbids a token, and one must be left.
     */
    void (*adjust)(void *context, float *logits, const int32_t *tokens, size_t length);
    void *context;
    size_t first_length; /* 1 to prompt_length; 0 means prompt_length */
};

struct pass_outcome {
    const int32_t *tokens; /* those after the prompt, without an end token */
    size_t token_count;
    bool has_ended; /* by one of the files' eos_token_id, and not by its length */

    /* The sum over those tokens and any end token, by the adjusted logits at a temperature of 1. */
    double logprob;
};

struct passes;

/* It lies in the binding's arena. On success, end with passes_fini(), from `release_state`. */
MUST_CHECK enum status passes_create(struct model *generator, struct binding *binding,
                                     struct passes **out, struct error *err);
void passes_fini(struct passes *passes); /* accepts NULL */

/* Frees the pages of the source before. The features may be read until the next call, since a
 * sequence that has to give its pages up encodes them again. */
void passes_set_source(struct passes *passes, const float *features);

/* Leaves the tasks of the pass's first round in the binding. It is quick. */
MUST_CHECK enum status passes_begin(struct passes *passes, const struct pass *pass,
                                    struct error *err);

/* After each round. Leaves the tasks of the next, or none once the pass is over. */
MUST_CHECK enum status passes_advance(struct passes *passes, struct error *err);

/* Of a pass that is over. It lasts until the next passes_begin(). */
struct pass_outcome passes_outcome(const struct passes *passes);

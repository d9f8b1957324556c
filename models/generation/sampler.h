/* sampler.h: chooses the next token from a row of logits. Private to this folder.
 *
 * The choice depends only on the logits, the settings, the tokens so far, and a random number that
 * the seed, the choice's number and the position fix. So it is the same however often, and in
 * whatever company, a position is computed. */
#pragma once

#include "base/arena.h"
#include "models/generation/output.h"

struct isa;

/* One request's. One thread uses it at a time. */
struct sampler {
    const struct isa *isa;
    size_t vocabulary;
    struct sampling settings; /* with none unset */
    const struct logit_bias *biases;
    size_t bias_count;
    uint64_t seed;

    /* Working memory. */
    float *scores;
    uint64_t *seen;
};

/* Refuses a setting that is out of range. `usual` stands in for those that are unset. */
MUST_CHECK enum status sampler_init(struct sampler *sampler, const struct isa *isa,
                                    size_t vocabulary, const struct generation_request *request,
                                    struct sampling usual, struct arena *arena, struct error *err);

/* Whether it always takes the likeliest token. */
bool sampler_is_greedy(const struct sampler *sampler);

/* The sequence that is to be continued. */
struct token_history {
    const int32_t *tokens;
    size_t length, prompt_length;
    uint32_t choice; /* sequences with one seed and one such number draw alike */
};

/* The rest needs logits that are finite. */
bool logits_are_finite(const float *logits, size_t count);

/* `mask` is NULL, or has a bit for each token that may be chosen. */
int32_t sampler_choose(struct sampler *sampler, const float *logits, const uint64_t *mask,
                       struct token_history history);

/* The raw log-probability of a token. Fills `top` with the `top_count` likeliest, of which there
 * must be that many. */
float sampler_score(struct sampler *sampler, const float *logits, int32_t id,
                    struct token_logprob *top, size_t top_count);

/* For a beam search. It turns the logits into log-probabilities, applies the biases, the penalties
 * and the mask to those, and fills `top` likewise. A token that is masked scores -INFINITY. */
void sampler_rank(struct sampler *sampler, float *logits, const uint64_t *mask,
                  struct token_history history, struct token_logprob *top, size_t top_count);

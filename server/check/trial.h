/* trial.h: the two requests by which `tensord check` tries a generator, and what they give. */
#pragma once

#include "graph/compiler/program.h"
#include "models/generation/model.h"

/* It points into itself, so it must not move. */
struct trial_request {
    struct request request;
    struct generation_request generation;
    struct completion_prompt prompt;
};

struct trial_result {
    struct id_list ids;     /* of any echoed prompt and of what was generated */
    struct tensor logprobs; /* of those, but for the first of a prompt */
};

/* Asks for a few greedy tokens after the text. */
void trial_continue(struct trial_request *trial, const struct generator_info *generator,
                    const char *text);

/* Asks only how likely the tokens of that result are. */
void trial_score(struct trial_request *trial, const struct generator_info *generator,
                 const char *text, struct id_list ids);

MUST_CHECK enum status trial_read(const struct generation *generation, struct arena *arena,
                                  struct trial_result *out, struct error *err);

bool has_quantized_weights(const struct program *program);

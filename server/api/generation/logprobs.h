/* logprobs.h: log-probabilities, in the two forms that OpenAI's APIs have. */
#pragma once

#include "server/api/generation/call.h"

/* How many of a choice's tokens the list form has: all but one that has ended the reply. */
size_t logprobs_listed_count(const struct generation_call *call,
                             const struct generated_choice *choice);

/* For chat and responses: an array with an object for each of those tokens, from `first` on. */
void logprobs_write_list(const struct generation_call *call, struct json_writer *json,
                         const char *key, const struct generated_choice *choice, size_t first);

/* For completions: an object of four arrays, for all the tokens that `progress` has not passed. */
void logprobs_write_columns(const struct generation_call *call, struct json_writer *json,
                            const char *key, const struct generated_choice *choice,
                            struct choice_progress *progress);

/* output.h: what a generator has written so far, for an API to word.
 *
 * It only grows: the last segment of a choice may get longer, and more segments and tokens may
 * follow. So a stream remembers how much it has sent, and its pieces join to the whole reply.
 * Arrays and texts may move between two pieces. */
#pragma once

#include "base/text.h"
#include "models/generation/request.h"

enum segment_kind {
    SEGMENT_CONTENT,
    SEGMENT_REASONING,
    SEGMENT_TOOL_CALL, /* appears once it is whole */
};

struct reply_segment {
    enum segment_kind kind;
    struct text text; /* valid UTF-8, and not empty; for a call, its arguments as a JSON object */
    const char *tool_name, *call_id;
};

struct token_logprob {
    int32_t id;
    float logprob; /* the raw model's; NAN for the first token of an echoed prompt */
};

struct scored_token {
    struct token_logprob token;
    const struct token_logprob *top; /* the likeliest, best first */
    size_t top_count;
};

enum finish_reason {
    FINISH_NOT_YET,
    FINISH_END_TOKEN,
    FINISH_STOP_STRING,
    FINISH_LENGTH,
    FINISH_TOOL_CALLS,
};

struct generated_choice {
    struct text echo; /* the prompt, if it is echoed */
    const struct reply_segment *segments;
    size_t segment_count;

    /* Only if log-probabilities are wanted: those of an echoed prompt, and then all that were
     * sampled, an end token too. */
    const struct scored_token *tokens;
    size_t token_count;

    enum finish_reason finish;
    struct text stop_string; /* the one that ended it */
};

struct generation {
    /* The choices of the first prompt, then those of the second, and so on. */
    const struct generated_choice *choices;
    size_t choice_count;

    size_t prompt_tokens; /* each prompt counts once */
    size_t cached_tokens; /* among them */
    size_t output_tokens;
    size_t reasoning_tokens; /* among them */

    bool exceeds_context; /* that is why the request was refused */
};

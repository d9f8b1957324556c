/* request.h: what a client asks of a generator, whichever API it came by. */
#pragma once

#include <math.h>

#include "models/request.h"
#include "text/template/chat.h"

#define MAX_CHOICES 128 /* in one request, over all its prompts */
#define MAX_TOP_LOGPROBS 20
#define MAX_STOP_STRINGS 64
#define MAX_STOP_BYTES 1024

/* They apply in this order. In a request, NAN asks for the model's own value. */
struct sampling {
    double repetition_penalty;                  /* 1 is none; it counts the prompt too */
    double presence_penalty, frequency_penalty; /* 0 is none; they count only the output */
    double temperature;                         /* 0 takes the likeliest token */
    double top_k;                               /* a whole number; 0 and -1 keep all */
    double top_p;                               /* 1 keeps all */
    double min_p;                               /* 0 keeps all */
};

#define SAMPLING_UNSET ((struct sampling){NAN, NAN, NAN, NAN, NAN, NAN, NAN})
#define SAMPLING_PLAIN ((struct sampling){.repetition_penalty = 1, .temperature = 1, .top_p = 1})

struct logit_bias {
    int64_t id;
    double bias;
};

/* A text, or else ids. */
struct completion_prompt {
    struct text text; /* `bytes` is NULL for ids */
    struct id_list ids;
};

enum tool_choice {
    TOOL_CHOICE_AUTO,
    TOOL_CHOICE_NONE,
    TOOL_CHOICE_REQUIRED,
};

/* The model checks all values against their ranges, and names a wrong one by OpenAI's word. */
struct generation_request {
    /* A conversation, or else prompts that get no template. */
    const struct conversation *conversation;
    const struct completion_prompt *prompts;
    size_t prompt_count;

    size_t choice_count; /* for each prompt */
    size_t max_tokens;   /* of each choice; SIZE_MAX leaves it to the context */
    const struct text *stop_strings;
    size_t stop_count;
    bool ignores_end_tokens;

    struct sampling sampling;
    const struct logit_bias *biases;
    size_t bias_count;
    uint64_t seed;
    bool has_seed;

    /* Constraints on the reply. */
    const struct json_tree *schema; /* of its content, or NULL */
    enum tool_choice tool_choice;
    const char *tool_name; /* optional: the tool that is required */
    bool allows_one_call;

    bool wants_logprobs;
    size_t top_logprobs;
    bool echoes; /* the prompt comes back too, with log-probabilities if they are wanted */

    struct text cache_salt; /* only requests with the same one share cached prompts */
    bool streams;           /* a piece is emitted whenever a choice has grown */
    bool only_counts;       /* nothing is generated, and a prompt may be of any length */
};

/* Asks for nothing special, and has no prompt yet. */
#define GENERATION_DEFAULTS       \
    ((struct generation_request){ \
        .choice_count = 1, .max_tokens = SIZE_MAX, .sampling = SAMPLING_UNSET})

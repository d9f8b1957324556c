/* request.h: what a client asks of a generator, whichever API it came by. */
#pragma once

#include <math.h>

#include "models/request.h"
#include "text/template/chat.h"

#define MAX_CHOICES 128 /* in one request, over all its prompts */
#define MAX_BEAMS 16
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

/* When a beam search ends, once as many replies have ended as it has beams. These are
 * transformers' early_stopping of false, true and "never". */
enum early_stopping {
    STOPS_WHEN_BEHIND, /* no beam would beat one of those if it ended now */
    STOPS_AT_ONCE,
    STOPS_WHEN_HOPELESS, /* no beam could, at any length */
};

/* How an encoder-decoder looks for its reply, beside sampling. */
struct search {
    size_t beam_count;     /* a request that samples has 1 */
    double length_penalty; /* a reply scores its log-probability, over its length to this power */
    enum early_stopping early_stopping;

    size_t min_tokens;           /* before an end token */
    size_t no_repeat_ngram_size; /* no run of so many tokens comes twice; 0 is off */
    int32_t first_id, last_id;   /* forced at the start, and as the last there is room for; or -1 */
};

#define SEARCH_PLAIN \
    ((struct search){.beam_count = 1, .length_penalty = 1, .first_id = -1, .last_id = -1})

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

    /* Only for an encoder-decoder, whose prompts go to its encoder. */
    const struct search *search; /* NULL asks for the model's own */
    size_t beam_count;           /* if not 0, it overrides the search's */
    bool truncates;              /* a prompt that is too long is cut, and not refused */
    struct id_list reply_start;  /* what the decoder is given, and scores as it would an echo */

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

/* model.h: what the APIs know about a model that generates text.
 *
 * It is bound like any other, to a request that has a `generation`, or else by Triton's tensors,
 * which ports.h lists. The binding's `generation` is the reply so far. */
#pragma once

#include "base/histogram.h"
#include "models/generation/output.h"
#include "models/model.h"
#include "text/tokenizer/detokenizer.h"

/* How an encoder-decoder's files say to do one task. */
struct task_preset {
    const char *name; /* such as "summarization" or "translation_en_to_de" */
    enum model_task task;
    struct text prefix; /* goes before each text */
    size_t max_tokens;
    struct search search;
    struct sampling sampling;
    bool samples; /* else the temperature is not used */
};

struct generator_info {
    const struct tokenizer *tokenizer;
    const struct detokenizer *detokenizer;
    int64_t context_tokens; /* the most of a prompt and its output together */
    bool has_chat_template;

    /* Of an encoder-decoder; else all 0. Its `context_tokens` are for its decoder alone. */
    int64_t source_tokens;             /* the most of a prompt */
    const struct task_preset *presets; /* the first is for no task in particular */
    size_t preset_count;
};

/* Totals since the load, but for the cache's sizes. */
struct generator_stats {
    uint64_t prompt_tokens, cached_tokens, output_tokens;
    uint64_t drafted_tokens, accepted_tokens;
    uint64_t preemptions;

    /* By duration_bounds_ns. */
    struct histogram first_token_ns, between_tokens_ns;

    uint64_t running_sequences, waiting_sequences; /* with pages, and without */
    uint64_t cache_used_bytes;                     /* by running sequences */
    uint64_t cache_idle_bytes;                     /* kept for later prompts */
    uint64_t cache_limit_bytes, cache_limit_pages;
};

/* Of a model that has a `generator`. */
struct generator_stats generator_stats(struct model *model);

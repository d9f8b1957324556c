/* generator.h: the stages of a model that generates text, and what they hand each other. Private to
 * this folder.
 *
 *     generation_read_request -> generation_tokenize -> generation_begin -> the graph, in rounds
 *
 * Each choice of a request is a sequence. A round computes tokens that are not in the cache yet: a
 * part of a prompt at first, and then the last token and any draft. After it, generation_advance()
 * samples, and plans the next. The scheduler joins the rounds of all requests into batches.
 *
 *   prompts.c   checks the request, and makes its prompts
 *   sequence.c  takes one sequence through one round
 *   rounds.c    does that for all of a request's */
#pragma once

#include <pthread.h>

#include "models/generation/cache.h"
#include "models/generation/draft.h"
#include "models/generation/model.h"
#include "models/generation/reply/parser.h"
#include "models/generation/sampler.h"
#include "models/stages/stage.h"

struct generator_model {
    struct model model;
    struct generator_info info;
    struct decoder_parts parts;
    size_t vocabulary;
    const char *context_option; /* that has made the context shorter than the model's, or NULL */
    struct kv_cache *cache;
    struct reply_syntax *syntax;

    pthread_mutex_t lock;
    struct generator_stats stats; /* but for what the cache knows */
};

struct token_sequence {
    struct generated_choice *choice;
    uint32_t number; /* among the choices of its prompt */
    struct reply_parser *parser;
    struct drafter drafter;
    uint64_t last_token_ns;

    int32_t *tokens;
    size_t length, prompt_length, capacity;
    size_t most_length; /* at which it ends */

    struct page_table table;
    size_t computed; /* so many tokens are in its pages; while it has none, a guess */
    bool has_begun, is_long;

    /* The round that is being computed: it ends before `end`, and has logits from `first_row` on.
     */
    size_t end, first_row;
    float *logits;
};

/* The binding's state. */
struct generation_state {
    struct generator_model *model;
    struct binding *binding;
    struct generation_request request;
    struct port_reply *port_reply; /* if it came as Triton's tensors */
    uint64_t started_ns;

    /* Until the prompts are tokenized. */
    struct chat_prompt chat;
    size_t next_prompt;
    struct arena scratch;
    struct encoder *encoder;

    struct page_digest scope;
    struct sampler sampler;
    struct reply_rules *rules;
    struct generation output;
    struct token_sequence *sequences; /* one for each choice */
    struct arena round;               /* the tasks and their tensors */

    /* Kept from round to round, so that a running reply does not compete for them each time. */
    struct arena logits_arena;
    float *logits;
    size_t logits_rows;
};

/* prompts.c */

MUST_CHECK enum status generation_read_request(struct binding *binding, struct error *err);
MUST_CHECK enum status generation_tokenize(struct binding *binding, struct error *err);

/* sequence.c */

/* Makes room for so many tokens. */
MUST_CHECK enum status sequence_reserve(struct token_sequence *sequence, size_t length,
                                        struct arena *arena, struct error *err);

/* For one that has its prompt: guesses how much of that is cached. */
MUST_CHECK enum status sequence_begin(struct generation_state *state,
                                      struct token_sequence *sequence, struct error *err);

/* The most that a round may hold. All but the drafts are at least 1. */
struct round_limits {
    size_t tokens, rows, drafts;
};

/* Gets its pages, and sets the bounds of its round, which is empty if it has to wait. */
MUST_CHECK enum status sequence_plan(struct generation_state *state,
                                     struct token_sequence *sequence, struct round_limits limits,
                                     struct error *err);

/* Takes the logits of its round. */
MUST_CHECK enum status sequence_advance(struct generation_state *state,
                                        struct token_sequence *sequence, struct error *err);

/* rounds.c */

MUST_CHECK enum status generation_begin(struct binding *binding, struct error *err);
MUST_CHECK enum status generation_advance(struct binding *binding, struct error *err);
MUST_CHECK enum status generation_end(struct binding *binding, struct error *err);

/* generator.h: the stages of a model that generates text, and what they hand each other. Private to
 * this folder.
 *
 *     generation_read_request -> generation_tokenize -> generation_begin -> the graph, in rounds
 *
 * Each choice of a request is a sequence. A round computes tokens that are not in the cache yet: a
 * part of a prompt at first, and then the last token and any draft. After it, generation_advance()
 * samples, and plans the next. The scheduler joins the rounds of all requests into batches.
 *
 * An encoder-decoder's prompt is the source of a sequence, which itself begins with a start token.
 * The source takes the first pages of the sequence's table, and a round of the encoder fills them.
 *
 *   prompts.c   checks the request, and makes its prompts
 *   search.c    tells which tokens an encoder-decoder's settings allow
 *   sequence.c  takes one sequence through one round
 *   beams.c     has it follow several replies, and keep the best
 *   rounds.c    does that for all of a request's
 *   tasks.c     makes a round's tensors
 *   passes.c    runs one sequence for another model, in place of the stages above */
#pragma once

#include <pthread.h>

#include "models/generation/cache.h"
#include "models/generation/draft.h"
#include "models/generation/model.h"
#include "models/generation/passes.h"
#include "models/generation/reply/parser.h"
#include "models/generation/sampler.h"
#include "models/stages/stage.h"

struct generator_model {
    struct model model;
    struct generator_info info;
    struct decoder_parts parts;
    size_t vocabulary;
    const char *prompt_option; /* that allows a prompt fewer tokens than the model does, or NULL */
    struct kv_cache *cache;
    struct reply_syntax *syntax;

    pthread_mutex_t lock;
    struct generator_stats stats; /* but for what the cache knows */
};

/* What an encoder reads. All is 0 for a model that has none. */
struct sequence_source {
    struct tensor input;
    size_t length, page_count; /* of its keys */
    size_t stored_pages;       /* while the sequence has no pages, a guess */
    bool is_being_encoded;     /* in this round */
};

/* One reply that a round computes: a sequence's own, or one of its beams. */
struct lane {
    int32_t *tokens; /* NULL if it is not in use */
    int32_t *pages;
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

    struct sequence_source source;
    struct beam_search *beams; /* if it has them, its `tokens` hold only the prompt */
    size_t lane_count;

    /* After the source's pages, it has one for each lane, for each PAGE_TOKENS of its length. */
    struct page_table table;
    size_t computed; /* so many tokens are in its pages; while it has none, a guess */
    bool has_begun, is_long;

    /* The round that is being computed: it ends before `end`, and has logits from `first_row` on,
     * for one lane after the other. */
    size_t end, first_row;
    float *logits;
};

/* The binding's state. */
struct generation_state {
    struct generator_model *model;
    struct binding *binding;
    struct arena *arena; /* for what lasts as long as the sequences */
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
    struct search search;
    uint64_t *allowed; /* the mask that it gives */
    struct reply_rules *rules;
    struct generation output;
    struct token_sequence *sequences; /* one for each choice */
    struct arena round;               /* the tasks and their tensors */

    const struct pass *pass; /* if another model runs it */
    size_t adjusted_length;  /* the pass has had the logits up to this length */

    /* Kept from round to round, so that a running reply does not compete for them each time. */
    struct arena logits_arena;
    float *logits;
    size_t logits_rows;
};

/* prompts.c */

MUST_CHECK enum status generation_read_request(struct binding *binding, struct error *err);
MUST_CHECK enum status generation_tokenize(struct binding *binding, struct error *err);

/* search.c */

/* Sets the state's search, or refuses what the model cannot do. It needs the sampler. */
MUST_CHECK enum status search_init(struct generation_state *state, struct error *err);

/* The token that has to come next, or -1. */
int32_t search_forced_token(const struct generation_state *state,
                            const struct token_sequence *sequence);

/* The tokens that may follow these, which are as many as the sequence's length. It is a mask as the
 * sampler takes it, and lasts until the next call. */
const uint64_t *search_mask(struct generation_state *state, const struct token_sequence *sequence,
                            const int32_t *tokens);

/* sequence.c */

/* Makes room for so many tokens. */
MUST_CHECK enum status sequence_reserve(struct token_sequence *sequence, size_t length,
                                        struct arena *arena, struct error *err);

static inline bool sequence_needs_encoding(const struct token_sequence *sequence)
{
    return sequence->source.stored_pages < sequence->source.page_count;
}

/* For one that has its prompt: guesses how much of that is cached. */
MUST_CHECK enum status sequence_begin(struct generation_state *state,
                                      struct token_sequence *sequence, struct error *err);

/* The most that a round may hold. The tokens and the rows are enough for one in each lane. */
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

/* Its source's pages have been filled. */
void sequence_note_encoded(struct generation_state *state, struct token_sequence *sequence);

MUST_CHECK enum status check_logits(const struct generation_state *state, const float *logits,
                                    size_t position, struct error *err);
bool is_end_token(const struct decoder_parts *parts, int32_t id);

/* Gives the reply a token that is at this position. `heeds_end` lets an end token end it. */
MUST_CHECK enum status sequence_write(struct generation_state *state,
                                      struct token_sequence *sequence, int32_t id, size_t position,
                                      bool heeds_end, struct error *err);

/* beams.c */

/* For a sequence that has its prompt and its `most_length`, and several lanes. */
MUST_CHECK enum status beams_create(struct generation_state *state, struct token_sequence *sequence,
                                    struct error *err);

/* For the round that the sequence has planned. */
struct lane beams_lane(const struct token_sequence *sequence, size_t number);

/* Takes that round's logits. Once the search is over, it writes the reply. */
MUST_CHECK enum status beams_advance(struct generation_state *state,
                                     struct token_sequence *sequence, struct error *err);

/* tasks.c. Each leaves its tasks in the binding. */

/* For the sequences that have planned a round, with so many rows of logits in all. */
MUST_CHECK enum status tasks_decode(struct generation_state *state, size_t rows, struct error *err);

/* For the sequences whose source is being encoded. */
MUST_CHECK enum status tasks_encode(struct generation_state *state, struct error *err);

/* One of no tokens. */
MUST_CHECK enum status tasks_idle(struct generation_state *state, struct error *err);

void tasks_drop_logits(struct generation_state *state);

/* rounds.c */

/* Frees all that the state holds outside its arena, but for what tokenizing takes. */
void rounds_fini(struct generation_state *state);

/* What the stages below do, for a state that need not be the binding's. */
MUST_CHECK enum status rounds_take_ticket(struct generation_state *state, struct error *err);
MUST_CHECK enum status rounds_advance(struct generation_state *state, struct error *err);

MUST_CHECK enum status generation_begin(struct binding *binding, struct error *err);
MUST_CHECK enum status generation_advance(struct binding *binding, struct error *err);
MUST_CHECK enum status generation_end(struct binding *binding, struct error *err);

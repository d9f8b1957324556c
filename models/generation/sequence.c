/* sequence.c: one sequence's part of a round: which tokens it computes, and what it makes of their
 * logits. The logits at a position tell of the token after it. */
#include "base/clock.h"
#include "base/macros.h"
#include "models/generation/generator.h"

/* How many pages it needs at that length. */
static size_t table_size(const struct token_sequence *sequence, size_t length)
{
    return sequence->source.page_count + sequence->lane_count * DIV_CEIL(length, PAGE_TOKENS);
}

enum status sequence_reserve(struct token_sequence *sequence, size_t length, struct arena *arena,
                             struct error *err)
{
    if (length <= sequence->capacity)
        return ST_OK;

    struct page_table *table = &sequence->table;
    size_t capacity = ROUND_UP(length + length / 2, PAGE_TOKENS);
    size_t page_count = table_size(sequence, capacity);
    int32_t *tokens = ARENA_NEW(arena, int32_t, capacity);
    int32_t *pages = ARENA_NEW(arena, int32_t, page_count);
    struct page_digest *digests = ARENA_NEW(arena, struct page_digest, page_count);
    if (!tokens || !pages || !digests)
        return arena_fail(arena, err);

    if (sequence->capacity > 0) {
        memcpy(tokens, sequence->tokens, sequence->length * sizeof *tokens);
        memcpy(pages, table->pages, table->count * sizeof *pages);
        memcpy(digests, table->digests, table->digest_count * sizeof *digests);
    }
    sequence->tokens = tokens;
    sequence->capacity = capacity;
    table->pages = pages;
    table->digests = digests;
    return ST_OK;
}

static enum status add_score(struct generated_choice *choice, struct scored_token token,
                             struct arena *arena, struct error *err)
{
    struct scored_token *tokens =
        arena_grow(arena, (void *)choice->tokens, choice->token_count, sizeof *tokens);
    if (!tokens)
        return arena_fail(arena, err);

    tokens[choice->token_count++] = token;
    choice->tokens = tokens;
    return ST_OK;
}

/* Planning */

static bool scores_prompt(const struct generation_state *state)
{
    const struct generation_request *request = &state->request;
    return (request->echoes || request->reply_start.count > 0) && request->wants_logprobs;
}

/* The first position whose logits it still needs. */
static size_t next_row(const struct generation_state *state, const struct token_sequence *sequence)
{
    if (state->pass)
        return state->adjusted_length;

    size_t known = scores_prompt(state) ? MAX(sequence->choice->token_count, 1) : sequence->length;
    return known - 1;
}

static enum status choose_scope(const struct generation_state *state,
                                struct token_sequence *sequence, struct error *err)
{
    sequence->table.digest_count = 0;
    return page_digest_extend(state->scope, &sequence->is_long, sizeof sequence->is_long,
                              &sequence->table.scope, err);
}

static bool is_long(const struct generation_state *state, const struct token_sequence *sequence)
{
    size_t short_tokens = (size_t)state->model->parts.short_tokens;
    return short_tokens > 0 && sequence->length > short_tokens;
}

/* A sequence that has a source shares the pages of that alone, and only if it is a text. */
static enum status digest_source(const struct generation_state *state,
                                 struct token_sequence *sequence, struct error *err)
{
    struct page_table *table = &sequence->table;
    const struct tensor *ids = &sequence->source.input;
    TRY(page_digest_extend(state->scope, ids->data, ids->size_bytes, &table->scope, err));
    for (size_t at; (at = table->digest_count) < sequence->source.page_count; table->digest_count++)
        TRY(page_digest_extend(table->scope, &at, sizeof at, &table->digests[at], err));
    return ST_OK;
}

static enum status digest_tokens(struct token_sequence *sequence, struct error *err)
{
    if (sequence->source.length > 0)
        return ST_OK;
    return page_table_digest(&sequence->table, sequence->tokens, sequence->length, err);
}

/* How many of its first pages another sequence may have filled. */
static size_t shareable_pages(const struct generation_state *state,
                              const struct token_sequence *sequence)
{
    return sequence->source.length > 0 ? sequence->table.digest_count
                                       : next_row(state, sequence) / PAGE_TOKENS;
}

static void begin_with_pages(struct token_sequence *sequence, size_t count)
{
    sequence->source.stored_pages = MIN(count, sequence->source.page_count);
    sequence->computed = (count - sequence->source.stored_pages) * PAGE_TOKENS;
}

enum status sequence_begin(struct generation_state *state, struct token_sequence *sequence,
                           struct error *err)
{
    sequence->is_long = is_long(state, sequence);
    TRY(sequence->source.length > 0 ? digest_source(state, sequence, err)
                                    : choose_scope(state, sequence, err));
    TRY(digest_tokens(sequence, err));

    /* Later choices will find the pages of the first. */
    size_t pages = sequence->source.page_count + (sequence->length - 1) / PAGE_TOKENS;
    if (sequence->number == 0)
        pages = kv_cache_count_shared(state->model->cache, &sequence->table,
                                      shareable_pages(state, sequence));
    begin_with_pages(sequence, pages);
    return ST_OK;
}

/* Guesses take no page of their own, and change neither the angles nor where the sequence ends. */
static size_t room_for_drafts(const struct generation_state *state,
                              const struct token_sequence *sequence)
{
    size_t short_tokens = (size_t)state->model->parts.short_tokens;
    size_t end = MIN(ROUND_UP(sequence->length, PAGE_TOKENS), sequence->most_length - 1);
    if (short_tokens > 0 && !sequence->is_long)
        end = MIN(end, short_tokens);
    return MAX(end, sequence->length) - sequence->length;
}

static void count_prompt(struct generation_state *state, const struct token_sequence *sequence)
{
    struct generator_model *model = state->model;
    const struct sequence_source *source = &sequence->source;
    size_t cached = sequence->computed + (sequence_needs_encoding(sequence) ? 0 : source->length);
    state->output.cached_tokens += cached;

    pthread_mutex_lock(&model->lock);
    model->stats.prompt_tokens += source->length > 0 ? source->length : sequence->prompt_length;
    model->stats.cached_tokens += cached;
    pthread_mutex_unlock(&model->lock);
}

/* The first choice of a prompt has scored it for all. */
static enum status share_scores(const struct generation_state *state,
                                struct token_sequence *sequence, struct error *err)
{
    const struct generated_choice *first = (sequence - sequence->number)->choice;
    for (size_t i = sequence->choice->token_count; i < sequence->prompt_length; i++)
        TRY(add_score(sequence->choice, first->tokens[i], state->arena, err));
    return ST_OK;
}

enum status sequence_plan(struct generation_state *state, struct token_sequence *sequence,
                          struct round_limits limits, struct error *err)
{
    /* A sequence that has just become long cannot use any of the keys that it has. */
    struct page_table *table = &sequence->table;
    if (is_long(state, sequence) && !sequence->is_long) {
        kv_cache_leave(state->model->cache, table);
        sequence->is_long = true;
        TRY(choose_scope(state, sequence, err));
    }
    TRY(digest_tokens(sequence, err));

    if (scores_prompt(state) && sequence->number > 0)
        TRY(share_scores(state, sequence, err));

    size_t row = next_row(state, sequence);
    bool had_pages = table->count > 0;
    if (!kv_cache_reserve(state->model->cache, table, table_size(sequence, sequence->length),
                          shareable_pages(state, sequence)))
        return ST_OK;

    if (!had_pages)
        begin_with_pages(sequence, table->published_count);
    if (!sequence->has_begun && sequence->number == 0)
        count_prompt(state, sequence);
    sequence->has_begun = true;

    size_t drafts = 0;
    if (sequence->length > sequence->prompt_length && !sequence->beams)
        drafts = drafter_guess(&sequence->drafter, sequence->tokens, sequence->length,
                               MIN(limits.drafts, room_for_drafts(state, sequence)));
    sequence->end = MIN(sequence->length + drafts, row + limits.rows);
    sequence->end = MIN(sequence->end, sequence->computed + limits.tokens / sequence->lane_count);
    sequence->first_row = MIN(row, sequence->end);
    return ST_OK;
}

void sequence_note_encoded(struct generation_state *state, struct token_sequence *sequence)
{
    sequence->source.stored_pages = sequence->source.page_count;
    sequence->source.is_being_encoded = false;
    kv_cache_publish(state->model->cache, &sequence->table, sequence->table.digest_count);
}

/* Taking logits */

/* With no logits, it is the first token of a prompt. */
static enum status score(struct generation_state *state, struct generated_choice *choice,
                         const float *logits, int32_t id, struct error *err)
{
    struct arena *arena = state->arena;
    size_t top_count = logits ? MIN(state->request.top_logprobs, state->model->vocabulary) : 0;
    struct token_logprob *top = ARENA_NEW(arena, struct token_logprob, top_count);
    if (!top)
        return arena_fail(arena, err);

    float logprob = logits ? sampler_score(&state->sampler, logits, id, top, top_count) : NAN;
    return add_score(choice, (struct scored_token){{id, logprob}, top, top_count}, arena, err);
}

bool is_end_token(const struct decoder_parts *parts, int32_t id)
{
    for (size_t i = 0; i < parts->end_count; i++)
        if (parts->end_ids[i] == id)
            return true;
    return false;
}

enum status sequence_write(struct generation_state *state, struct token_sequence *sequence,
                           int32_t id, size_t position, bool heeds_end, struct error *err)
{
    state->output.output_tokens++;
    if (!heeds_end || !is_end_token(&state->model->parts, id))
        return reply_parser_add(sequence->parser, id, err);

    bool is_forced = state->search.last_id >= 0 && position + 1 == sequence->most_length;
    return reply_parser_finish(sequence->parser, is_forced ? FINISH_LENGTH : FINISH_END_TOKEN, err);
}

static enum status sample(struct generation_state *state, struct token_sequence *sequence,
                          const float *logits, struct error *err)
{
    const uint64_t *mask;
    TRY(reply_parser_mask(sequence->parser, &mask, err));
    TRY(sequence_reserve(sequence, sequence->length + 1, state->arena, err));

    /* With a seed, a prompt gets the same reply alone as in a list. */
    uint32_t choice =
        state->request.has_seed ? sequence->number : (uint32_t)(sequence - state->sequences);
    struct token_history history = {sequence->tokens, sequence->length, sequence->prompt_length,
                                    choice};
    const uint64_t *allowed = mask ? mask : search_mask(state, sequence, sequence->tokens);
    int32_t id = sampler_choose(&state->sampler, logits, allowed, history);
    sequence->tokens[sequence->length++] = id;
    if (state->request.wants_logprobs)
        TRY(score(state, sequence->choice, logits, id, err));

    /* Once a grammar is complete, there is nothing to go on with. */
    bool heeds_end = !state->request.ignores_end_tokens || mask;
    return sequence_write(state, sequence, id, history.length, heeds_end, err);
}

static bool is_running(const struct token_sequence *sequence)
{
    return sequence->choice->finish == FINISH_NOT_YET && sequence->length < sequence->most_length;
}

enum status check_logits(const struct generation_state *state, const float *logits, size_t position,
                         struct error *err)
{
    if (logits_are_finite(logits, state->model->vocabulary))
        return ST_OK;
    return fail(err, ST_INTERNAL, "the logits at position %zu are not finite", position);
}

static void adjust(struct generation_state *state, float *logits, const int32_t *tokens,
                   size_t length)
{
    state->adjusted_length = length;
    if (state->pass->adjust)
        state->pass->adjust(state->pass->context, logits, tokens, length);
}

/* Goes through the rows for as long as the token that each was computed from is the true one. */
static enum status take_rows(struct generation_state *state, struct token_sequence *sequence,
                             struct error *err)
{
    size_t vocabulary = state->model->vocabulary;
    if (scores_prompt(state) && sequence->choice->token_count == 0)
        TRY(score(state, sequence->choice, NULL, sequence->tokens[0], err));

    sequence->computed = sequence->first_row;
    for (size_t next = sequence->first_row + 1; next <= sequence->end; next++) {
        float *logits = sequence->logits + (next - 1 - sequence->first_row) * vocabulary;
        TRY(check_logits(state, logits, next - 1, err));
        sequence->computed = next;

        bool is_known = next < sequence->length;
        if (!is_known && !is_running(sequence))
            break;
        if (state->pass)
            adjust(state, logits, sequence->tokens, next);
        if (is_known && scores_prompt(state))
            TRY(score(state, sequence->choice, logits, sequence->tokens[next], err));
        if (is_known)
            continue;

        int32_t guess = next < sequence->end ? sequence->tokens[next] : -1;
        TRY(sample(state, sequence, logits, err));
        if (sequence->tokens[next] != guess)
            break;
    }
    return ST_OK;
}

static void count_round(const struct generation_state *state, struct token_sequence *sequence,
                        size_t earlier_length)
{
    size_t sampled = sequence->length - earlier_length;
    if (sampled == 0)
        return;

    size_t drafted = sequence->end - earlier_length, accepted = sequence->computed - earlier_length;
    if (drafted > 0)
        drafter_learn(&sequence->drafter, accepted);

    struct generator_model *model = state->model;
    uint64_t now_ns = clock_now_ns();
    pthread_mutex_lock(&model->lock);
    model->stats.output_tokens += sampled;
    model->stats.drafted_tokens += drafted;
    model->stats.accepted_tokens += accepted;
    if (sequence->last_token_ns == 0)
        histogram_add(&model->stats.first_token_ns, duration_bounds_ns, now_ns - state->started_ns);
    for (size_t i = 0; i < sampled && sequence->last_token_ns != 0; i++)
        histogram_add(&model->stats.between_tokens_ns, duration_bounds_ns,
                      (now_ns - sequence->last_token_ns) / sampled);
    pthread_mutex_unlock(&model->lock);
    sequence->last_token_ns = now_ns;
}

enum status sequence_advance(struct generation_state *state, struct token_sequence *sequence,
                             struct error *err)
{
    size_t earlier_length = sequence->length;
    TRY(sequence->beams ? beams_advance(state, sequence, err) : take_rows(state, sequence, err));
    count_round(state, sequence, earlier_length);

    struct kv_cache *cache = state->model->cache;
    TRY(digest_tokens(sequence, err));
    kv_cache_publish(cache, &sequence->table,
                     MIN(sequence->computed / PAGE_TOKENS, sequence->table.digest_count));
    if (is_running(sequence) || sequence->computed < sequence->prompt_length)
        return ST_OK;

    /* The next pass may want the same source. */
    if (!state->pass)
        kv_cache_leave(cache, &sequence->table);
    if (sequence->choice->finish == FINISH_NOT_YET)
        TRY(reply_parser_finish(sequence->parser, FINISH_LENGTH, err));
    return ST_OK;
}

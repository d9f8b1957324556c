/* beams.c: beam search, as in transformers. A sequence follows its likeliest few replies at once,
 * which all have its length, and answers with the best of those that end.
 *
 * A beam writes only to the pages of its own lane. When it forks, the new beam takes over a lane
 * whose beam was dropped. It shares its parent's full pages, which no lane writes to again, and
 * gets a copy of the last. A sequence that has lost its pages computes every beam anew. */
#include <stdlib.h>

#include "base/macros.h"
#include "models/generation/generator.h"

struct beam {
    struct lane lane;
    float logprob;
    bool is_live;
};

/* A beam and one more token. */
struct beam_candidate {
    size_t parent;
    int32_t id;
    float logprob;
};

struct beam_search {
    struct beam beams[MAX_BEAMS];

    /* Enough of each beam's tokens that there is one for every lane, even if all end tokens lead.
     */
    size_t top_count;
    struct token_logprob *top;
    struct beam_candidate *candidates;

    /* The best replies that have ended, best first. Only the first is ever read. */
    double ended_scores[MAX_BEAMS];
    size_t ended_count;
    int32_t *best;
    size_t best_length;
};

static enum status check_room(const struct generation_state *state,
                              const struct token_sequence *sequence, size_t lane_pages,
                              struct error *err)
{
    size_t needed = sequence->source.page_count + sequence->lane_count * lane_pages;
    size_t most = kv_cache_page_count(state->model->cache);
    if (needed <= most)
        return ST_OK;
    return fail(err, ST_TOO_LARGE,
                "%zu beams of %zu tokens need %zu pages of the key/value cache, which has %zu "
                "(--kv-cache-bytes); ask for fewer beams or tokens",
                sequence->lane_count, sequence->most_length, needed, most);
}

enum status beams_create(struct generation_state *state, struct token_sequence *sequence,
                         struct error *err)
{
    size_t lanes = sequence->lane_count, length = sequence->most_length;
    size_t lane_pages = DIV_CEIL(length, PAGE_TOKENS);
    TRY(check_room(state, sequence, lane_pages, err));

    struct arena *arena = state->arena;
    size_t top_count = MIN(lanes + state->model->parts.end_count, state->model->vocabulary);
    struct beam_search *search = sequence->beams = ARENA_NEW(arena, struct beam_search, 1);
    struct token_logprob *top = ARENA_NEW(arena, struct token_logprob, top_count);
    struct beam_candidate *candidates = ARENA_NEW(arena, struct beam_candidate, lanes * top_count);
    int32_t *tokens = ARENA_NEW(arena, int32_t, (lanes + 1) * length);
    int32_t *pages = ARENA_NEW(arena, int32_t, lanes * lane_pages);
    if (!search || !top || !candidates || !tokens || !pages)
        return arena_fail(arena, err);

    *search = (struct beam_search){.top_count = top_count,
                                   .top = top,
                                   .candidates = candidates,
                                   .best = tokens + lanes * length};
    for (size_t i = 0; i < lanes; i++)
        search->beams[i].lane = (struct lane){tokens + i * length, pages + i * lane_pages};
    memcpy(tokens, sequence->tokens, sequence->length * sizeof *tokens);
    search->beams->is_live = true;
    return ST_OK;
}

/* Pages */

static int32_t own_page(const struct token_sequence *sequence, size_t lane, size_t page)
{
    return sequence->table.pages[sequence->source.page_count + page * sequence->lane_count + lane];
}

struct lane beams_lane(const struct token_sequence *sequence, size_t number)
{
    const struct beam *beam = &sequence->beams->beams[number];
    for (size_t page = sequence->computed / PAGE_TOKENS; page * PAGE_TOKENS < sequence->end; page++)
        beam->lane.pages[page] = own_page(sequence, number, page);
    return beam->is_live ? beam->lane : (struct lane){0};
}

static void fork_beam(struct kv_cache *cache, const struct token_sequence *sequence, size_t parent,
                      size_t child)
{
    struct lane from = sequence->beams->beams[parent].lane, to = sequence->beams->beams[child].lane;
    size_t full_pages = sequence->length / PAGE_TOKENS;
    memcpy(to.tokens, from.tokens, sequence->length * sizeof *to.tokens);
    memcpy(to.pages, from.pages, full_pages * sizeof *to.pages);
    if (sequence->length % PAGE_TOKENS != 0)
        kv_cache_copy_page(cache, own_page(sequence, child, full_pages), from.pages[full_pages]);
}

/* Makes these the beams. A parent's first child stays in its lane. */
static void follow(struct kv_cache *cache, const struct token_sequence *sequence,
                   const struct beam_candidate *chosen, size_t count)
{
    struct beam *beams = sequence->beams->beams;
    bool is_parent[MAX_BEAMS] = {0};
    for (size_t i = 0; i < count; i++)
        is_parent[chosen[i].parent] = true;
    for (size_t i = 0; i < sequence->lane_count; i++)
        beams[i].is_live = false;

    for (size_t i = 0, spare = 0; i < count; i++) {
        size_t lane = chosen[i].parent;
        if (beams[lane].is_live) {
            while (is_parent[spare])
                spare++;
            fork_beam(cache, sequence, lane, spare);
            lane = spare++;
        }
        beams[lane].lane.tokens[sequence->length] = chosen[i].id;
        beams[lane].logprob = chosen[i].logprob;
        beams[lane].is_live = true;
    }
}

/* Candidates */

static int compare_candidates(const void *first, const void *second)
{
    const struct beam_candidate *a = first, *b = second;
    if (a->logprob != b->logprob)
        return a->logprob > b->logprob ? -1 : 1;
    if (a->parent != b->parent)
        return a->parent < b->parent ? -1 : 1;
    return a->id - b->id;
}

/* Fills the search's `top`, and returns how many there are. A forced token counts as certain. */
static size_t rank_tokens(struct generation_state *state, const struct token_sequence *sequence,
                          const int32_t *tokens, float *logits)
{
    struct beam_search *search = sequence->beams;
    int32_t forced = search_forced_token(state, sequence);
    if (forced >= 0) {
        *search->top = (struct token_logprob){forced, 0};
        return 1;
    }

    struct token_history history = {tokens, sequence->length, sequence->prompt_length, 0};
    sampler_rank(&state->sampler, logits, search_mask(state, sequence, tokens), history,
                 search->top, search->top_count);
    return search->top_count;
}

/* The likeliest first. */
static enum status gather_candidates(struct generation_state *state,
                                     const struct token_sequence *sequence, size_t *count,
                                     struct error *err)
{
    struct beam_search *search = sequence->beams;
    *count = 0;
    for (size_t parent = 0; parent < sequence->lane_count; parent++) {
        const struct beam *beam = &search->beams[parent];
        float *logits = sequence->logits + parent * state->model->vocabulary;
        if (!beam->is_live)
            continue;

        TRY(check_logits(state, logits, sequence->length - 1, err));
        size_t ranked = rank_tokens(state, sequence, beam->lane.tokens, logits);
        for (const struct token_logprob *top = search->top; top < search->top + ranked; top++)
            if (top->logprob > -INFINITY)
                search->candidates[(*count)++] =
                    (struct beam_candidate){parent, top->id, beam->logprob + top->logprob};
    }
    qsort(search->candidates, *count, sizeof *search->candidates, compare_candidates);
    return ST_OK;
}

/* Replies that end */

static double score_of(const struct generation_state *state, const struct token_sequence *sequence,
                       float logprob, size_t length)
{
    return logprob / pow((double)(length - sequence->prompt_length), state->search.length_penalty);
}

static void add_ended(const struct generation_state *state, const struct token_sequence *sequence,
                      struct beam_candidate reply)
{
    struct beam_search *search = sequence->beams;
    double *scores = search->ended_scores;
    double score = score_of(state, sequence, reply.logprob, sequence->length + 1);
    if (search->ended_count < sequence->lane_count)
        search->ended_count++;
    else if (score <= scores[search->ended_count - 1])
        return;

    size_t at = search->ended_count - 1;
    for (; at > 0 && scores[at - 1] < score; at--)
        scores[at] = scores[at - 1];
    scores[at] = score;
    if (at > 0)
        return;

    memcpy(search->best, search->beams[reply.parent].lane.tokens,
           sequence->length * sizeof *search->best);
    search->best[sequence->length] = reply.id;
    search->best_length = sequence->length + 1;
}

/* Given the log-probability of the likeliest beam that would go on. */
static bool is_decided(const struct generation_state *state, const struct token_sequence *sequence,
                       float logprob)
{
    const struct search *settings = &state->search;
    const struct beam_search *search = sequence->beams;
    if (search->ended_count < sequence->lane_count)
        return false;

    bool may_gain = settings->early_stopping == STOPS_WHEN_HOPELESS && settings->length_penalty > 0;
    size_t length = may_gain ? sequence->most_length : sequence->length + 1;
    return settings->early_stopping == STOPS_AT_ONCE ||
           score_of(state, sequence, logprob, length) <=
               search->ended_scores[search->ended_count - 1];
}

static enum status write_best(struct generation_state *state, struct token_sequence *sequence,
                              struct error *err)
{
    const struct beam_search *search = sequence->beams;
    const struct generated_choice *choice = sequence->choice;
    for (size_t at = sequence->prompt_length; at < search->best_length && !choice->finish; at++)
        TRY(sequence_write(state, sequence, search->best[at], at,
                           !state->request.ignores_end_tokens, err));
    return choice->finish ? ST_OK : reply_parser_finish(sequence->parser, FINISH_LENGTH, err);
}

enum status beams_advance(struct generation_state *state, struct token_sequence *sequence,
                          struct error *err)
{
    sequence->computed = sequence->end;
    if (sequence->computed < sequence->length)
        return ST_OK;

    size_t count, kept = 0, lanes = sequence->lane_count;
    struct beam_candidate *candidates = sequence->beams->candidates;
    TRY(gather_candidates(state, sequence, &count, err));

    /* A reply that ends counts only if it is as likely as one that would get a lane. */
    bool is_last = sequence->length + 1 == sequence->most_length;
    bool heeds_end = !state->request.ignores_end_tokens;
    for (size_t i = 0; i < count && kept < lanes; i++) {
        if (!is_last && !(heeds_end && is_end_token(&state->model->parts, candidates[i].id)))
            candidates[kept++] = candidates[i];
        else if (i < lanes)
            add_ended(state, sequence, candidates[i]);
    }

    bool goes_on = kept > 0 && !is_decided(state, sequence, candidates->logprob);
    if (goes_on)
        follow(state->model->cache, sequence, candidates, kept);
    TRY(sequence_reserve(sequence, sequence->length + 1, state->arena, err));
    sequence->length++;
    return goes_on ? ST_OK : write_best(state, sequence, err);
}

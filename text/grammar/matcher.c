/* matcher.c: finds masks by walking the lexicon's tries.
 *
 * Between strings, nearly every branch of a trie fails at its first byte. Inside one, nearly all
 * plain tokens may be allowed, but they depend on nothing but the string's rule. So their mask is
 * ready-made where any character may come, and elsewhere it is found once and saved. */
#include "text/grammar/matcher.h"

#include "text/grammar/level.h"
#include "text/grammar/lexicon.h"

/* Some tens of milliseconds, and ten times what a walk of the largest vocabulary takes. */
#define MAX_MASK_STEPS 6000000

/* A shorter walk is not worth a place in the cache. */
#define MIN_SAVED_STEPS 4000

struct grammar_matcher {
    struct grammar_store *store;
    const struct lexicon *lexicon;
    const struct grammar *grammar;
    struct arena *arena;

    struct grammar_match start;
    struct level_pool pool;
    size_t words;
    uint64_t *found; /* a mask */
};

struct text_cursor {
    struct character_reader reader;
    uint32_t state, count;
};

enum status matcher_create(struct grammar_store *store, const struct grammar *grammar,
                           struct arena *arena, struct grammar_matcher **out, struct error *err)
{
    static const struct rule_candidate no_candidates[1];
    const struct lexicon *lexicon = store_lexicon(store);
    size_t words = mask_words(lexicon->vocabulary.count);
    struct grammar_matcher *matcher = ARENA_NEW(arena, struct grammar_matcher, 1);
    uint64_t *found = ARENA_NEW(arena, uint64_t, words);
    if (!matcher || !found)
        return arena_fail(arena, err);

    *matcher = (struct grammar_matcher){
        .store = store,
        .lexicon = lexicon,
        .grammar = grammar,
        .arena = arena,
        .start = {.kind = RULE_SCRIPT, .candidates = no_candidates, .place = grammar->start},
        .words = words,
        .found = found,
    };
    *out = matcher;
    return level_pool_init(&matcher->pool, grammar, arena, err);
}

const struct grammar_match *matcher_start(const struct grammar_matcher *matcher)
{
    return &matcher->start;
}

bool match_is_whole(const struct grammar_match *match)
{
    return level_is_whole(match);
}

static void walk_levels(struct level_pool *pool, const struct lexicon_trie *trie,
                        const struct grammar_match *match, uint64_t *mask)
{
    struct {
        const struct grammar_match *level;
        char *pool_next;
    } path[MAX_TOKEN_BYTES + 1];
    path[0].level = match;
    path[0].pool_next = pool->begin;

    for (uint32_t i = 0; i < trie->count && pool->steps < MAX_MASK_STEPS;) {
        const struct lexicon_node *node = &trie->nodes[i];
        pool->next = path[node->depth].pool_next;
        const struct grammar_match *level = level_step(pool, path[node->depth].level, node->byte);
        if (!level) {
            i = node->end;
            continue;
        }

        path[node->depth + 1].level = level;
        path[node->depth + 1].pool_next = pool->next;
        if (node->id >= 0)
            mask_set(mask, node->id);
        i++;
    }
}

/* Returns how many nodes it has tried. */
static size_t walk_text(const struct lexicon_trie *trie, const struct grammar_rule *rule,
                        struct text_cursor start, uint64_t *mask)
{
    struct text_cursor path[MAX_TOKEN_BYTES + 1];
    path[0] = start;

    size_t steps = 0;
    for (uint32_t i = 0; i < trie->count; steps++) {
        const struct lexicon_node *node = &trie->nodes[i];
        struct text_cursor at = path[node->depth];
        int32_t character = read_character(&at.reader, node->byte, rule->kind == RULE_STRING);
        if (!text_takes(&rule->text, &at.state, at.count, at.reader, character)) {
            i = node->end;
            continue;
        }

        at.count += character >= 0;
        path[node->depth + 1] = at;
        if (node->id >= 0)
            mask_set(mask, node->id);
        i++;
    }
    return steps;
}

/* Whether all plain characters lead to one state, or all to NO_STATE. Moves `*number` there. */
static bool pass_any_plain(const struct dfa *dfa, uint32_t *number)
{
    const struct dfa_state *state = &dfa->states[*number];
    const struct dfa_edge *first = dfa_find(state, plain_ranges[0].first);
    *number = first ? first->target : NO_STATE;
    for (const struct code_range *range = plain_ranges; range < plain_ranges + PLAIN_RANGE_COUNT;
         range++) {
        const struct dfa_edge *edge = dfa_seek(state, range->first);
        bool misses = edge == state->edges + state->edge_count || edge->first > range->last;
        if (misses
                ? *number != NO_STATE
                : edge->target != *number || edge->first > range->first || edge->last < range->last)
            return false;
    }
    return true;
}

/* Whether only its length decides on a plain token. Then `*longest` is the most that is allowed. */
static bool only_length_matters(const struct text_rule *text, struct text_cursor at,
                                uint32_t *longest)
{
    for (*longest = 0; *longest < MAX_PLAIN_CHARACTERS; ++*longest) {
        if (at.reader.phase != BETWEEN_CHARACTERS || !pass_any_plain(text->dfa, &at.state))
            return false;
        if (at.state == NO_STATE || !text_is_viable(text, at.state, ++at.count))
            break;
    }
    return true;
}

static void allow_plain(struct grammar_matcher *matcher, const struct grammar_rule *rule,
                        struct text_cursor at, uint64_t *mask)
{
    const struct text_rule *text = &rule->text;
    matcher->pool.steps += matcher->words / 4;
    uint32_t longest;
    if (only_length_matters(text, at, &longest)) {
        mask_unite(mask, matcher->lexicon->plain_up_to[longest], matcher->words);
        return;
    }

    /* Far from both bounds, every length has the same mask. */
    uint32_t room = text->length.most - at.count;
    if (at.count > text->length.least && room > MAX_PLAIN_CHARACTERS + text->longest_way_out)
        at.count = text->length.least;

    struct mask_key key = {
        .grammar_serial = matcher->grammar->serial,
        .rule = rule->number,
        .state = at.state,
        .count = at.count,
        .reader = {at.reader.phase * 256U + at.reader.left, at.reader.lead,
                   (uint32_t)at.reader.value},
    };
    if (store_recall_mask(matcher->store, &key, mask))
        return;

    memset(matcher->found, 0, matcher->words * sizeof *matcher->found);
    size_t steps = walk_text(&matcher->lexicon->plain, rule, at, matcher->found);
    if (steps >= MIN_SAVED_STEPS)
        store_save_mask(matcher->store, &key, matcher->found);
    mask_unite(mask, matcher->found, matcher->words);
    matcher->pool.steps += steps;
}

static void reset_pool(struct level_pool *pool)
{
    pool->next = pool->begin;
    pool->steps = 0;
    pool->is_exhausted = false;
}

static enum status check_pool(const struct level_pool *pool, struct error *err)
{
    if (pool->steps < MAX_MASK_STEPS && !pool->is_exhausted)
        return ST_OK;
    return fail(err, ST_INVALID, "the schema leaves too many choices open at once to be enforced");
}

enum status matcher_allow(struct grammar_matcher *matcher, const struct grammar_match *match,
                          uint64_t *mask, struct error *err)
{
    struct level_pool *pool = &matcher->pool;
    reset_pool(pool);
    walk_levels(pool, &matcher->lexicon->others, match, mask);

    if (match->kind == RULE_STRING || match->kind == RULE_BARE) {
        for (uint32_t i = 0; i < match->candidate_count && pool->steps < MAX_MASK_STEPS; i++) {
            struct text_cursor at = {match->text.reader, match->candidates[i].state, match->count};
            allow_plain(matcher, match->candidates[i].rule, at, mask);
        }
    } else {
        walk_levels(pool, &matcher->lexicon->plain, match, mask);
    }

    if (match->kind == RULE_SCRIPT)
        for (const struct script_edge *edge = match->place->edges; edge; edge = edge->next)
            if (edge->symbol >= FIRST_TOKEN_SYMBOL)
                mask_set(mask, (int32_t)(edge->symbol - FIRST_TOKEN_SYMBOL));
    return check_pool(pool, err);
}

enum status matcher_advance(struct grammar_matcher *matcher, const struct grammar_match **match,
                            int32_t id, struct error *err)
{
    struct level_pool *pool = &matcher->pool;
    reset_pool(pool);

    struct text text = vocabulary_text(&matcher->lexicon->vocabulary, id);
    if (text.length == 0)
        *match = level_step_special(pool, *match, id);
    for (size_t i = 0; i < text.length && *match; i++)
        *match = level_step(pool, *match, (uint8_t)text.bytes[i]);
    TRY(check_pool(pool, err));
    if (!*match)
        return ST_OK;

    *match = level_keep(pool, *match, matcher->arena);
    return *match ? ST_OK : arena_fail(matcher->arena, err);
}

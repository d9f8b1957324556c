/* pattern.c: Thompson's construction, and then the subset construction.
 *
 * A lookahead at the very start is a second pattern for the same text, so it becomes an
 * intersection or a difference. That is where schemas have them. */
#include "text/grammar/pattern.h"

#include <stdlib.h>

enum nfa_kind {
    NFA_SET,
    NFA_FORK,
    NFA_START,
    NFA_END,
    NFA_MATCH, /* the pattern has matched, whatever follows */
};

struct nfa_state {
    enum nfa_kind kind;
    uint32_t next, other;
    const struct code_set *set;
    size_t visit;
};

/* State 0 is the match. */
struct nfa {
    struct grammar_work *work;
    struct nfa_state *states;
    uint32_t count;

    /* Room for finding a closure. */
    uint32_t *seeds, *stack, *key;
    size_t visit;
};

static const struct code_set every_character = {
    (struct code_range[]){{0, 0xD7FF}, {0xE000, LAST_CHARACTER}}, 2};

static enum status add_state(struct nfa *nfa, struct nfa_state state, uint32_t *number)
{
    *number = nfa->count;
    return WORK_APPEND(nfa->work, scratch, nfa->states, nfa->count, state);
}

static enum status add_fork(struct nfa *nfa, uint32_t next, uint32_t other, uint32_t *number)
{
    return add_state(nfa, (struct nfa_state){.kind = NFA_FORK, .next = next, .other = other},
                     number);
}

static enum status emit(struct nfa *nfa, const struct pattern_term *term, uint32_t *state);

static enum status emit_repeat(struct nfa *nfa, const struct pattern_term *term, uint32_t *state)
{
    uint32_t after = *state;
    if (term->most == UNBOUNDED) {
        TRY(add_fork(nfa, after, after, state));
        uint32_t body = *state;
        TRY(emit(nfa, term->last, &body));
        nfa->states[*state].next = body;
    }
    for (uint32_t i = term->least; term->most != UNBOUNDED && i < term->most; i++) {
        TRY(emit(nfa, term->last, state));
        TRY(add_fork(nfa, *state, after, state));
    }
    for (uint32_t i = 0; i < term->least; i++)
        TRY(emit(nfa, term->last, state));
    return ST_OK;
}

static enum status emit_choice(struct nfa *nfa, const struct pattern_term *term, uint32_t *state)
{
    uint32_t after = *state;
    TRY(emit(nfa, term->last, state));
    for (const struct pattern_term *part = term->last->previous; part; part = part->previous) {
        uint32_t branch = after;
        TRY(emit(nfa, part, &branch));
        TRY(add_fork(nfa, branch, *state, state));
    }
    return ST_OK;
}

/* Puts the term before `*state`, which becomes the term's first state. */
static enum status emit(struct nfa *nfa, const struct pattern_term *term, uint32_t *state)
{
    TRY(work_spend(nfa->work, 2));
    switch (term->kind) {
    case TERM_SET:
        return add_state(nfa, (struct nfa_state){NFA_SET, *state, .set = &term->set}, state);
    case TERM_START:
        return add_state(nfa, (struct nfa_state){.kind = NFA_START, .next = *state}, state);
    case TERM_END:
        return add_state(nfa, (struct nfa_state){.kind = NFA_END, .next = *state}, state);
    case TERM_SEQUENCE:
        for (const struct pattern_term *part = term->last; part; part = part->previous)
            TRY(emit(nfa, part, state));
        return ST_OK;
    case TERM_CHOICE:
        return emit_choice(nfa, term, state);
    case TERM_REPEAT:
        return emit_repeat(nfa, term, state);
    default:
        return fail(nfa->work->err, ST_UNSUPPORTED,
                    "a lookahead is supported only right after a leading '^'");
    }
}

static void visit(struct nfa *nfa, uint32_t state, size_t *depth)
{
    if (nfa->states[state].visit != nfa->visit)
        nfa->stack[(*depth)++] = state;
    nfa->states[state].visit = nfa->visit;
}

/* Follows all that reads no character. Returns whether that reaches the match, and unless the text
 * is at its end, lists the sets that it reaches in the key. */
static bool follow(struct nfa *nfa, size_t seed_count, bool is_start, bool is_end, size_t *count)
{
    size_t depth = 0;
    nfa->visit++;
    for (size_t i = 0; i < seed_count; i++)
        visit(nfa, nfa->seeds[i], &depth);

    for (; depth > 0; nfa->work->steps++) {
        uint32_t number = nfa->stack[--depth];
        const struct nfa_state *state = &nfa->states[number];
        if (state->kind == NFA_SET && !is_end)
            nfa->key[(*count)++] = number;
        if (state->kind == NFA_FORK)
            visit(nfa, state->other, &depth);
        if (state->kind == NFA_FORK || (state->kind == NFA_START && is_start) ||
            (state->kind == NFA_END && is_end))
            visit(nfa, state->next, &depth);
    }
    return nfa->states[0].visit == nfa->visit;
}

static int compare_numbers(const void *a, const void *b)
{
    uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;
    return (x > y) - (x < y);
}

/* A key is whether the text may end, and then the states that read a character. */
static struct dfa_key close_over(struct nfa *nfa, size_t seed_count, bool is_start)
{
    size_t count = 1;
    nfa->key[0] = follow(nfa, seed_count, is_start, true, &count);
    if (follow(nfa, seed_count, is_start, false, &count)) {
        nfa->key[1] = 0;
        count = 2;
    }
    nfa->work->steps += 4 * count;
    qsort(nfa->key + 1, count - 1, sizeof *nfa->key, compare_numbers);
    return (struct dfa_key){nfa->key, count};
}

/* Whether the set has the character. Lowers `*last` to where that stops being so. */
static bool probe(const struct code_set *set, int32_t character, int32_t *last)
{
    size_t low = 0;
    for (size_t high = set->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (set->ranges[middle].last < character)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == set->count)
        return false;

    bool is_inside = set->ranges[low].first <= character;
    *last = MIN(*last, is_inside ? set->ranges[low].last : set->ranges[low].first - 1);
    return is_inside;
}

static enum status expand_subset(struct dfa_explorer *explorer, struct dfa_key key, void *context,
                                 bool *accepts)
{
    struct nfa *nfa = context;
    *accepts = key.words[0];
    for (int32_t first = 0, last; first <= LAST_CHARACTER; first = last + 1) {
        TRY(work_spend(nfa->work, key.count));
        size_t seed_count = 0;
        last = LAST_CHARACTER;
        for (size_t i = 1; i < key.count; i++)
            if (probe(nfa->states[key.words[i]].set, first, &last))
                nfa->seeds[seed_count++] = nfa->states[key.words[i]].next;
        if (seed_count > 0)
            TRY(dfa_add_edge(explorer, first, last, close_over(nfa, seed_count, false)));
    }
    return ST_OK;
}

static enum status compile(struct grammar_work *work, const struct pattern_term *term,
                           bool is_anchored, const struct dfa **out)
{
    struct nfa nfa = {.work = work};
    uint32_t start, skip;
    TRY(add_state(&nfa, (struct nfa_state){.kind = NFA_MATCH, .set = &every_character}, &start));
    TRY(emit(&nfa, term, &start));
    if (!is_anchored) {
        TRY(add_state(&nfa, (struct nfa_state){NFA_SET, nfa.count + 1, .set = &every_character},
                      &skip));
        TRY(add_fork(&nfa, start, skip, &start));
    }

    TRY(WORK_NEW(work, scratch, nfa.seeds, nfa.count));
    TRY(WORK_NEW(work, scratch, nfa.stack, nfa.count));
    TRY(WORK_NEW(work, scratch, nfa.key, nfa.count + 1));
    nfa.seeds[0] = start;
    return dfa_explore(work, close_over(&nfa, 1, true), expand_subset, &nfa, out);
}

/* Removes the lookaheads and anchors that a sequence starts with, if one is an anchor. */
static const struct pattern_term *take_anchors(struct pattern_term *sequence)
{
    struct pattern_term **run = &sequence->last;
    bool has_anchor = false;
    for (struct pattern_term *term = sequence->last; term; term = term->previous) {
        has_anchor |= term->kind == TERM_START;
        if (term->kind != TERM_START && term->kind != TERM_AHEAD && term->kind != TERM_NOT_AHEAD) {
            run = &term->previous;
            has_anchor = false;
        }
    }
    if (!has_anchor)
        return NULL;

    const struct pattern_term *anchors = *run;
    *run = NULL;
    return anchors;
}

enum status dfa_from_pattern(struct grammar_work *work, struct text pattern, const struct dfa **out)
{
    struct pattern_term *choice;
    TRY(pattern_parse(work, pattern, &choice));
    const struct pattern_term *anchors = choice->last->previous ? NULL : take_anchors(choice->last);
    TRY(compile(work, choice, anchors, out));

    for (const struct pattern_term *term = anchors; term; term = term->previous) {
        if (term->kind == TERM_START)
            continue;
        const struct dfa *ahead;
        TRY(compile(work, term->last, true, &ahead));
        TRY(term->kind == TERM_AHEAD ? dfa_intersect(work, out, ahead)
                                     : dfa_subtract(work, out, ahead));
    }
    return ST_OK;
}

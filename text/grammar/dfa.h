/* dfa.h: deterministic finite automata over Unicode's characters. State 0 is the start.
 *
 * They lie in the work's arena and never change. No edge covers a surrogate. */
#pragma once

#include "base/text.h"
#include "text/grammar/work.h"

#define LAST_CHARACTER 0x10FFFF
#define NO_STATE UINT32_MAX

struct code_range {
    int32_t first, last;
};

struct dfa_edge {
    int32_t first, last;
    uint32_t target;
};

struct dfa_state {
    const struct dfa_edge *edges; /* in order, and apart */
    uint32_t edge_count;
    bool accepts;
};

struct dfa {
    const struct dfa_state *states;
    uint32_t count;
};

/* The first edge that does not end before the character, or the end of the state's edges. */
static inline const struct dfa_edge *dfa_seek(const struct dfa_state *state, int32_t character)
{
    const struct dfa_edge *edge = state->edges;
    for (uint32_t count = state->edge_count; count > 0;) {
        uint32_t half = count / 2;
        bool is_before = edge[half].last < character;
        edge += is_before ? half + 1 : 0;
        count = is_before ? count - half - 1 : half;
    }
    return edge;
}

/* The edge that covers the character, or NULL. */
static inline const struct dfa_edge *dfa_find(const struct dfa_state *state, int32_t character)
{
    const struct dfa_edge *edge = dfa_seek(state, character);
    return edge < state->edges + state->edge_count && edge->first <= character ? edge : NULL;
}

/* An automaton is built by exploring: each state is known by a key, which a callback expands. */

struct dfa_key {
    const uint32_t *words;
    size_t count;
};

#define DFA_KEY(...) \
    ((struct dfa_key){(const uint32_t[]){__VA_ARGS__}, COUNT_OF(((const uint32_t[]){__VA_ARGS__}))})

struct dfa_explorer;

/* Calls dfa_add_edge() for each of the state's edges, in order. */
typedef enum status dfa_expand_fn(struct dfa_explorer *explorer, struct dfa_key key, void *context,
                                  bool *accepts);

MUST_CHECK enum status dfa_add_edge(struct dfa_explorer *explorer, int32_t first, int32_t last,
                                    struct dfa_key target);

/* Empties the work's scratch arena when it is done. */
MUST_CHECK enum status dfa_explore(struct grammar_work *work, struct dfa_key start,
                                   dfa_expand_fn *expand, void *context, const struct dfa **out);

struct word_list {
    struct text *items; /* valid UTF-8 */
    size_t count;
};

int compare_words(struct text a, struct text b);

/* Sorts the words. */
MUST_CHECK enum status dfa_from_words(struct grammar_work *work, struct word_list words,
                                      const struct dfa **out);

/* Leaves `*dfa` what both accept. For either, NULL stands for every text. */
MUST_CHECK enum status dfa_intersect(struct grammar_work *work, const struct dfa **dfa,
                                     const struct dfa *other);

/* Leaves `*dfa` what the other does not accept. */
MUST_CHECK enum status dfa_subtract(struct grammar_work *work, const struct dfa **dfa,
                                    const struct dfa *other);

/* dfa.c: explores automata breadth first, and builds those of word lists and of products. */
#include "text/grammar/dfa.h"

#include <stdlib.h>

#include "base/table.h"
#include "base/utf8.h"

#define STEPS_PER_EDGE 4

struct explored_state {
    struct dfa_key key;
    uint32_t number, first_edge, edge_count;
    bool accepts;
};

struct dfa_explorer {
    struct grammar_work *work;
    struct table known;
    struct explored_state **states, *current;
    struct dfa_edge *edges;
    uint32_t state_count, edge_count;
};

static bool has_key(const void *entry, const void *wanted)
{
    const struct dfa_key *a = &((const struct explored_state *)entry)->key, *b = wanted;
    return a->count == b->count && memcmp(a->words, b->words, a->count * sizeof *a->words) == 0;
}

static enum status find_state(struct dfa_explorer *explorer, struct dfa_key key, uint32_t *number)
{
    struct grammar_work *work = explorer->work;
    TRY(work_spend(work, STEPS_PER_EDGE + key.count));

    uint64_t hash = hash_bytes(0, key.words, key.count * sizeof *key.words);
    struct explored_state *state = table_find(&explorer->known, hash, has_key, &key);
    if (!state) {
        uint32_t *words;
        TRY(WORK_NEW(work, scratch, words, key.count));
        TRY(WORK_NEW(work, scratch, state, 1));
        state->key =
            (struct dfa_key){memcpy(words, key.words, key.count * sizeof *words), key.count};
        state->number = explorer->state_count;
        TRY(WORK_APPEND(work, scratch, explorer->states, explorer->state_count, state));
        if (!table_add(&explorer->known, &work->scratch, hash, state))
            return fail_no_memory(work->err);
    }
    *number = state->number;
    return ST_OK;
}

enum status dfa_add_edge(struct dfa_explorer *explorer, int32_t first, int32_t last,
                         struct dfa_key target)
{
    struct dfa_edge edge = {.first = first, .last = last};
    TRY(find_state(explorer, target, &edge.target));

    if (explorer->current->edge_count > 0) {
        struct dfa_edge *before = &explorer->edges[explorer->edge_count - 1];
        if (before->target == edge.target && before->last + 1 == first) {
            before->last = last;
            return ST_OK;
        }
    }
    explorer->current->edge_count++;
    return WORK_APPEND(explorer->work, scratch, explorer->edges, explorer->edge_count, edge);
}

static enum status keep(const struct dfa_explorer *explorer, const struct dfa **out)
{
    struct dfa *dfa;
    struct dfa_state *states;
    struct dfa_edge *edges;
    TRY(WORK_NEW(explorer->work, arena, dfa, 1));
    TRY(WORK_NEW(explorer->work, arena, states, explorer->state_count));
    TRY(WORK_NEW(explorer->work, arena, edges, explorer->edge_count));

    for (uint32_t i = 0; i < explorer->edge_count; i++)
        edges[i] = explorer->edges[i];
    for (uint32_t i = 0; i < explorer->state_count; i++) {
        const struct explored_state *state = explorer->states[i];
        states[i] =
            (struct dfa_state){edges + state->first_edge, state->edge_count, state->accepts};
    }
    *dfa = (struct dfa){states, explorer->state_count};
    *out = dfa;
    return ST_OK;
}

enum status dfa_explore(struct grammar_work *work, struct dfa_key start, dfa_expand_fn *expand,
                        void *context, const struct dfa **out)
{
    struct dfa_explorer explorer = {.work = work};
    uint32_t number;
    TRY(find_state(&explorer, start, &number));
    for (; number < explorer.state_count; number++) {
        explorer.current = explorer.states[number];
        explorer.current->first_edge = explorer.edge_count;
        TRY(expand(&explorer, explorer.current->key, context, &explorer.current->accepts));
    }

    TRY(keep(&explorer, out));
    arena_fini(&work->scratch);
    return ST_OK;
}

int compare_words(struct text a, struct text b)
{
    size_t shared = MIN(a.length, b.length);
    int order = shared > 0 ? memcmp(a.bytes, b.bytes, shared) : 0;
    return order ? order : (a.length > b.length) - (a.length < b.length);
}

static int compare_items(const void *a, const void *b)
{
    return compare_words(*(const struct text *)a, *(const struct text *)b);
}

/* A state is the words [begin, end), whose first `offset` bytes are the same. */
static enum status expand_words(struct dfa_explorer *explorer, struct dfa_key key, void *context,
                                bool *accepts)
{
    const struct text *words = context;
    uint32_t begin = key.words[0], end = key.words[1], offset = key.words[2];
    TRY(work_spend(explorer->work, end - begin));
    for (; begin < end && words[begin].length == offset; begin++)
        *accepts = true;

    for (uint32_t next = begin; begin < end; begin = next) {
        size_t after = offset;
        int32_t character = utf8_next(words[begin].bytes, &after);
        while (next < end && utf8_at(words[next].bytes, offset) == character)
            next++;
        TRY(dfa_add_edge(explorer, character, character, DFA_KEY(begin, next, (uint32_t)after)));
    }
    return ST_OK;
}

enum status dfa_from_words(struct grammar_work *work, struct word_list words,
                           const struct dfa **out)
{
    TRY(work_spend(work, 32 * words.count));
    if (words.count > 1)
        qsort(words.items, words.count, sizeof *words.items, compare_items);
    return dfa_explore(work, DFA_KEY(0, (uint32_t)words.count, 0), expand_words, words.items, out);
}

struct dfa_product {
    const struct dfa *left, *right;
    bool subtracts;
};

/* A state is one of each. In a difference the right one may be NO_STATE. */
static enum status expand_product(struct dfa_explorer *explorer, struct dfa_key key, void *context,
                                  bool *accepts)
{
    static const struct dfa_edge no_edges[1];
    static const struct dfa_state dead = {.edges = no_edges};
    const struct dfa_product *product = context;
    const struct dfa_state *left = &product->left->states[key.words[0]];
    const struct dfa_state *right =
        key.words[1] == NO_STATE ? &dead : &product->right->states[key.words[1]];
    *accepts = left->accepts && right->accepts != product->subtracts;
    TRY(work_spend(explorer->work, left->edge_count + right->edge_count));

    for (const struct dfa_edge *edge = left->edges; edge < left->edges + left->edge_count; edge++) {
        for (int32_t first = edge->first, last; first <= edge->last; first = last + 1) {
            const struct dfa_edge *other = dfa_seek(right, first);
            bool has_other = other < right->edges + right->edge_count;
            bool is_inside = has_other && other->first <= first;
            last = !has_other ? edge->last
                              : MIN(edge->last, is_inside ? other->last : other->first - 1);
            if (is_inside || product->subtracts)
                TRY(dfa_add_edge(explorer, first, last,
                                 DFA_KEY(edge->target, is_inside ? other->target : NO_STATE)));
        }
    }
    return ST_OK;
}

enum status dfa_intersect(struct grammar_work *work, const struct dfa **dfa,
                          const struct dfa *other)
{
    if (!*dfa)
        *dfa = other;
    if (!other || *dfa == other)
        return ST_OK;
    return dfa_explore(work, DFA_KEY(0, 0), expand_product,
                       &(struct dfa_product){*dfa, other, .subtracts = false}, dfa);
}

enum status dfa_subtract(struct grammar_work *work, const struct dfa **dfa, const struct dfa *other)
{
    return dfa_explore(work, DFA_KEY(0, 0), expand_product,
                       &(struct dfa_product){*dfa, other, .subtracts = true}, dfa);
}

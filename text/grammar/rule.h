/* rule.h: a compiled grammar. Private to this folder.
 *
 * A value is a choice of rules, and a rule describes one kind of JSON value with no choice left in
 * it. Around the values is a script: an automaton of places, whose edges are bytes and tokens. */
#pragma once

#include "text/grammar/grammar.h"
#include "text/grammar/schema.h"

/* No more arrays and objects are open at once. */
#define MAX_NESTING 64
#define UNREACHABLE (MAX_NESTING + 1)

enum rule_kind {
    RULE_ATOM, /* a number, true, false or null */
    RULE_STRING,
    RULE_BARE, /* text with no quotes or escapes */
    RULE_ARRAY,
    RULE_OBJECT,
    RULE_SCRIPT, /* no rule has it, only the outermost level of a match */
};

struct text_rule {
    const struct dfa *dfa;
    struct count_range length; /* in characters */

    /* Row k has, for each state, the fewest characters that are at least k and lead to acceptance,
     * or NO_LIMIT. The last row is length.least. */
    const uint32_t *ways_out;
    uint32_t longest_way_out; /* in row 0 */
};

struct array_rule {
    const struct grammar_value **items; /* the prefix, and then one for all the rest */
    uint32_t prefix_count;
    struct count_range count;
};

struct member_rule {
    const char *name;
    uint64_t hash;
    const struct grammar_rule *key;
    const struct grammar_value *value;
    uint32_t next_required; /* the first from this one on, or the object's count */
};

struct object_rule {
    struct member_rule *members; /* in order, and then one for all other names */
    uint32_t count;
};

struct grammar_rule {
    enum rule_kind kind;
    uint32_t number;
    uint32_t height; /* the least nesting of a value that satisfies it, or UNREACHABLE */
    union {
        struct text_rule text;
        struct array_rule array;
        struct object_rule object;
    };
};

struct grammar_value {
    const struct grammar_rule **rules;
    size_t count;
    uint32_t height; /* of its lowest rule */
};

#define FIRST_TOKEN_SYMBOL 256

struct script_edge {
    int64_t symbol; /* a byte, or FIRST_TOKEN_SYMBOL plus a special token's id */
    struct grammar_place *target;
    struct script_edge *next;
};

struct grammar_place {
    struct script_edge *edges;
    bool is_final;

    /* Optional: what a byte with no edge may begin. */
    const struct grammar_value *value;
    struct grammar_place *after_value;

    /* Optional: text that begins here, and ends with a line break and the closer. */
    const struct grammar_value *bare;
    const struct grammar_rule *closer;
    struct grammar_place *after_bare;
};

struct grammar {
    struct arena arena;
    const struct grammar_place *start;
    uint32_t rule_count;

    /* The store's. Its lock guards the last two. */
    struct text key;
    uint64_t serial;
    size_t user_count;
    struct grammar *next;
};

struct grammar_builder {
    struct grammar_work work;
    struct schema_reader reader;

    struct grammar_rule **rules;
    struct combination **values; /* in the order in which they are compiled */
    uint32_t rule_count, value_count;
    uint32_t settled_rule_count, settled_value_count;
    struct table known_values, known_leaves, known_texts;
};

/* Compiles a grammar with no key, for grammar_destroy() to free. */
MUST_CHECK enum status grammar_build(grammar_build_fn *build, const void *context,
                                     struct grammar **out, struct error *err);
void grammar_destroy(struct grammar *grammar);

MUST_CHECK enum status rule_create(struct grammar_builder *builder, enum rule_kind kind,
                                   struct grammar_rule **out);

/* Equal rules are one, so that a match follows them once. */
MUST_CHECK enum status rule_for_text(struct grammar_builder *builder, enum rule_kind kind,
                                     const struct dfa *dfa, struct count_range length,
                                     const struct grammar_rule **out);
MUST_CHECK enum status rule_for_word(struct grammar_builder *builder, enum rule_kind kind,
                                     struct text word, const struct grammar_rule **out);

MUST_CHECK enum status value_add_rule(struct grammar_builder *builder, struct grammar_value *value,
                                      const struct grammar_rule *rule);

#define ANY_LENGTH ((struct count_range){0, NO_LIMIT})

/* Whether a text of `count` characters that has led to the state can still end well. */
static inline bool text_is_viable(const struct text_rule *rule, uint32_t state, uint32_t count)
{
    size_t missing = count < rule->length.least ? rule->length.least - count : 0;
    uint32_t way_out = rule->ways_out[missing * rule->dfa->count + state];
    return way_out != NO_LIMIT && (uint64_t)count + way_out <= rule->length.most;
}

static inline bool text_may_end(const struct text_rule *rule, uint32_t state, uint32_t count)
{
    return rule->dfa->states[state].accepts && count >= rule->length.least;
}

static inline const struct grammar_value *array_item(const struct array_rule *rule, uint32_t index)
{
    return rule->items[MIN(index, rule->prefix_count)];
}

/* Keys are told apart by hashes of their characters. A collision only keeps a key from ending. */
#define EMPTY_KEY_HASH UINT64_C(0xcbf29ce484222325)
static inline uint64_t key_hash_add(uint64_t hash, int32_t character)
{
    return (hash ^ (uint64_t)character) * UINT64_C(0x100000001b3);
}

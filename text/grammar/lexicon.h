/* lexicon.h: a model's tokens, arranged for masks. Private to this folder.
 *
 * Most tokens are plain: a few whole characters, none of which has a meaning inside a string. They
 * cannot end a string, so whether one may come there depends on that string alone.
 *
 * Threads: it never changes. */
#pragma once

#include "text/grammar/dfa.h"
#include "text/grammar/store.h"

/* A longer token is never allowed. */
#define MAX_TOKEN_BYTES 255
#define MAX_PLAIN_CHARACTERS 32

#define PLAIN_RANGE_COUNT 6
extern const struct code_range plain_ranges[PLAIN_RANGE_COUNT];

/* A trie's nodes lie in depth-first order, so a walk is one loop. */
struct lexicon_node {
    uint32_t end;  /* the first node that is not below this one */
    int32_t id;    /* of the token that ends here, or -1 */
    uint8_t depth; /* how many bytes come before it */
    uint8_t byte;
};

struct lexicon_trie {
    struct lexicon_node *nodes;
    uint32_t count;
};

struct lexicon {
    struct arena arena;
    struct grammar_vocabulary vocabulary;
    struct lexicon_trie plain, others;

    /* Mask n has the plain tokens of at most n characters. */
    uint64_t *plain_up_to[MAX_PLAIN_CHARACTERS + 1];
};

MUST_CHECK enum status lexicon_create(struct grammar_vocabulary vocabulary, struct lexicon **out,
                                      struct error *err);
void lexicon_destroy(struct lexicon *lexicon); /* accepts NULL */

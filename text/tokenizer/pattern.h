/* pattern.h: what a pre-tokenizer splits on, or a normalizer replaces. No match is empty. */
#pragma once

#include "text/tokenizer/scratch.h"
#include "text/tokenizer/spec.h"

/* The expression of Qwen and Llama 3, which differ in how many digits make a word. */
#define GPT4_EXPRESSION(digits)                                          \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" digits \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

/* Those of Mistral's Tekken and of GPT-4o, which begin a word at each capital. */
#define CAPITALS "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define SMALL_LETTERS "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define CASED_EXPRESSION(ending, digits)                                       \
    "[^\\r\\n\\p{L}\\p{N}]?" CAPITALS "*" SMALL_LETTERS "+" ending             \
    "|[^\\r\\n\\p{L}\\p{N}]?" CAPITALS "+" SMALL_LETTERS "*" ending "|" digits \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define TEKKEN_EXPRESSION CASED_EXPRESSION("", "\\p{N}")
#define GPT4O_EXPRESSION CASED_EXPRESSION("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", "\\p{N}{1,3}")

struct match {
    size_t begin, end;
};

struct pattern {
    /* The first match from `position` on. If there is none, both its ends are the text's. */
    struct match (*scan)(const struct pattern *pattern, struct text text, size_t position);

    /* Optional: true only if no match holds both of these neighbours, and the matches on either
     * side of them do not depend on the other side. */
    bool (*separates)(int32_t left, int32_t right);

    bool leaves_no_gaps; /* each match begins where the search does */
    struct text literal; /* if it is one */
    unsigned classes;    /* if it matches any one character of these classes */
    size_t max_digits;   /* in one match, for scanners that limit them */
    struct regex *regex; /* instead of `scan` */
};

extern const struct pattern pattern_gpt2;          /* ByteLevel's own expression */
extern const struct pattern pattern_bert_words;    /* a punctuation mark, or a word between them */
extern const struct pattern pattern_words;         /* \w+|[^\w\s]+ */
extern const struct pattern pattern_nonwhitespace; /* \S+ */

struct pattern pattern_of_literal(struct text literal);
struct pattern pattern_of_classes(unsigned classes);

/* Fills a zeroed struct from the spec's "pattern". The expressions of well-known tokenizers become
 * scanners, which take linear time; any other goes to PCRE2. */
MUST_CHECK enum status pattern_load(struct tokenizer_loader *loader, const json_t *spec,
                                    struct pattern *pattern);
void pattern_fini(struct pattern *pattern);

MUST_CHECK enum status pattern_find(const struct pattern *pattern, struct scratch *scratch,
                                    struct text text, size_t position, struct match *match);

/* Whether each match is one character, and if so whether this is one that matches. */
bool pattern_is_one_character(const struct pattern *pattern);
bool pattern_matches_character(const struct pattern *pattern, int32_t character);

/* Whether it is " {2,}". */
bool pattern_is_repeated_space(const struct pattern *pattern);

/* regex.h: runs a tokenizer's regular expression, written for Oniguruma, on PCRE2.
 *
 * Where the two read an expression differently it is translated, or else refused. */
#pragma once

#include "text/tokenizer/scratch.h"

struct regex;

/* Refuses an expression that can match nothing. */
MUST_CHECK enum status regex_create(struct text source, struct regex **regex, struct error *err);

/* Accepts NULL. */
void regex_destroy(struct regex *regex);

/* The first match from `position` on. If there is none, both its ends are the text's. A search
 * that backtracks past PCRE2's limit is ST_INVALID. */
MUST_CHECK enum status regex_find(const struct regex *regex, struct scratch *scratch,
                                  struct text text, size_t position, size_t *begin, size_t *end);

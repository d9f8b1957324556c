/* detokenizer.h: the bytes that each token stands for in generated text.
 *
 * A text is its tokens' bytes end to end. A token may hold part of a character.
 *
 * Threads: it never changes, so any thread may use it. */
#pragma once

#include "text/tokenizer/tokenizer.h"

struct detokenizer;

/* ST_UNSUPPORTED, and named, if the tokenizer's decoder does more than give each token its bytes.
 * The tokenizer must outlast the result. */
MUST_CHECK enum status detokenizer_create(const struct tokenizer *tokenizer,
                                          struct detokenizer **out, struct error *err);
void detokenizer_destroy(struct detokenizer *detokenizer); /* accepts NULL */

/* A special token gives its spelling. An id that no token has gives no bytes. */
struct text detokenizer_bytes(const struct detokenizer *detokenizer, int32_t id);

/* Whether it is one of those that skip_special_tokens leaves out, such as "<|im_end|>". */
bool detokenizer_is_special(const struct detokenizer *detokenizer, int32_t id);

/* Whether a whole text loses a space at its start, as SentencePiece's do. */
bool detokenizer_drops_first_space(const struct detokenizer *detokenizer);

/* The lowest id with exactly these bytes, or -1. It looks at every token, so ask at load. */
int32_t detokenizer_find(const struct detokenizer *detokenizer, const char *bytes);

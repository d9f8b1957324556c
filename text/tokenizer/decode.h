/* decode.h: turns a whole list of tokens back into text, as transformers' tokenizers do. For text
 * that is written a token at a time, see detokenizer.h.
 *
 * Each gives valid UTF-8 in the arena, and takes time in proportion to it. Each fails as
 * tokenizer_check_decoder() does. */
#pragma once

#include "text/tokenizer/tokenizer.h"

/* ST_UNSUPPORTED, and named, if we cannot follow the tokenizer's decoder. */
MUST_CHECK enum status tokenizer_check_decoder(const struct tokenizer *tokenizer,
                                               struct error *err);

/* As decode(). An id that no token has is left out. */
MUST_CHECK enum status tokenizer_decode(const struct tokenizer *tokenizer, const int32_t *ids,
                                        size_t count, bool skips_special, struct arena *arena,
                                        struct text *out, struct error *err);

/* As convert_tokens_to_string(), from tokens as the vocabulary spells them, or any other valid
 * UTF-8. */
MUST_CHECK enum status tokenizer_join(const struct tokenizer *tokenizer, const struct text *tokens,
                                      size_t count, struct arena *arena, struct text *out,
                                      struct error *err);

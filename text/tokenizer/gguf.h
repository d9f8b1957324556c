/* gguf.h: the tokenizer that a GGUF file carries in its "tokenizer.ggml" keys. */
#pragma once

#include "formats/gguf.h"
#include "text/tokenizer/tokenizer.h"

/* ST_UNSUPPORTED names a kind of vocabulary, or a split, that we lack. The tokenizer keeps nothing
 * of `gguf`. Control tokens are the special ones, and add_special_tokens follows the file's
 * add_bos_token and add_eos_token. */
MUST_CHECK enum status tokenizer_load_gguf(const struct gguf *gguf, struct tokenizer **tokenizer,
                                           struct error *err);

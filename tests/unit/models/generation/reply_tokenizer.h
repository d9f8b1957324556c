/* reply_tokenizer.h: a small vocabulary for tests of replies. */
#pragma once

#include "text/tokenizer/tokenizer.h"

/* Token n is byte n. Then come special tokens, and words that cross the edges of JSON's values and
 * of markers. It lasts as long as the process. */
struct tokenizer *reply_tokenizer(void);

/* cut.h: a place where a text may be cut, so that its parts give the same tokens as the whole.
 *
 * Cuts are what lets a long text be truncated without reading it all. Each stage of a tokenizer
 * judges a cut by the characters around it, and passes on what it turns them into. A stage that
 * cannot be sure refuses. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct cut {
    int32_t left, right;
    int32_t before_left, after_right; /* NO_CHARACTER where they are not known */
    bool needs_exact_origins;
};

enum cut_verdict {
    CUT_REFUSED,
    CUT_PASSED_ON, /* harmless so far, but inside a piece: a later step must split there */
    CUT_SPLITS,
};

/* draft.h: guesses a sequence's next tokens from its own past. Private to this folder.
 *
 * If the last few tokens have stood there before, what followed them then may well follow now, as
 * when a text is being edited or quoted. A step computes the guesses too, at little cost while it
 * waits for memory. They count only as far as the sampler chooses the same, so no token changes. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* One sequence's. A zeroed one is new. */
struct drafter {
    size_t misses; /* drafts in a row of which nothing was right */
};

/* Writes up to `most` guesses after the `length` tokens, and returns how many. */
size_t drafter_guess(const struct drafter *drafter, int32_t *tokens, size_t length, size_t most);

static inline void drafter_learn(struct drafter *drafter, size_t accepted)
{
    drafter->misses = accepted > 0 ? 0 : drafter->misses + 1;
}

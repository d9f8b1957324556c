/* shortlist.h: keeps the best few of many choices, in time that grows with their number alone. */
#pragma once

#include <stdint.h>

#include "base/arena.h"

/* Of two with one score, the one with the lower numbers is better. */
struct scored_choice {
    float score;
    uint32_t first, last; /* a span's tokens; or in `first`, a token's id */
};

struct shortlist {
    struct scored_choice *choices;
    size_t count, wanted;
    float floor; /* a choice below it has no chance */
};

/* `wanted` is 1 or more. */
MUST_CHECK enum status shortlist_init(struct shortlist *list, size_t wanted, struct arena *arena,
                                      struct error *err);
void shortlist_clear(struct shortlist *list);
void shortlist_offer(struct shortlist *list, struct scored_choice choice);

/* Leaves no more than are wanted, best first. */
void shortlist_settle(struct shortlist *list);

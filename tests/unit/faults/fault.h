/* fault.h: makes the Nth of some kind of call fail, on whichever thread it is made.
 *
 * libcheck allocates too, so a test asserts nothing between fault_arm() and fault_disarm(). */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum fault_kind {
    FAULT_NONE,
    FAULT_ALLOCATION,
    FAULT_DEVICE,
};

struct injection {
    enum fault_kind kind;
    size_t number;   /* of the call that fails, from 1; with 0, calls are only counted */
    bool is_lasting; /* all later calls fail too */
};

void fault_arm(struct injection fault);

/* Returns how many calls of its kind there were. */
size_t fault_disarm(void);

/* Counts a call, and says whether it must fail. */
bool fault_strikes(enum fault_kind kind);
bool fault_is_armed(void);

/* allocator.c */

/* Has jansson's allocations fail, and be counted, as ours are. */
void allocator_include_jansson(void);

/* How many of the blocks that were allocated while a fault was armed have not been freed. */
size_t allocator_live_blocks(void);

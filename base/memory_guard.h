/* memory_guard.h: lets a thread refuse its own calls of memory_alloc().
 *
 * Linux grants memory that it does not have, and kills the process that then touches it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct memory_guard {
    bool (*admits)(struct memory_guard *guard, size_t size_bytes);
};

/* For this thread, from now on. NULL ends that. */
void memory_guard_set(struct memory_guard *guard);

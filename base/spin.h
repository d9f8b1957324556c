/* spin.h: waiting for what is likely to come sooner than a sleeping thread could wake. */
#pragma once

#include <sched.h>
#include <stdbool.h>

#include "base/clock.h"

/* Most gaps between two steps of a plan are shorter. From then on a spinning thread offers its
 * processor to others, such as the event loop or a client. */
#define SPIN_YIELD_AFTER_NS 4000

/* A few times what a wake-up costs. */
#define SPIN_LIMIT_NS 100000

/* Waits a moment, or returns false if it is time to sleep. `*since_ns` starts as 0. */
static inline bool spin(uint64_t *since_ns)
{
    uint64_t now_ns = clock_now_ns();
    if (*since_ns == 0)
        *since_ns = now_ns;
    if (now_ns - *since_ns > SPIN_LIMIT_NS)
        return false;

    if (now_ns - *since_ns > SPIN_YIELD_AFTER_NS)
        sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
    return true;
}

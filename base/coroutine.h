/* coroutine.h: a function that can pause at any depth of its calls, and go on later.
 *
 * It has a thread for its stack, but runs only while its owner waits in coroutine_resume(). So it
 * may use all that the owner may, and takes no processor that the owner does not give up. Each
 * call may come from another thread, one at a time. */
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>

#include "base/status.h"

struct coroutine {
    enum status (*run)(struct coroutine *coroutine);
    enum status status; /* what `run` has returned */
    bool has_returned, is_abandoned;
    pthread_t thread;
    sem_t resumed, paused;
};

/* `run` starts with the first coroutine_resume(). If this succeeds, end with coroutine_fini(). */
MUST_CHECK enum status coroutine_init(struct coroutine *coroutine,
                                      enum status (*run)(struct coroutine *coroutine),
                                      struct error *err);

/* One that has not returned is resumed once more, and sees its pause fail. */
void coroutine_fini(struct coroutine *coroutine);

/* Runs it until it pauses or returns. */
void coroutine_resume(struct coroutine *coroutine);

/* For `run`. ST_CANCELLED, with no message, if it is to return at once. */
MUST_CHECK enum status coroutine_pause(struct coroutine *coroutine);

/* thread.h: starts the threads that work behind the event loop. */
#pragma once

#include <pthread.h>
#include <signal.h>

#include "base/status.h"

/* Returns the mask to restore. Threads that a library starts meanwhile inherit the full one. */
sigset_t thread_block_signals(void);

/* The thread blocks all signals, so that they reach the loop. The name has at most 15 bytes. */
MUST_CHECK enum status thread_start(pthread_t *thread, const char *name, void *(*main)(void *),
                                    void *argument, struct error *err);

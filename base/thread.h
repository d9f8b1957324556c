/* thread.h: starts the threads that work behind the event loop. */
#pragma once

#include <pthread.h>

#include "base/status.h"

/* The thread blocks all signals, so that they reach the loop. The name has at most 15 bytes. */
MUST_CHECK enum status thread_start(pthread_t *thread, const char *name, void *(*main)(void *),
                                    void *argument, struct error *err);

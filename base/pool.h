/* pool.h: threads that help a caller with one job at a time.
 *
 * The caller always works too, and never waits for a helper to wake up: a job is a function that
 * takes work from a shared counter until none is left. Helpers spin briefly after a job, since the
 * next step of a model follows within microseconds, and then sleep. They block all signals.
 *
 * Threads: any may call pool_run(). One that finds the pool busy does its job alone. */
#pragma once

#include "base/status.h"

struct pool;

/* `threads` counts the caller, so 1 starts none. */
MUST_CHECK enum status pool_create(int threads, struct pool **out, struct error *err);
void pool_destroy(struct pool *pool);

/* Calls `job` with seat 0 on this thread, and with seats below `threads` on any helpers that come
 * before that call returns. No seat is given twice. Returns once all these calls have. */
void pool_run(struct pool *pool, int threads, void (*job)(void *context, int seat), void *context);

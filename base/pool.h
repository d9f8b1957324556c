/* pool.h: a fixed number of cores, shared among the threads that have work for them.
 *
 * A thread enters the pool, which gives it one core and makes it the leader of a team. It then runs
 * jobs, and the pool's helpers join the team on the cores that are left. A team alone may grow to
 * all the cores; several share them evenly, as far as each has use for its share.
 *
 * Invariants:
 *   - Leaders and helpers together never hold more cores than the pool has.
 *   - A leader never waits for a helper to wake up: it takes whatever nobody else has claimed.
 *   - A helper keeps its seat from job to job, and with it the same part of each job's claims.
 *   - Helpers spin briefly after a job, giving way to any other thread, and then sleep until they
 *     are called. They block all signals.
 *
 * Threads: any may enter. Only its leader uses a team. */
#pragma once

#include <stdint.h>

#include "base/status.h"

/* More leaders than this take turns. */
#define POOL_MAX_TEAMS 16

struct pool;
struct team;

/* One of the equal slices that a job is cut into. */
struct claim {
    int64_t number, count;
    int core; /* counts from 0; no two threads hold the same one */
};

struct team_job {
    void (*run)(const void *context, struct claim claim);
    const void *context;
    int64_t most_threads; /* that it has use for */
    int64_t least_claims; /* a helper can give up its core only between two claims */
    int64_t most_claims;  /* that are worth their cost, or 0; each thread still gets one */
};

/* Starts one helper fewer than `cores`. */
MUST_CHECK enum status pool_create(int cores, struct pool **out, struct error *err);
void pool_destroy(struct pool *pool);

/* Waits for a core, in order of arrival: for a helper to end its claim, or for a leader to leave.
 */
struct team *pool_enter(struct pool *pool);
void pool_leave(struct team *team);

/* How many threads a large job would get now. */
int team_reach(const struct team *team);

/* Runs each claim once, on this thread or on a helper, and returns when all are done. */
void team_run(struct team *team, const struct team_job *job);

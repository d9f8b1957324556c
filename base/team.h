/* team.h: what pool.c, which hands out cores, and team.c, which runs jobs on them, share. */
#pragma once

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/macros.h"
#include "base/pool.h"

/* Seat 0 is the leader's. Each has a cache line, which others write only to steal a claim. */
struct seat {
    alignas(CACHE_LINE_BYTES) atomic_uint_fast64_t next_ticket; /* of the part with its number */
    atomic_bool is_working;                                     /* its helper may be in the job */
    bool is_taken;                                              /* guarded by the pool's lock */
};

struct team {
    /* The line that helpers spin on. It is written to open a job and to close it. */
    alignas(CACHE_LINE_BYTES) atomic_int open_seats; /* those below may join; 0 between jobs */
    int parts;
    atomic_uint_fast64_t first_ticket; /* rises from job to job, so that no seat is ever reset */
    int64_t claims_per_part;
    void (*run)(const void *context, struct claim claim);
    const void *context;

    /* Seldom written, and only under the pool's lock. */
    alignas(CACHE_LINE_BYTES) atomic_int wanted; /* the seats that its recent jobs had use for */
    atomic_int share;                            /* the seats that it may fill */
    atomic_int reach;                            /* what its share would be if it wanted more */
    struct pool *pool;
    struct seat *seats;
    int seat_count;
    int leaders_core;
    bool is_led;

    /* For a leader whose helpers are slow to finish. */
    atomic_bool leader_sleeps;
    pthread_mutex_t lock;
    pthread_cond_t helper_finished;
};

/* Raises the team's `wanted`, and wakes helpers for the seats that this adds. Returns its share. */
int pool_call_helpers(struct team *team, int wanted);

/* Works in the team's jobs, and notes the first ticket of each. Returns true once none has come for
 * a while, and false once the seat is outside the team's share. */
bool team_serve(struct team *team, int seat, int core, uint64_t *last_job);

/* Whether a job is open to the seat, other than the one with that first ticket. */
static inline bool team_has_job(const struct team *team, int seat, uint64_t last_job)
{
    return seat < team->open_seats && team->first_ticket != last_job;
}

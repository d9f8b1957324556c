/* state.h: what scheduler.c and worker.c share.
 *
 * One lock guards every queue and job, and the lists. A job ends when it is neither waiting nor
 * running. Whoever makes that so, with the lock held, calls `done` after letting go of the lock. */
#pragma once

#include <pthread.h>

#include "scheduler/batcher.h"

struct queue {
    struct scheduler *scheduler;
    struct queue *next;
    const char *name;
    struct queue_policy policy; /* with no stream count of 0 */
    int running[MAX_DEVICES];   /* batches, on each device of the policy */
    struct batcher waiting;

    /* Stream time used, on a clock that skips the times when the queue was empty. */
    uint64_t service_ns;

    struct queue_stats stats;
    struct batch_tally tally;
};

struct worker {
    struct scheduler *scheduler;
    struct worker *next;
    struct device *device;
    int rank;        /* among its device's */
    uint32_t number; /* among all */

    struct meter meter;
    uint64_t started_ns; /* of its latest batch */
    uint64_t batches;
    int64_t peak_workspace_bytes;

    /* Its thread's own. */
    pthread_t thread;
    struct runner *runner;
    struct job_batch batch;
};

struct scheduler {
    struct scheduler_config config;
    pthread_mutex_t hiring; /* held while workers are added, which is slow */

    pthread_mutex_t lock;
    pthread_cond_t has_work;
    struct worker *workers;
    struct queue *queues;
    uint64_t service_ns;  /* of the queue that was chosen last */
    uint64_t deadline_ns; /* none is earlier */
    bool is_stopping;

    atomic_bool needs_flush;
    atomic_bool has_choosy_queues; /* some worker may be unable to serve some queue */
};

/* Sees to it that the device has this many workers. Call it without the lock. */
MUST_CHECK enum status workers_provide(struct scheduler *scheduler, struct device *device,
                                       int count, struct error *err);

/* Once they have been told to stop. */
void workers_end(struct scheduler *scheduler);

void workers_wake(struct scheduler *scheduler);

static inline int64_t device_batch_tokens(const struct scheduler *scheduler,
                                          const struct device *device)
{
    int64_t tokens = scheduler->config.max_batch_tokens;
    return tokens ? tokens : device->batch_tokens;
}

/* With the lock held. */

/* Keeps the first failure, and takes the job out of its queue. */
void job_fail(struct job *job, enum status status, const struct error *error);

/* Counts the job if it has ended, and returns whether it has. */
bool job_settle(const struct job *job, uint64_t now_ns);

/* Lets go of the lock meanwhile, if there are any. */
void jobs_expire(struct scheduler *scheduler, uint64_t now_ns);

/* state.h: what the scheduler's files share.
 *
 * One lock guards every queue and job, and the lists. A job ends when it is neither waiting nor
 * running. Whoever makes that so, with the lock held, calls `done` after letting go of the lock. */
#pragma once

#include <pthread.h>

#include "scheduler/batcher.h"

/* As a time to wake at. */
#define AWAKE 0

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

    _Atomic uint64_t wake_ns; /* when it next looks for work; it also spins on this, with no lock */
    pthread_cond_t is_called;
    bool knows_of_loss;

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
    struct worker *workers; /* the latest first */
    struct queue *queues;
    uint64_t service_ns;  /* of the queue that was chosen last */
    uint64_t deadline_ns; /* none is earlier */
    size_t job_count;
    bool is_stopping;
};

/* Sees to it that the device has this many workers. Call it without the lock. */
MUST_CHECK enum status workers_provide(struct scheduler *scheduler, struct device *device,
                                       int count, struct error *err);

/* Once they have run what is queued. Call it without the lock. */
void workers_end(struct scheduler *scheduler);

/* For what call_worker() returns. Best without the lock, which the worker needs at once. */
void worker_wake(struct worker *worker);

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

/* These end the jobs that are late, and those that have no device left. They let go of the lock
 * meanwhile, if there are any. */
void jobs_expire(struct scheduler *scheduler, uint64_t now_ns);
void jobs_fail_stranded(struct scheduler *scheduler);

/* The place of the worker's device in the queue's policy, or past its end. */
size_t place_of(const struct worker *worker, const struct queue *queue);

struct batch_limits limits_for(const struct worker *worker, const struct queue *queue);

/* The least served queue that is due, or else NULL and when to look again. */
struct queue *choose_queue(const struct worker *worker, uint64_t now_ns, uint64_t *wake_ns);

/* A sleeping worker that some queue needs, or NULL. One is enough, since it calls the next. */
struct worker *call_worker(struct scheduler *scheduler);

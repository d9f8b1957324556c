/* state.h: what the scheduler's files share.
 *
 * One lock guards every queue and job, and the lists. A job ends when it is neither waiting,
 * running, advancing to its next round nor paused before it. Whoever makes that so, with the lock
 * held, calls `done` after letting go of the lock.
 *
 * The policy is in admission.c, batcher.c, placement.c and turn.c. It is told the time and starts
 * no thread, so a test can drive it with a clock of its own. worker.c has the threads. */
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
    struct batcher gated;      /* only a list: no batch is taken from it */
    uint64_t hurried_since_ns; /* or 0 */
    struct pace pace;          /* of a device that has nothing else to do */

    /* Among the scheduler's active queues, which it may stay for a while once it is empty. */
    struct queue *next_active;
    bool is_active;

    /* Stream time used, on a clock that skips the times when the queue was empty. */
    uint64_t service_ns;

    struct queue_stats stats;
    struct batch_tally tally;
};

/* One batch's time on a stream. */
struct turn {
    struct queue *queue; /* NULL between batches */
    struct job_batch batch;
    uint64_t started_ns, suspended_ns;

    /* The jobs that it gives way to. */
    uint64_t priority;
    double most_interlude_ns;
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
    uint64_t batches;
    int64_t peak_workspace_bytes;

    /* These are also read with no lock, by the threads that compute its batch. */
    struct yield yield;
    _Atomic uint64_t progress_ns;    /* when the batch last showed any */
    _Atomic uint64_t undisturbed_ns; /* until when it gives way to nothing */
    _Atomic uint64_t arrivals_seen;  /* none of which it has to give way to */

    /* Its thread's own. */
    pthread_t thread;
    struct runner *runner;
    struct turn turn, interlude;
};

struct scheduler {
    struct scheduler_config config;
    pthread_mutex_t hiring; /* held while workers are added, which is slow */

    pthread_mutex_t lock;
    struct worker *workers; /* the latest first */
    struct queue *queues;
    struct queue *active;      /* has all those in which jobs wait; idle models cost nothing */
    _Atomic uint64_t arrivals; /* of jobs, so far */
    uint64_t service_ns;       /* of the queue that was chosen last */
    uint64_t deadline_ns;      /* none is earlier */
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

/* The queue's own limit of that name, or else the scheduler's. */
#define QUEUE_LIMIT(queue, name) \
    ((queue)->policy.name ? (queue)->policy.name : (queue)->scheduler->config.name)

static inline int64_t device_batch_tokens(const struct queue *queue, const struct device *device)
{
    int64_t tokens = QUEUE_LIMIT(queue, max_batch_tokens);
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

/* admission.c. Takes the job into the queue, or refuses it as scheduler_submit() does. */
MUST_CHECK enum status queue_admit(struct queue *queue, struct job *job, uint64_t now_ns,
                                   struct error *err);

/* Once an advancing job's `advance` has returned: queues its next round, which is never refused, or
 * pauses it, or else settles it. Returns whether it has ended. */
bool job_resume(struct job *job, enum status status, const struct error *error, uint64_t now_ns);

/* Queues the next round of a paused job, if enough of its output has been read and its gate is
 * open. */
void job_unpause(struct job *job, uint64_t now_ns);

/* Takes it out of whichever list of its queue it waits in, if any. */
void job_stop_waiting(struct job *job);

/* placement.c */

/* The place of the worker's device in the queue's policy, or past its end. */
size_t place_of(const struct worker *worker, const struct queue *queue);

struct batch_limits limits_for(const struct worker *worker, const struct queue *queue);

/* Takes the queues in which nothing waits off the active list. */
void drop_empty_queues(struct scheduler *scheduler);

/* The least served queue that is due, or else NULL and when to look again. */
struct queue *choose_queue(const struct worker *worker, uint64_t now_ns, uint64_t *wake_ns);

/* Likewise the job for which to suspend the worker's batch. */
struct job *choose_interlude(const struct worker *worker, uint64_t now_ns, uint64_t *wake_ns);

/* A sleeping worker that some queue needs, or NULL. One is enough, since it calls the next. */
struct worker *call_worker(struct scheduler *scheduler);

/* turn.c. The ends move the jobs that have ended or are advancing to the front of the batch,
 * and count them. */

void turn_begin(struct worker *worker, struct queue *queue, uint64_t now_ns);
size_t turn_end(struct worker *worker, uint64_t now_ns);

/* With no lock: whether to try an interlude. */
bool turn_may_give_way(const struct worker *worker, uint64_t now_ns);

/* Suspends the worker's batch and takes another, unless no job is short enough. */
bool interlude_begin(struct worker *worker, uint64_t now_ns);
size_t interlude_end(struct worker *worker, uint64_t now_ns);

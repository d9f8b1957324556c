/* scheduler.h: runs tasks in batches, on one worker thread for each device stream.
 *
 * Each model has a bounded queue. A free worker takes a batch from the queue that has had the
 * least service, so batches grow with load and nobody waits on an idle stream.
 *
 * Threads: any thread may call these functions, and none of them blocks for long, except
 * scheduler_destroy(). */
#pragma once

#include <stdatomic.h>

#include "graph/task.h"
#include "kernels/devices.h"

struct scheduler;
struct queue;

struct scheduler_config {
    const struct device_set *devices; /* outlive the scheduler */
    size_t max_queue_requests;        /* waiting jobs, for each model */
    int64_t max_batch_tokens;         /* 0: each device's own choice */
    size_t max_workspace_bytes;
};

struct job {
    /* Set by the submitter, in an otherwise zeroed job. */
    const struct task *tasks; /* at least one, all of one program */
    size_t task_count;

    /* Runs exactly once for an accepted job, on any thread, with no lock held. The scheduler does
     * not touch the job afterwards. */
    void (*done)(struct job *job);

    /* The outcome, for `done`. */
    enum status status;
    struct error error;

    /* The scheduler's own, guarded by its lock. */
    struct queue *queue;
    struct job *next, *previous;
    bool is_waiting;
    size_t next_task; /* with next_item: the first item that no batch has taken */
    int64_t next_item;
    int64_t items_taken, items_running;
    uint64_t submitted_ns, started_ns;
    atomic_bool abandoned; /* cancelled or failed; read by workers between steps, with no lock */
};

/* Totals since the queue was made, and `pending`. */
struct queue_stats {
    uint64_t successes, failures, cancellations; /* accepted jobs, by outcome */
    uint64_t items;                              /* of the jobs that succeeded */
    uint64_t batches;
    uint64_t pending;    /* jobs that have not started, now */
    uint64_t queue_ns;   /* from submission to start, summed over the jobs that succeeded */
    uint64_t compute_ns; /* from start to end, likewise */
};

MUST_CHECK enum status scheduler_create(const struct scheduler_config *config,
                                        struct scheduler **out, struct error *err);

/* Runs what is still queued, ends the workers and frees the queues. Accepts NULL. */
void scheduler_destroy(struct scheduler *scheduler);

/* The size at which a batch is full, on the device that takes the largest. */
int64_t scheduler_batch_tokens(const struct scheduler *scheduler);

MUST_CHECK enum status scheduler_add_queue(struct scheduler *scheduler, struct queue **out,
                                           struct error *err);

/* Takes the job, or refuses it with ST_UNAVAILABLE if the queue is full. It wakes no worker: call
 * scheduler_flush() after a round of submissions, which then costs one wake-up, not one each. */
MUST_CHECK enum status scheduler_submit(struct queue *queue, struct job *job, struct error *err);
void scheduler_flush(struct scheduler *scheduler);

/* Asks for a submitted job to end early, with ST_CANCELLED. `done` still runs, perhaps inside this
 * call. Harmless if the job has ended, so long as its memory and its queue remain. */
void scheduler_cancel(struct job *job);

struct queue_stats scheduler_stats(struct queue *queue);

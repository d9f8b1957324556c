/* scheduler.h: runs tasks in batches, on one worker thread for each device stream.
 *
 * Each model has a bounded queue. A free worker takes a batch from the queue that has had the
 * least service, so batches grow with load and, unless a queue asks for a delay, nobody waits on an
 * idle stream.
 *
 * Work is the unit: a task's cost, at the pace that its model's batches have been measured at.
 *   - A job is refused at once if the work ahead of it would keep it waiting too long.
 *   - A job passes those that are several times its size, and the rest run in order of arrival.
 *     The oldest has a share of the batches whatever comes, so every job ends.
 *   - On the CPU, a long batch is suspended for a short job of any model: an interlude.
 *   - Jobs that keep pace, such as running streams of tokens, are all in every batch of their
 *     program, and leave only a little room in it for other work.
 *
 * A job whose output is not being read, or whose gate is closed, is paused between two rounds. It
 * is then on no stream, and delays nobody. One behind a gate still counts against the queue's
 * bounds.
 *
 * A batch that fails takes only its own jobs with it. If its device is lost, later batches go to
 * the others, and the jobs of a queue that has none left end with ST_UNAVAILABLE.
 *
 * Threads: any thread may call these functions, and none of them blocks for long, except
 * scheduler_add_queue(), which may start workers, and scheduler_destroy(). */
#pragma once

#include <stdatomic.h>

#include "base/clock.h"
#include "base/gate.h"
#include "base/trace.h"
#include "graph/runtime/task.h"
#include "kernels/devices.h"
#include "scheduler/statistics.h"

/* Of one device. More would only take turns. */
#define MAX_STREAMS 16

#define NO_DEADLINE UINT64_MAX

/* Enough that a reader who keeps up seldom pauses its job. */
#define MAX_UNREAD_BYTES ((size_t)128 * 1024)

#define MAX_HURRIED_PAUSE_NS (UINT64_C(30) * NS_PER_SECOND)

struct scheduler;
struct queue;

struct scheduler_config {
    const struct device_set *devices; /* outlive the scheduler */
    size_t max_queue_requests;        /* waiting jobs, for each model */
    uint64_t max_queue_ns;            /* of estimated waiting; 0: no limit */
    uint64_t yield_after_ns;          /* how long a batch runs before, and between, interludes */
    int64_t max_batch_tokens;         /* 0: each device's own choice */
    int64_t max_item_cost;            /* 0: no limit */
    size_t max_workspace_bytes;
    struct trace *trace; /* optional */
};

/* Zeroed but for its devices, it asks for nothing special. */
struct queue_policy {
    struct device_set devices; /* those that its programs have plans for */
    int streams[MAX_DEVICES];  /* the most batches at once on each; 0 is the device's own choice */

    int64_t max_batch_items; /* 0: no limit */
    uint64_t max_delay_ns;   /* how long a job may wait for others while a stream is idle... */
    int64_t enough_items;    /* ...unless a batch would be full, or this many items are waiting */

    /* Each that is not 0 takes the place of the scheduler's. */
    size_t max_queue_requests;
    uint64_t max_queue_ns;
    int64_t max_batch_tokens, max_item_cost;
};

struct job {
    /* Set by the submitter, in an otherwise zeroed job. */
    const struct task *tasks; /* at least one, all of one program */
    size_t task_count;
    uint64_t priority;    /* lower goes first */
    uint64_t deadline_ns; /* if it has not started by then, it ends with ST_EXPIRED; 0 for none */
    size_t max_peers;     /* it is refused if this many of its priority wait; 0 for no limit */

    /* Its request has had a job computed already, which a refusal would waste. So it is taken even
     * by a full queue. */
    bool is_continuation;

    struct round_traits round;
    struct batch_log *batch_log; /* optional: zeroed, and the scheduler's until `done` */

    /* Optional. `advance` may close it, and its `on_open` calls scheduler_reconsider(). */
    const struct gate *gate;

    /* Optional. Runs on a worker, with no lock held, each time that all the tasks have been
     * computed. It replaces them by those of the next round, or by none, which ends the job. */
    enum status (*advance)(struct job *job, struct error *err);

    /* The memory of the output that `advance` has emitted and nobody has read yet. It adds to this
     * before it hands that over. With MAX_UNREAD_BYTES or more, the next round waits. */
    atomic_size_t unread_bytes;

    /* Runs exactly once for an accepted job, on any thread, with no lock held. The scheduler does
     * not touch the job afterwards. */
    void (*done)(struct job *job);

    /* The outcome, for `done`. */
    enum status status;
    struct error error;
    uint64_t submitted_ns, started_ns; /* the second is 0 if it never did */

    /* The scheduler's own, guarded by its lock. */
    struct queue *queue;
    struct job *next, *previous;
    bool is_waiting, is_advancing, is_paused;
    bool is_held;                        /* waiting, but behind tasks of its own that are running */
    bool is_gated;                       /* paused, and waiting among its queue's `gated` */
    uint64_t paused_since_ns, paused_ns; /* of the latest pause, and of all that have ended */
    uint64_t hurried_pause_ns;           /* the part of that which its queue was in a hurry for */
    double cost, cost_left; /* of this round and the later ones, and of what no batch has taken */
    size_t next_task;       /* with next_item: the first item that no batch has taken */
    int64_t next_item;
    int64_t items_taken, items_running;
    atomic_bool abandoned; /* cancelled or failed; read by workers between steps, with no lock */
};

MUST_CHECK enum status scheduler_create(const struct scheduler_config *config,
                                        struct scheduler **out, struct error *err);

/* Runs what is still queued, ends the workers and frees the queues. Accepts NULL. */
void scheduler_destroy(struct scheduler *scheduler);

/* The name, which is for traces, must outlast the queue. */
MUST_CHECK enum status scheduler_add_queue(struct scheduler *scheduler, const char *name,
                                           const struct queue_policy *policy, struct queue **out,
                                           struct error *err);

/* For a queue whose end somebody waits for. It ends the queue's delay, for good. A job that is then
 * paused for its reader for MAX_HURRIED_PAUSE_NS in all fails after its next round. */
void scheduler_hurry(struct queue *queue);

/* Once all its jobs have ended. Accepts NULL. */
void scheduler_remove_queue(struct queue *queue);

/* Takes the job, or refuses it: with ST_TOO_LARGE if an item costs too much, with ST_EXPIRED
 * if it could not start by its deadline, and with ST_UNAVAILABLE if the queue is full. It wakes no
 * worker: call scheduler_flush() after a round of submissions, which then costs one wake-up, not
 * one each. */
MUST_CHECK enum status scheduler_submit(struct queue *queue, struct job *job, struct error *err);
void scheduler_flush(struct scheduler *scheduler);

/* Asks for a submitted job to end early, with ST_CANCELLED. `done` still runs, perhaps inside this
 * call. Harmless if the job has ended, so long as its memory and its queue remain. */
void scheduler_cancel(struct job *job);

/* Takes that much off the job's `unread_bytes`, which may end its pause. Harmless if the job has
 * ended, on the same terms. */
void scheduler_note_read(struct job *job, size_t size_bytes);

/* Ends the job's pause, if nothing calls for it any longer. Harmless on the same terms. */
void scheduler_reconsider(struct job *job);

/* Ends the jobs whose deadline has passed, and returns the next one, or NO_DEADLINE. Workers do so
 * before each batch; this is for answering promptly while they are all busy. */
uint64_t scheduler_expire(struct scheduler *scheduler);

/* Adds to the queue's statistics a job that was computed elsewhere, as one batch with no wait. */
void scheduler_count_job(struct queue *queue, int64_t items, uint64_t compute_ns);

/* Questions */

/* Whether one is left that is not lost: of the serving devices, and of the queue's. */
bool scheduler_has_device(const struct scheduler *scheduler);
bool queue_has_device(const struct queue *queue);

/* Those that are waiting, running or paused. */
size_t scheduler_count_jobs(struct scheduler *scheduler);

/* The size at which a batch is full, on the queue's device that takes the largest. */
int64_t queue_batch_tokens(const struct queue *queue);

struct queue_stats scheduler_stats(struct queue *queue);
void scheduler_tally(struct queue *queue, struct batch_tally *out);
struct device_stats scheduler_device_stats(struct scheduler *scheduler,
                                           const struct device *device);

/* Whether a batch has made no progress for that long. On a GPU, only its end is progress. */
bool scheduler_has_stalled(struct scheduler *scheduler, uint64_t patience_ns);

/* The device of the stream with this number, as traces give it, or NULL. They count from 0. */
const struct device *scheduler_stream_device(struct scheduler *scheduler, uint32_t number);

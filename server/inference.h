/* inference.h: the life of one inference request, whichever API it came by.
 *
 *     decode -> bind -> submit -> (the scheduler runs it) -> encode -> finish
 *
 * An API supplies the first step and the last two. Each step runs on the loop if it is quick, and
 * otherwise on libuv's thread pool, so that the loop never computes or blocks.
 *
 * Invariants:
 *   - `finish` runs exactly once, on the loop, and is the last use of the inference.
 *   - Each inference adds to exactly one of its model's counters, if it finds a model. */
#pragma once

#include "server/catalog/catalog.h"
#include "server/mailbox.h"

/* What the inferences of one loop share. */
struct dispatcher {
    /* Set before dispatcher_init(), in an otherwise zeroed struct. */
    uv_loop_t *loop;
    const struct catalog *catalog;
    struct trace *trace;
    size_t max_request_texts;

    uint32_t traced_count;
    struct mailbox mailbox;
    uv_prepare_t flush; /* active from a submission until the loop is about to wait */
    uv_timer_t expiry;  /* for the earliest deadline */
    uint64_t expiry_ns;
    uv_work_t warm_up;
};

struct inference;

struct inference_ops {
    /* Any thread. Fills in `request`, and `served` if the body names the model. If it leaves
     * no model, it has worded the reply too, and `finish` is next. */
    enum status (*decode)(struct inference *inference, struct error *err);

    /* Any thread. Words the reply from `binding`, which holds the results. */
    enum status (*encode)(struct inference *inference, struct error *err);
    bool (*is_slow_to_encode)(const struct inference *inference);

    void (*finish)(struct inference *inference, enum status status, const struct error *err);
};

/* An API embeds it in a struct of its own. */
struct inference {
    /* Set by the API, in an otherwise zeroed inference. */
    const struct inference_ops *ops;
    struct dispatcher *dispatcher;
    struct served_model *served; /* a reference, or NULL for `decode` to acquire one */
    struct arena *arena;
    bool is_slow_to_decode;
    const char *reply_encoding; /* if `encode` will compress */

    struct request request;
    struct binding binding;

    /* This module's own, but the API may give the job a deadline. The job's status and error are
     * those of every step. */
    struct job job;
    struct letter letter;
    uv_work_t work;
    uint64_t started_ns, encoding_since_ns;
    enum failure_reason reason; /* if it fails */
    bool came_while_draining, is_decoded, is_submitted, is_cancelled;
};

MUST_CHECK enum status dispatcher_init(struct dispatcher *dispatcher, struct error *err);

/* Once its inferences have finished. The loop must then run once more. */
void dispatcher_fini(struct dispatcher *dispatcher);

/* Refuses a request with more texts than the limit. Any thread. */
MUST_CHECK enum status dispatcher_admit_texts(const struct dispatcher *dispatcher, size_t count,
                                              struct error *err);

/* `finish` may run inside this call. */
void inference_start(struct inference *inference);

/* Stops the work as soon as it can. `finish` runs later, with ST_CANCELLED. */
void inference_cancel(struct inference *inference);

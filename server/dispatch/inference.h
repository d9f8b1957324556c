/* inference.h: the life of one inference request, whichever API it came by.
 *
 *     decode -> the model's stages, on the host and through the scheduler -> encode -> finish
 *
 * An API supplies the first step and the last two. Each step runs on the loop if it is quick
 * (base/quick.h), and otherwise on libuv's thread pool, so that the loop never computes or blocks.
 *
 * A decoupled model also emits pieces of the reply. The worker encodes each and posts it to the
 * loop, which sends them one at a time. Until then they count as the job's unread output, so a slow
 * reader pauses the job.
 *
 * An ensemble's steps are inferences too (ensemble.h), and a request to a stateful model first
 * waits for its turn (turns.h).
 *
 * Invariants:
 *   - The step after a graph waits until the graph's pieces have been sent.
 *   - `finish` runs exactly once, on the loop, and is the last use of the inference.
 *   - Each inference adds to exactly one of its model's counters, if it finds a model. */
#pragma once

#include "base/buffer.h"
#include "base/quick.h"
#include "models/binding.h"
#include "server/catalog/members.h"
#include "server/dispatch/mailbox.h"
#include "server/telemetry/request_trace.h"

/* What the inferences of one loop share. */
struct dispatcher {
    /* Set before dispatcher_init(), in an otherwise zeroed struct. */
    uv_loop_t *loop;
    struct catalog *catalog;
    struct trace *trace;

    uint32_t traced_count;
    struct mailbox mailbox;
    uv_prepare_t flush; /* active from a submission until the loop is about to wait */
    uv_timer_t expiry;  /* for the earliest deadline, or end of an idle sequence */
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
    double (*encoding_ns)(const struct inference *inference); /* about how long that takes */

    void (*finish)(struct inference *inference, enum status status, const struct error *err);

    /* For an API that can answer in pieces; without them, a decoupled model is refused. The first
     * runs on a worker, and words a piece from `binding`, using no arena but the buffer's. The
     * second runs on the loop, and is answered by inference_piece_sent(). */
    enum status (*encode_piece)(struct inference *inference, struct buffer *out, struct error *err);
    void (*send_piece)(struct inference *inference, const struct buffer *piece);

    /* Optional, on the loop: the scheduler has taken the job. */
    void (*note_admitted)(struct inference *inference);

    /* Optional, on the loop, and perhaps more than once: the request has joined its sequences, or
     * has none. So no request that starts from now on can get before it in one. */
    void (*note_placed)(struct inference *inference);
};

/* An API embeds it in a struct of its own. */
struct inference {
    /* Set by the API, in an otherwise zeroed inference. */
    const struct inference_ops *ops;
    struct dispatcher *dispatcher;
    struct served_model *served; /* a reference, or NULL for `decode` to acquire one */
    struct model *model;         /* optional: a role of that model, which `decode` has chosen */
    struct arena *arena;
    double decoding_ns;
    const char *reply_encoding;          /* if `encode` will compress */
    struct request_trace *request_trace; /* if the request is sampled */
    bool has_waited;                     /* for its model to load, so it was accepted earlier */

    /* The request to an ensemble holds its members. For a step they are set, with the request that
     * the client sent. */
    struct member_list members;
    struct inference *root;

    struct request request;
    struct binding binding;

    /* This module's own, but the API may give the job a deadline. The job's status and error are
     * those of every step. */
    struct job job;
    struct loop_message message;
    uv_work_t work;
    struct reply_piece *first_piece, *last_piece; /* on the loop; the first is being sent */
    struct step_runner *steps;                    /* of an ensemble */
    struct sequence_party party;
    uint64_t started_ns, encoding_since_ns;
    uint64_t joined_ns;          /* its sequences; 0 until then, or with none */
    uint64_t first_submitted_ns; /* 0 until then: a request may take several jobs, or none */
    enum failure_reason reason;  /* if it fails */
    enum phase {
        PHASE_DECODE,
        PHASE_JOIN,
        PHASE_HOST_STAGES,
        PHASE_GRAPH,
        PHASE_MEMBERS,
        PHASE_ENCODE,
        PHASE_END,
    } phase;
    bool came_while_draining, is_submitted, has_job_ended, is_cancelled;
    bool is_running_steps;
};

MUST_CHECK enum status dispatcher_init(struct dispatcher *dispatcher, struct error *err);

/* Once its inferences have finished. The loop must then run once more. */
void dispatcher_fini(struct dispatcher *dispatcher);

/* `finish` may run inside this call. */
void inference_start(struct inference *inference);

/* The bytes that `send_piece` was given are no longer needed. What follows runs later. */
void inference_piece_sent(struct inference *inference);

/* Stops the work as soon as it can. `finish` runs later, with ST_CANCELLED. */
void inference_cancel(struct inference *inference);

/* stateful.h: Triton's sequence batching, as the model sees it.
 *
 * A stateful model wraps an ordinary one, and supplies some of its inputs itself: controls, which
 * tell where in its sequence a request stands, and states, each of which is an output of the
 * request before. So the graph stays a function, and batches with other sequences as any other
 * does.
 *
 * The model keeps nothing. Its driver gives each binding a turn, with the state so far, and takes
 * the next one from it. Not here: storing states, and ordering requests (scheduler/sequences.h). */
#pragma once

#include "models/repository/config.h"

/* Triton's limit. */
#define MAX_SEQUENCE_ID_BYTES 128

/* What a request's parameters say of its sequence. */
struct sequence_marks {
    uint64_t number;  /* its id... */
    const char *text; /* ...unless this is not NULL */
    bool starts, ends;
};

/* All the states of one sequence, in one block from malloc(). */
struct sequence_state {
    size_t size_bytes; /* of the block */
    struct tensor tensors[];
};

struct sequence_turn {
    /* Set by the driver, in an otherwise zeroed turn. */
    struct sequence_marks marks;
    const struct sequence_state *state; /* NULL for the initial one */

    /* The driver's to free. The model leaves it NULL if it has no state, or the sequence ends. */
    struct sequence_state *next_state;

    struct tensor **results; /* the model's own */
};

struct control_port {
    size_t input; /* among the inner model's, as are all the places below */
    Inference__ModelSequenceBatching__Control__Kind kind;
    double values[2]; /* for false and true */
};

struct state_port {
    size_t input, output;
    struct shape shape; /* with -1 where it may change */
    struct tensor initial;
};

struct stateful {
    struct model model;
    struct model *inner;
    size_t *input_places, *output_places; /* of each of the ports that clients see */

    struct control_port *controls;
    struct state_port *states;
    size_t control_count, state_count;

    bool has_batch_axis;
    uint64_t max_idle_ns;

    /* Equal for models that can go on from each other's states: the same weights, wired alike. */
    uint64_t identity;
};

/* Replaces `*model` with its stateful form, which owns it, and lives in the configuration's arena.
 */
MUST_CHECK enum status stateful_wrap(struct model **model, struct config *config,
                                     struct error *err);

/* Refuses a request that names no sequence. The marks last as long as the request. */
MUST_CHECK enum status sequence_marks_read(const struct request *request, const char *model_name,
                                           struct sequence_marks *out, struct error *err);

/* For stateful_wrap(). */
extern const struct stage *const stateful_stages;

/* binding.h: one request on its way through a model's stages.
 *
 * A stage is host work, such as tokenizing, or a graph. Whoever drives a binding calls
 * binding_proceed() until it is done, and computes its tasks whenever it has some:
 *
 *     binding_init -> binding_proceed -> STOP_FOR_HOST:    again, on a thread that may block
 *                                        STOP_FOR_GRAPH:   compute the tasks, and further rounds
 *                                        STOP_FOR_MEMBERS: run an ensemble's steps
 *                                        STOP_AT_END:      the outputs are complete
 *
 * It may be given up between any two calls, so no stage needs to know of cancelling.
 *
 * Threads: any may drive it, one at a time. It must not move. */
#pragma once

#include "base/gate.h"
#include "models/model.h"

/* Where the binding is in one model. A stage may be another model, whose cursor then stands above.
 */
struct cursor {
    struct model *model;
    const struct stage *next;
    const struct cursor *caller;
};

struct binding {
    /* To compute now; all of one program. */
    struct task *tasks;
    size_t task_count;

    struct round_traits round;
    struct gate gate; /* while it is closed, the next round waits */

    /* Optional, with the tasks: see binding_next_round(). */
    enum status (*advance)(struct binding *binding, struct error *err);

    /* Set by a driver that can answer in pieces. Takes a copy of the outputs as they are now, as a
     * piece of the reply. It is called inside binding_next_round(). */
    enum status (*emit)(struct binding *binding, struct error *err);

    /* Set by a driver that traces. A stage with a name has just run, or a slice of it. */
    void (*note_stage)(struct binding *binding, const char *name, uint64_t start_ns);

    /* Set by the driver of a stateful model: the request's place in its sequence. */
    struct sequence_turn *turn;

    /* From an ensemble, for the driver to fill in: see ensemble/ensemble.h. */
    struct ensemble_flow *flow;

    bool is_reader_behind; /* after an emit: the next round will wait until it catches up */

    /* What to answer in the end: the outputs asked for, in the order asked. */
    struct named_tensor *outputs;
    size_t *output_ports; /* the place of each among the model's */
    size_t output_count;

    struct usage {
        size_t input_tokens; /* after truncation; 0 for a model that takes none */
        size_t truncated_inputs;
    } usage;

    const struct generation *generation; /* from a generator, once its first stage has begun */

    /* The rest is for the stages. */
    const struct request *request;
    struct arena *arena;
    struct cursor cursor;
    bool may_block, repeats, is_computing;

    /* The request, sorted by the ports of the model that it is in. */
    struct tensor *inputs;   /* absent where an optional one was left out */
    bool *is_wanted;         /* for each output */
    struct tensor **results; /* likewise: its tensor in `outputs`, if it is wanted */

    /* What one stage leaves for the next, and optionally how to free what it holds outside the
     * arena. */
    void *state;
    void (*release_state)(void *state);
};

enum stop {
    STOP_FOR_HOST,
    STOP_FOR_GRAPH,
    STOP_FOR_MEMBERS,
    STOP_AT_END,
};

/* The model, the request and the arena must outlast the binding. */
void binding_init(struct binding *binding, struct model *model, const struct request *request,
                  struct arena *arena);

/* The outputs stay, in the arena. Safe on a zeroed binding, and twice. */
void binding_fini(struct binding *binding);

/* Runs stages until it has to stop. Without `may_block` it does only what is quick. With it, long
 * work is done a slice at a time, so that requests can take turns. */
MUST_CHECK enum status binding_proceed(struct binding *binding, bool may_block, enum stop *stop,
                                       struct error *err);

/* Blocks until the binding stops for a graph or at its end. */
MUST_CHECK enum status binding_proceed_alone(struct binding *binding, enum stop *stop,
                                             struct error *err);

/* Once the tasks have been computed, replaces them by those of the graph's next round, or by none.
 * It is quick, so it can run on the thread that computed them. */
MUST_CHECK enum status binding_next_round(struct binding *binding, struct error *err);

/* stage.h: the steps that a model is made of. Private to models/.
 *
 * A model lists its stages, and a zeroed one ends the list. Before the first, the binding has
 * matched the request with the model's ports, and named its outputs. By the last, they have their
 * tensors.
 *
 * A host stage before a graph leaves the tasks for it in the binding. */
#pragma once

#include "base/quick.h"
#include "models/binding.h"

struct stage {
    /* A host stage's work. If that may be slow, it first asks stage_may_spend(). If it may be long,
     * it does STAGE_SLICE_NS of it and sets the binding's `repeats`, to be run again.
     *
     * A graph needs none. If it has one, that runs after each round, must be quick, and leaves the
     * tasks of the next round, or none. */
    enum status (*run)(struct binding *binding, struct error *err);
    bool is_graph;
    bool is_members; /* the driver runs the binding's `flow`; it has no function */

    const char *name; /* in traces: a literal, for a host stage that can take long; else NULL */
};

/* Long beside a change of threads, and short beside a client's patience. */
#define STAGE_SLICE_NS 2000000

/* ST_WOULD_BLOCK if work of that cost has to wait for another thread. The stage passes that on,
 * having changed nothing, and is then run again. */
MUST_CHECK enum status stage_may_spend(const struct binding *binding, double cost_ns);

/* For a decoupled model's graph, after a round: sends the binding's outputs ahead, as a piece of
 * the reply. They must be few enough to be encoded quickly, and are free to change afterwards. The
 * outputs that the model ends with are its last piece.
 *
 * The arena is freed only with the request, so a graph of many rounds reuses its tasks' memory. */
MUST_CHECK static inline enum status stage_emit(struct binding *binding, struct error *err)
{
    return binding->emit(binding, err);
}

/* For a host stage: the model goes on at that one of its own stages, earlier or later. */
static inline void stage_go_to(struct binding *binding, const struct stage *stage)
{
    binding->cursor.next = stage;
}

/* Has the stages of another model run next, and then the rest of this one's. The binding's
 * `inputs`, `is_wanted` and `results` must be sorted for that model. */
MUST_CHECK enum status stage_call_model(struct binding *binding, struct model *model,
                                        struct error *err);

/* Leaves the one task that runs the program on the request. The program takes all inputs, or
 * else those that are present, in the order of their ports. Its outputs are named after ports, and
 * in their order too, and each port that is wanted has one. */
MUST_CHECK enum status stage_bind_program(struct binding *binding, struct program *program,
                                          struct error *err);

/* After the graph, if the program has late sizes: takes the outputs that the run has allocated. */
void stage_take_outputs(struct binding *binding, const struct program *program);

/* ports.c: the stage that comes before any model's own. */
MUST_CHECK enum status stage_match_ports(struct binding *binding, struct error *err);

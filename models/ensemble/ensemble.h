/* ensemble.h: Triton's ensemble: a model whose steps are requests to other models, its members.
 *
 * The steps are wired by named tensors, each of which is an input or is written by one step. An
 * ensemble knows its members only by name and holds none of them, so they can be replaced under it.
 * Whoever drives its binding finds the members, and at STOP_FOR_MEMBERS does this for each step:
 *
 *     flow_is_due -> flow_begin_step -> the member answers that request -> flow_end_step
 *
 * Threads: an ensemble is constant. A flow belongs to its binding. */
#pragma once

#include "models/binding.h"
#include "models/repository/config.h"

/* With those of the ensembles that it calls. One event loop starts them all. */
#define MAX_ENSEMBLE_STEPS 256

#define NO_STEP SIZE_MAX

/* One entry of an input_map or an output_map. */
struct wire {
    const char *port; /* the member's */
    size_t tensor;    /* among the ensemble's */
    const void *part; /* of the configuration, for messages */
};

struct ensemble_step {
    const char *model_name;
    int64_t version; /* below 0 for the latest */
    struct wire *inputs, *outputs;
    size_t input_count, output_count;
    const void *part;
};

struct ensemble_tensor {
    const char *name;
    size_t step;      /* that writes it; NO_STEP for an input */
    const char *port; /* by which it does */
};

struct ensemble {
    struct model model;
    const struct config *config;

    struct ensemble_step *steps; /* each after those whose outputs it reads */
    size_t step_count;
    struct ensemble_tensor *tensors; /* the inputs come first, in their order */
    size_t tensor_count;
    size_t *output_tensors; /* for each of the model's outputs */
};

/* wiring.c: checks all that needs no member. The model lives in the configuration's arena, and has
 * yet to be given to config_apply(). */
MUST_CHECK enum status ensemble_create(const char *name, struct config *config,
                                       const struct model_config *model_config, struct model **out,
                                       struct error *err);

/* matching.c */

/* The member or its twin, whichever has the step's inputs. */
struct model *ensemble_step_role(const struct ensemble_step *step, struct model *member);

/* Whether the names, datatypes and shapes fit, given the role of each step. It is quick. */
MUST_CHECK enum status ensemble_match(const struct ensemble *ensemble, struct model *const *roles,
                                      struct error *err);

/* NULL if there is none. */
const struct port *port_named(const struct port *ports, size_t count, const char *name);

/* Gives a shape the rank of a port, by adding or dropping one axis of size 1: the batch axis,
 * between a model that has it and one that does not, or the one by which Triton writes [N] as
 * [N,1]. False, with the shape unchanged, if it cannot fit the port. */
bool shape_adapt(struct shape *shape, const struct shape *port);

/* flow.c: one request on its way through the steps. */

extern const struct stage *const ensemble_stages;

struct ensemble_flow {
    const struct ensemble *ensemble;
    struct flowing_tensor {
        struct tensor tensor; /* absent for an optional input that was left out */
        bool is_written;
        size_t readers; /* the steps that have yet to end, and the reply */
    } * tensors;
    bool *is_waiting; /* for each step: it is needed, and has not begun */
};

/* Chooses the steps that the wanted outputs need. `must_run` marks, for each, any that are needed
 * for their effect. */
void flow_plan(struct ensemble_flow *flow, const bool *must_run);

/* Whether the step is needed, has not begun, and has its inputs. */
bool flow_is_due(const struct ensemble_flow *flow, size_t place);

/* Fills in the inputs and outputs of the request to the member. */
MUST_CHECK enum status flow_begin_step(struct ensemble_flow *flow, size_t place,
                                       const struct model *role, struct arena *arena,
                                       struct request *request, struct error *err);

/* Takes note of the outputs that the member's binding has ended with. */
void flow_end_step(struct ensemble_flow *flow, size_t place, const struct binding *answer);

/* Whether the memory of a step that has ended is still needed. */
bool flow_needs_memory(const struct ensemble_flow *flow, size_t place);

/* builtin.h: a built-in model is a graph of one op, built for each plan key on first use. */
#pragma once

#include "graph/ir/build.h"
#include "models/builtin/plan_cache.h"
#include "models/model_ops.h"
#include "models/stages/parameters.h"

struct builtin {
    const char *name;
    struct port inputs[BUILTIN_MAX_INPUTS];   /* those after the last have no name */
    struct port outputs[BUILTIN_MAX_OUTPUTS]; /* likewise */

    /* Checks what the graph could not say as clearly, and reads the parameters: structural ones
     * into the key, whose types and ranks are filled in, and the others into `attrs`. */
    enum status (*read)(const struct request *request, const struct tensor *inputs,
                        struct plan_key *key, union op_attrs *attrs, struct error *err);

    /* Sets each output that the key wants. */
    void (*build)(struct graph *graph, const struct plan_key *key, struct value *const *inputs,
                  struct value **outputs);

    /* Optional. Corrects a bound task's cost by its `attrs`, which the plan does not know. */
    void (*correct_cost)(const struct plan_key *key, struct task *task);
};

extern const struct builtin builtin_matmul, builtin_outer_tanh, builtin_softmax, builtin_attention;

/* model_ops.h: what each kind of model provides. Private to models/. */
#pragma once

#include "graph/program.h"
#include "models/model.h"

/* A request, sorted by the model's ports. */
struct selection {
    const struct request *request;
    const struct tensor *inputs; /* one for each port; absent where an optional one was left out */
    const bool *is_wanted;       /* one for each output port */
    bool may_block;
};

struct model_ops {
    /* Retains the program that computes the request. It takes the inputs that are present, in the
     * order of their ports, and has an output named after each port that is wanted. */
    enum status (*select)(struct model *model, const struct selection *selection,
                          struct program **program, union op_attrs *attrs, struct error *err);

    void (*log_plans)(struct model *model);
    void (*destroy)(struct model *model);
};

/* A model with one program, which it takes, and with the ports of that program's contract. */
MUST_CHECK enum status model_from_program(const char *name, const char *platform,
                                          struct program *program,
                                          const struct model_config *config, struct model **out,
                                          struct error *err);

void program_log_plans(const struct program *program, const char *model);

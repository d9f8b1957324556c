/* model_ops.h: what each kind of model provides. Private to models/. */
#pragma once

#include "graph/program.h"
#include "models/model.h"

/* A request, sorted by the model's ports. */
struct selection {
    const struct request *request;
    struct tensor *inputs; /* one for each port; absent where an optional one was left out */
    const bool *is_wanted; /* one for each output port */
    struct tensor *const *results; /* likewise: its tensor in the binding, if it is wanted */
    bool may_block;
    struct arena *arena;
};

struct model_ops {
    /* Makes the binding's tasks, and the tensors of its outputs, which have their names already. */
    enum status (*bind)(struct model *model, const struct selection *selection,
                        struct binding *binding, struct error *err);
    enum status (*finish)(const struct model *model, struct binding *binding,
                          struct error *err); /* optional */
    struct program *(*program)(struct model *model);
    void (*destroy)(struct model *model);
};

/* The `bind` of a request that is one task. The program takes the inputs that are present, in the
 * order of their ports. Its outputs are named after ports, and in their order too, and each port
 * that is wanted has one. */
MUST_CHECK enum status model_bind_program(const struct model *model, struct program *program,
                                          const struct selection *selection,
                                          struct binding *binding, struct error *err);

/* A model with one program, which it takes, and with the ports of that program's contract. */
MUST_CHECK enum status model_from_program(const char *name, const char *platform,
                                          struct program *program,
                                          const struct model_config *config, struct model **out,
                                          struct error *err);

/* The graph of an ONNX file, not yet compiled. */
MUST_CHECK enum status onnx_import(const char *path, const struct model_config *config,
                                   struct graph **out, struct error *err);

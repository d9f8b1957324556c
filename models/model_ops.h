/* model_ops.h: what each kind of model provides, beside its stages. Private to models/. */
#pragma once

#include "graph/compiler/program.h"
#include "models/stages/stage.h"

struct model_ops {
    struct program *(*program)(struct model *model);
    void (*destroy)(struct model *model);
};

/* A model with one program, which it takes, and with the ports of that program's contract. */
MUST_CHECK enum status model_from_program(const char *name, const char *platform,
                                          struct program *program,
                                          const struct model_config *config, struct model **out,
                                          struct error *err);

/* The graph of an ONNX file, not yet compiled. */
MUST_CHECK enum status onnx_import(const char *path, const struct model_config *config,
                                   struct graph **out, struct error *err);

/* layer_norm.h: layer_norm and embedding on a GPU. */
#pragma once

#include "kernels/gpu/task.h"

/* An embedding's other operands take the slots of layer_norm's. */
#define SLOT_INDICES SLOT_OUT1

struct gpu_layer_norm_args {
    float epsilon;
};

struct gpu_embedding_args {
    struct gpu_picks picks; /* the table's rows */
    float epsilon;
};

DECLARE_PROGRAM(layer_norm_program);
DECLARE_PROGRAM(embedding_program);

enum status run_layer_norm(const struct launch *launch, struct error *err);
enum status run_embedding(const struct launch *launch, struct error *err);

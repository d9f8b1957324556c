/* facade.h: a model as its configuration shows it: with narrower or other shapes, fewer outputs,
 * and a limit on the batch. It changes no element. */
#pragma once

#include "models/model.h"

/* One side's ports. A shape has -1 where any size will do, and the two shapes of a port have as
 * many of those, which correspond in order. */
struct facade_side {
    struct port *ports;   /* as clients see them */
    struct shape *inner;  /* as the model does */
    size_t *model_places; /* among the model's own ports */
    size_t count;
};

struct facade_plan {
    struct facade_side inputs; /* all of the model's, in any order */
    struct facade_side outputs;
    int64_t max_batch_size; /* of the leading axis; 0 for no limit */
};

/* Replaces `*model` with its facade, which owns it. The plan's arrays must outlast that. */
MUST_CHECK enum status facade_wrap(struct model **model, const struct facade_plan *plan,
                                   struct error *err);

/* along_axis.h: the layout rules of the ops that keep their input's axes and work along one. */
#pragma once

#include "graph/ir/op.h"

static inline int follow_other_axes(struct dim_table *dims, const struct node *node, int input,
                                    int axis)
{
    (void)dims, (void)input;
    return axis == node->attrs.kernel.axis ? AXIS_MIXED : axis;
}

/* For an op that works along the last axis of each input. */
static inline int follow_leading_axes(struct dim_table *dims, const struct node *node, int input,
                                      int axis)
{
    (void)dims;
    return axis < node->in[input]->shape.rank - 1 ? axis : AXIS_MIXED;
}

/* along_axis.h: the layout rule of the ops that keep their input's axes and work along one. */
#pragma once

#include "graph/ir/op.h"

static inline int follow_other_axes(struct dim_table *dims, const struct node *node, int input,
                                    int axis)
{
    (void)dims, (void)input;
    return axis == node->attrs.kernel.axis ? AXIS_MIXED : axis;
}

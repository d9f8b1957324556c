/* layout.h: decides whether a step can run once over the rows of every piece. */
#pragma once

#include "graph/compiler/plan.h"

/* How many leading axes of the node's result would index its rows; 0 if the op's layout rule does
 * not allow rows at all. The rule looks at shapes alone, wherever the operands lie. */
int layout_row_axes(struct dim_table *dims, const struct node *node);

/* Whether the operand's rows, over all pieces, lie one fixed stride apart. */
bool layout_has_rows(struct dim_table *dims, const struct operand *operand, int row_axes,
                     int64_t *row_stride);

/* Makes the step packed if all its operands allow that, and per item otherwise or if `row_axes` is
 * 0. */
void layout_assign(struct dim_table *dims, struct step *step, int row_axes);

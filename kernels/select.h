/* select.h: the ops that find elements by their values, and so give late sizes. They run on the
 * host, and their operands are dense. kernels/ops.h has the notation.
 *
 * count_true(x) -> count [] is how many elements of a BOOL are true, as INT64.
 *
 * find_true(x) -> y [rank,count] holds their INT64 positions along each axis, in row-major order.
 *
 * sort_rows(x [N,W]) -> y [N] holds the INT64 numbers of the rows, in the order of their first
 * unequal elements. Equal rows keep their order, NaN counts as the largest, and strings go by
 * their bytes.
 *
 * suppress_boxes(boxes [B,N,4], scores [B,C,N], most [], most_overlap [], least_score []?)
 *     -> y [B,C,N]
 *
 * is non-maximum suppression. A box is two opposite corners (y, x, y, x). For each image and class,
 * it goes through the boxes that score over `least_score`, best first and else in their order, and
 * keeps each whose intersection over union with no kept box is over `most_overlap`, until it has
 * `most`. A row of y holds their INT32 numbers, and then -1. `most` is INT64, and the rest FP32. An
 * overlap that is not from 0 to 1 is a fault. */
#pragma once

#include "kernels/kernel.h"

/* Rows [begin, end) of the B * C of a call of suppress_boxes. */
void suppress_boxes_in_rows(const struct call *call, int64_t begin, int64_t end);

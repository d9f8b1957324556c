/* view.h: shapes and strided views whose sizes are dims. They mirror those of base/tensor.h. */
#pragma once

#include "base/tensor.h"
#include "graph/ir/dim.h"

struct dims {
    int rank;
    const struct dim *at[MAX_RANK];
};

/* In elements, from the start of a buffer. */
struct view {
    struct dims shape;
    const struct dim *strides[MAX_RANK];
    const struct dim *offset;
};

struct dims dims_from_shape(struct dim_table *table, const struct shape *shape);
bool dims_equal(const struct dims *a, const struct dims *b);
bool dims_are_constant(const struct dims *dims);

/* The segment from which on they are all known. */
int dims_segment(const struct dims *dims);

/* Counted from the end: axis -1 is the last. Axes before the first have size 1. */
static inline const struct dim *dims_from_end(const struct dims *dims, int axis)
{
    return dims->rank + axis >= 0 ? dims->at[dims->rank + axis] : &dim_one;
}

/* The product of the axes in [first, end), and of all axes. */
const struct dim *dims_product(struct dim_table *table, const struct dims *dims, int first,
                               int end);
const struct dim *dims_elements(struct dim_table *table, const struct dims *dims);

/* With no `values`, what is not constant becomes DYNAMIC. */
struct shape dims_evaluate(const struct dims *dims, const int64_t *values);

/* "[batch,?,384]": constants, symbols by name, and `?` for what follows from them. */
struct shape_text dims_text(const struct dims *dims);

struct view view_dense(struct dim_table *table, const struct dims *shape);
bool view_is_dense(struct dim_table *table, const struct view *view);
bool view_is_constant(const struct view *view);
bool view_equal(const struct view *a, const struct view *b);

/* The view with `shape`, to which its own shape broadcasts. */
struct view view_broadcast(struct dim_table *table, const struct view *view,
                           const struct dims *shape);

/* The same elements in the same order, with another shape. False if no strides can be proven to
 * give that. */
bool view_reshape(struct dim_table *table, const struct view *view, const struct dims *shape,
                  struct view *out);

/* Fills in the tensor's shape and strides. With no `values`, what is not constant is DYNAMIC. */
void view_evaluate(const struct view *view, const int64_t *values, struct tensor *tensor);

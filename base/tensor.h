/* tensor.h: shapes, and strided views of memory that someone else owns. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/dtype.h"
#include "base/status.h"

#define MAX_RANK 8

/* No tensor spans more, even with its zero dimensions left out. Products of dimensions, strides
 * and element sizes therefore cannot overflow once a shape has been checked. */
#define MAX_TENSOR_ELEMENTS (INT64_C(1) << 48)

struct device;

struct shape {
    int rank;
    int64_t dims[MAX_RANK];
};

struct tensor {
    void *data;                  /* the element whose indices are all 0, aligned to its size */
    size_t size_bytes;           /* how much may be accessed from `data` on */
    const struct device *device; /* whose memory this is; NULL for the host's */
    enum dtype dtype;            /* DT_NONE: an optional operand that is absent */
    struct shape shape;
    int64_t strides[MAX_RANK]; /* in elements; 0 repeats an element, and below 0 runs backwards */
};

/* Refuses a negative dimension, or a shape over MAX_TENSOR_ELEMENTS, with ST_INVALID. */
MUST_CHECK enum status shape_check(const struct shape *shape, struct error *err);

/* The number of elements of a checked shape. */
int64_t shape_elements(const struct shape *shape);

bool shape_equal(const struct shape *a, const struct shape *b);

/* "[2,3]", returned by value so that a call can be an argument: shape_text(&s).text. */
struct shape_text {
    char text[MAX_RANK * 21 + 3];
};
struct shape_text shape_text(const struct shape *shape);

/* A row-major view of host memory. */
struct tensor tensor_dense(void *data, enum dtype dtype, const struct shape *shape);

static inline bool tensor_is_present(const struct tensor *tensor)
{
    return tensor->dtype != DT_NONE;
}

bool tensor_is_dense(const struct tensor *tensor);

/* The view with `shape`, by NumPy's rules, which the caller has checked. */
struct tensor tensor_broadcast(const struct tensor *tensor, const struct shape *shape);

/* The offset, in elements, of position `index` in a row-major walk of the first `axes` axes. */
int64_t tensor_offset(const struct tensor *tensor, int axes, int64_t index);

/* The bytes that a view touches lie in [begin, end), counted from `data`. */
struct byte_range {
    int64_t begin, end;
};
struct byte_range tensor_extent(const struct tensor *tensor);

/* reference.h: the plain form of each op, one call at a time. kernels/ops.h says what they compute.
 *
 * Floats are computed as doubles and rounded once. Integers are computed in 64 bits, and wrap. */
#pragma once

#include "kernels/kernel.h"
#include "kernels/reference/walk.h"

void reference_attention(const struct call *call);
void reference_concat(const struct call *call);
void reference_cumsum(const struct call *call);
void reference_elementwise(const struct call *call);
void reference_gather(const struct call *call);
void reference_gather_elements(const struct call *call);
void reference_gather_nd(const struct call *call);
void reference_layer_norm(const struct call *call);
void reference_linear(const struct call *call);
void reference_matmul(const struct call *call);
void reference_range(const struct call *call);
void reference_reduce(const struct call *call);
void reference_softmax(const struct call *call);

/* A function of one or two values. A truth is 0 or 1. */
double apply_real(enum function function, double a, double b);

/* The same for integers and BOOL, as element_load_int() gives them. */
int64_t apply_integer(enum function function, enum dtype dtype, int64_t a, int64_t b);

/* An operand of a product, with its leading dimensions broadcast to those of the result. */
struct tensor broadcast_batches(const struct tensor *operand, const struct tensor *result);

/* The keys in [begin, end) are those that a query sees. Both grow with the query's index, and
 * 0 <= begin <= end <= keys. */
struct key_range {
    int64_t begin, end;
};
struct key_range visible_keys(const struct attention_attrs *attrs, int64_t query, int64_t queries,
                              int64_t keys);

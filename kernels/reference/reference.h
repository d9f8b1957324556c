/* reference.h: the plain form of each op, one call at a time. kernels/ops.h says what they compute.
 *
 * Floats are computed as doubles and rounded once. Integers are computed in 64 bits, and wrap. */
#pragma once

#include "kernels/kernel.h"
#include "kernels/reference/walk.h"

#define REFERENCE_OP_LIST(X) \
    X(attention)             \
    X(bit_cast)              \
    X(block_experts)         \
    X(block_gather)          \
    X(block_linear)          \
    X(bucketize)             \
    X(byte_grid)             \
    X(cache_write)           \
    X(chain)                 \
    X(concat)                \
    X(conv)                  \
    X(conv_transpose)        \
    X(count_ngrams)          \
    X(count_true)            \
    X(couple_pairs)          \
    X(cumsum)                \
    X(determinant)           \
    X(dft)                   \
    X(elementwise)           \
    X(embedding)             \
    X(embedding_bag)         \
    X(find_true)             \
    X(gather)                \
    X(gather_elements)       \
    X(gather_nd)             \
    X(integer_matmul)        \
    X(layer_norm)            \
    X(linear)                \
    X(linear_attention)      \
    X(log_softmax)           \
    X(lookup)                \
    X(matmul)                \
    X(pad)                   \
    X(paged_attention)       \
    X(pool)                  \
    X(quantized_linear)      \
    X(random)                \
    X(range)                 \
    X(recurrent)             \
    X(reduce)                \
    X(relative_attention)    \
    X(rms_norm)              \
    X(roi_pool)              \
    X(rope)                  \
    X(sample)                \
    X(scatter_elements)      \
    X(scatter_nd)            \
    X(score_pairs)           \
    X(softmax)               \
    X(sort_rows)             \
    X(squared_distances)     \
    X(suppress_boxes)        \
    X(top_k)                 \
    X(tree_ensemble)

/* Declares reference_attention(), and so on. */
#define REFERENCE_DECLARATION(op) void reference_##op(const struct call *call);
REFERENCE_OP_LIST(REFERENCE_DECLARATION)

/* A function of one or two values. A truth is 0 or 1. */
double apply_real(enum function function, double a, double b);

/* The same for integers and BOOL, as element_load_int() gives them. */
int64_t apply_integer(enum function function, enum dtype dtype, int64_t a, int64_t b);

/* y = function(a, b) along rows of any types. For a function of one value, b is a. */
void row_apply(enum function function, const struct row *y, const struct row *a,
               const struct row *b, int64_t length);

/* Moves an index that counts from the end into [0, limit). If it is out of range, this raises the
 * call's fault and returns false. */
bool resolve_index(const struct call *call, int64_t *index, int64_t limit);

/* Over the rows of an embedding's output. The scale and the bias may be absent. */
struct embedding_walk {
    struct walk walk; /* y, the indices and the addend */
    struct row scale, bias;
};
void embedding_walk_start(struct embedding_walk *at, const struct call *call);

/* The table's row for the walk's own, or an absent one for an index that is out of range. */
struct row embedding_pick(const struct embedding_walk *at, const struct call *call);

/* An operand of a product, with its leading dimensions broadcast to those of the result. */
struct tensor broadcast_batches(const struct tensor *operand, const struct tensor *result);

/* The keys in [begin, end) are those that a query sees. Both grow with the query's index, and
 * 0 <= begin <= end <= keys. */
struct key_range {
    int64_t begin, end;
};
struct key_range visible_keys(const struct attention_attrs *attrs, int64_t query, int64_t queries,
                              int64_t keys);

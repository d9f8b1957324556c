/* isa.h: the micro-kernels, which are all that differs between instruction sets.
 *
 * A driver (gemm.c, attention.c, ...) deals with shapes, strides, types, blocking and threads,
 * and calls these on f32 data with contiguous rows. They are written once, in micro/, against a
 * small vector interface. Each isa_NAME.c includes micro/variant.h and defines that interface.
 *
 * A micro-kernel touches only the elements that it is given, but for the one exception noted, and
 * computes an element in the same way wherever it lies in a vector or a tile. */
#pragma once

#include <math.h>

#include "kernels/cpu/features.h"
#include "kernels/kernel.h"

/* Every instruction set's `panel_columns` divides this. */
#define MAX_PANEL_COLUMNS 48

/* A result is clamped to these, and NaN passes. */
struct bounds {
    float low, high;
};

#define UNBOUNDED ((struct bounds){-INFINITY, INFINITY})

/* c [m,n] = a [m,k] @ b [k,n] + addend + residual, for n up to `panel_columns`. Each sum runs in
 * order of k, and the other terms come last. */
struct panel_product {
    int64_t m, n, k;

    const float *a;
    int64_t a_stride, a_step; /* from row to row, and along a row */

    const float *b; /* each row is read on to the end of its last vector */
    int64_t b_stride;

    const float *addend;                /* optional; may be c */
    int64_t addend_stride, addend_step; /* the step is 0 or 1 */

    const float *residual; /* optional; may be c */
    int64_t residual_stride;

    float *c;
    int64_t c_stride;
    const struct bounds *bounds; /* optional */

    const void *next; /* optional: memory of b's size, to fetch into the cache meanwhile */
};

/* y [pixels, channels] = start, with each tap's x [pixels, channels] folded into it in turn. */
struct window_fold {
    enum function function; /* FN_ADD, FN_MAX, or FN_MUL for a sum of x * weight */
    int64_t pixels, channels, taps;

    const float *const *x, *const *weights; /* for each tap; a weight is a row of channels */
    const float *start;                     /* may be y */
    float *y;
    int64_t x_stride, start_stride, y_stride; /* from pixel to pixel */
    struct bounds bounds;
};

/* y = function(factor * a, b), where a product's activations, FN_COPY among them, take the sum of
 * the two. b is NULL for any other function of one input, and may be for those. y may be a or b. */
struct row_map {
    enum function function;
    float *y;
    const float *a, *b;
    float factor;
};

/* layer_norm of one row. y may be x or the residual. */
struct row_norm {
    float *y;
    const float *x, *residual, *scale, *bias;
    float epsilon;
};

/* The running state of attention's online softmax. Its matrices have a column for each query, and
 * rows that are `panel_columns` apart. */
struct online_softmax {
    float largest[MAX_PANEL_COLUMNS]; /* the highest score so far */
    double total[MAX_PANEL_COLUMNS];  /* the sum of exp(score - largest) */
    float *sums;                      /* [sum_rows, queries]: the values, weighted likewise */
    int64_t sum_rows;
    int64_t queries; /* rounded up to whole vectors */
};

#define ISA_KERNEL_COUNT 16

struct isa {
    const char *name;
    unsigned needs;
    int64_t lanes;                    /* floats in a vector */
    int64_t tile_rows, panel_columns; /* of the register tile */

    void (*multiply)(const struct panel_product *product);
    void (*slide)(const struct window_fold *fold);
    void (*map)(const struct row_map *map, int64_t length);
    void (*normalize)(const struct row_norm *norm, int64_t length);

    /* y = condition != 0 ? a : b, bit for bit. y may be any of them. */
    void (*choose)(float *y, const float *condition, const float *a, const float *b,
                   int64_t length);

    /* Adds each row of x in turn to `sums`, which has room for whole vectors. */
    void (*accumulate)(double *sums, const float *x, int64_t stride, int64_t rows, int64_t columns);

    /* The largest element, NaN aside. */
    float (*largest)(const float *x, int64_t length);

    /* y = exp(x - largest), for x <= largest. Returns the sum of y, which may be x. */
    double (*exponentiate)(float *y, const float *x, float largest, int64_t length);

    /* Turns `scores` [keys, queries] into weights, and rescales the state to match. */
    void (*weigh_scores)(struct online_softmax *state, float *scores, int64_t keys);

    /* Multiplies each column of a matrix like the state's by its own factor. */
    void (*scale_queries)(float *matrix, int64_t rows, const float *factors, int64_t queries);

    /* to [rows, columns] = from [columns, rows], bit for bit. */
    void (*transpose)(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                      int64_t rows, int64_t columns);

    /* Repeats *from, bit for bit. */
    void (*fill)(float *to, const float *from, int64_t length);

    /* From any type, and to FP16, BF16, INT8 or UINT8. */
    void (*widen)(float *to, const void *from, enum dtype dtype, int64_t length);
    void (*narrow)(void *to, const float *from, enum dtype dtype, int64_t length);

    /* The drivers, bound to these micro-kernels. Best first, and zeros if there are fewer. */
    struct kernel kernels[ISA_KERNEL_COUNT];
};

extern const struct isa isa_portable, isa_avx2, isa_avx512, isa_neon;

/* The best one that an open CPU may use. */
const struct isa *cpu_isa(const struct device *cpu);

/* The functions that `map` has. */
static const enum function mapped_functions[] = {
    FN_COPY, FN_GELU, FN_GELU_TANH, FN_TANH,  FN_RELU,       FN_ADD, FN_SUB,
    FN_MUL,  FN_DIV,  FN_NEG,       FN_ABS,   FN_EXP,        FN_ERF, FN_SIGMOID,
    FN_MIN,  FN_MAX,  FN_SQRT,      FN_ROUND, FN_HARD_SWISH,
};

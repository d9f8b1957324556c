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
#include <string.h>

#include "kernels/cpu/features.h"
#include "kernels/kernel.h"

/* Every instruction set's `panel_columns` divides this. */
#define MAX_PANEL_COLUMNS 48
#define MAX_LANES 16

#define LINE_FLOATS ((int)(CACHE_LINE_BYTES / sizeof(float)))

/* A result is clamped to these, and NaN passes. */
struct bounds {
    float low, high;
};

#define UNBOUNDED ((struct bounds){-INFINITY, INFINITY})

/* In a paired product (pairing.h), an element's sum begins as its row's start plus its column's,
 * and in the end is multiplied by both their scales. */
#define MAX_PAIRED_DEPTH 384
#define PAIRED_STEP (2 * MAX_LANES)

struct paired_row {
    float scale;
    float start[2]; /* minus the sum of the even pairs' products, and that of the odd pairs' */
    bool needs_plain_sums;
};

/* Scales each row by the factors, and then to a mean square near 1. The length is a multiple of
 * PAIRED_STEP. One row comes out as it is, and may be staged in place; several are interleaved. */
struct pair_staging {
    int64_t rows, length;
    const float *from, *factors;
    int64_t from_stride;

    float *to;
    struct paired_row *paired_rows;
};

struct paired_panel {
    float scale[MAX_PANEL_COLUMNS], start[MAX_PANEL_COLUMNS];
};

/* c [m,n] = activation(a [m,k] @ b [k,n] + bias + residual), for n up to `panel_columns`.
 * Each sum runs in order of k, and the other terms come last. */
struct panel_product {
    int64_t m, n, k;

    const float *a;
    int64_t a_stride;

    const float *b; /* each row is read on to the end of its last vector */
    int64_t b_stride;

    const float *bias; /* optional: [n] */

    const float *residual; /* optional; may be c */
    int64_t residual_stride;

    float *c;
    int64_t c_stride;
    enum function activation;

    const void *next;    /* optional: memory of b's size, to fetch into the cache meanwhile */
    bool is_next_16_bit; /* and so half that size */

    /* Only for multiply_paired(), whose a is from stage_pairs(). */
    const struct paired_row *paired_rows;
    const struct paired_panel *paired_panel;
};

/* y [pixels, channels] = start, with each tap's x [pixels, channels] folded into it in turn. */
struct window_fold {
    enum function function; /* FN_ADD, FN_MAX, or FN_MUL for a sum of x * weight */
    int64_t pixels, channels, taps;

    const float *const *x, *const *weights; /* for each tap; a weight is a row of channels */
    const float *start;                     /* may be y */
    float *y;
    int64_t x_stride, start_stride, y_stride; /* from pixel to pixel */
};

/* y = function(factor * a, b), where a product's activations, FN_COPY among them, take the sum of
 * the two. b is NULL for any other function of one input, and may be for those. y may be a or b. */
struct row_map {
    enum function function;
    float *y;
    const float *a, *b;
    float factor;
};

/* layer_norm of one row, or rms_norm, which has no residual or bias. y may be x or the residual. */
struct row_norm {
    float *y;
    const float *x, *residual, *scale, *bias;
    float epsilon;
};

/* rope of one head. y may be x. */
struct head_rotation {
    float *y;
    const float *x, *cosines, *sines;
    int64_t pairs;
    bool is_interleaved;
};

/* The softmax of each row. y may be x. */
struct softmax_rows {
    int64_t rows, length;
    float *y;
    const float *x;
    int64_t y_stride, x_stride;
};

/* The running state of attention's online softmax. Its matrices have a column for each query, and
 * rows that are `panel_columns` apart. */
struct online_softmax {
    int64_t queries;       /* rounded up to whole vectors */
    float *scaled_queries; /* [D, queries] */
    float *scores;         /* [keys, queries]: of one block, and then its weights */
    float *sums;           /* [Dv, queries]: the weighted values, once there are any */
    bool has_sums;

    float largest[MAX_PANEL_COLUMNS];    /* the highest score so far */
    float correction[MAX_PANEL_COLUMNS]; /* by which the last block shrank the earlier weights */
    double total[MAX_PANEL_COLUMNS];     /* the sum of exp(score - largest) */
};

/* Rows of k or of v. There is at least one. */
struct key_block {
    const float *data;
    int64_t count, size, stride;

    const float *bias;   /* optional: one for each key */
    bool adds_to_scores; /* they hold a bias */
    float hiding_bias;   /* as in attention_attrs, and 0 if there is no bias */
    float scale;         /* of the products, where the queries could not take it */
};

struct cell_update;
struct page_sums;
struct page_visit;
struct strip_product;

struct isa {
    const char *name;
    unsigned needs;
    int64_t lanes;                    /* floats in a vector */
    int64_t tile_rows, panel_columns; /* of the register tile */

    void (*multiply)(const struct panel_product *product);
    void (*slide)(const struct window_fold *fold);
    void (*map)(const struct row_map *map, int64_t length);
    void (*softmax)(const struct softmax_rows *rows);
    void (*normalize)(const struct row_norm *norm, int64_t length);
    void (*normalize_rms)(const struct row_norm *norm, int64_t length);
    void (*rotate)(const struct head_rotation *rotation, int64_t length);

    /* y = condition != 0 ? a : b, bit for bit. y may be any of them. */
    void (*choose)(float *y, const float *condition, const float *a, const float *b,
                   int64_t length);

    /* Adds each row of x in turn to `sums`, which has room for whole vectors. */
    void (*accumulate)(double *sums, const float *x, int64_t stride, int64_t rows, int64_t columns);

    /* The largest element, NaN aside. */
    float (*largest)(const float *x, int64_t length);

    /* y = exp(x - largest), for x <= largest. Returns the sum of y, which may be x. */
    double (*exponentiate)(float *y, const float *x, float largest, int64_t length);

    /* The three steps that take in a block of keys. */
    void (*score_keys)(const struct online_softmax *state, const struct key_block *keys);
    void (*weigh_scores)(struct online_softmax *state, int64_t keys);
    void (*add_values)(struct online_softmax *state, const struct key_block *values);

    /* For paged_attention: see paged.h. The second writes a row's result from its strands. */
    void (*attend_page)(const struct page_visit *visit);
    void (*join_strands)(float *y, int64_t size, const struct page_sums *strands, int count,
                         int64_t row);

    /* For recurrent: see cells.h. */
    void (*multiply_strips)(const struct strip_product *product);
    void (*update_cells)(const struct cell_update *update);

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

    /* On x86 only. */
    void (*stage_pairs)(const struct pair_staging *staging);
    void (*multiply_paired)(const struct panel_product *product);

    /* to [rows, columns] = a dense panel of any float type, scaled for pairing. `to` may be `from`.
     */
    void (*scale_panel)(float *to, const void *from, enum dtype dtype, int64_t rows,
                        int64_t columns, const float *inverses, const struct paired_panel *panel);

    /* to [rows, columns] = a dense panel as it was before pairing scaled it. */
    void (*unscale_panel)(float *to, const float *from, int64_t rows, int64_t columns,
                          const float *factors, const struct paired_panel *panel);

    /* The drivers, bound to these micro-kernels. Best first. */
    const struct kernel *kernels;
    size_t kernel_count;
};

extern const struct isa isa_portable, isa_avx2, isa_avx512, isa_neon;

/* The best one that an open CPU may use. */
const struct isa *cpu_isa(const struct device *cpu);

/* Those of a `panel_product`, beside FN_COPY. */
static const enum function product_activations[] = {FN_GELU, FN_GELU_TANH, FN_TANH, FN_RELU,
                                                    FN_HARD_SWISH};

/* The functions that `map` has. */
static const enum function mapped_functions[] = {
    FN_COPY, FN_GELU, FN_GELU_TANH, FN_TANH,  FN_RELU,       FN_ADD, FN_SUB,
    FN_MUL,  FN_DIV,  FN_NEG,       FN_ABS,   FN_EXP,        FN_ERF, FN_SIGMOID,
    FN_MIN,  FN_MAX,  FN_SQRT,      FN_ROUND, FN_HARD_SWISH, FN_SIN, FN_COS,
};

/* For an exponent from -126 to 127. */
static inline float power_of_two(int exponent)
{
    float power;
    memcpy(&power, &(uint32_t){(uint32_t)(exponent + 127) << 23}, sizeof power);
    return power;
}

/* The reverse, rounded down, for a value that is not negative. */
static inline int exponent_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (int)(bits >> 23 & 255) - 127;
}

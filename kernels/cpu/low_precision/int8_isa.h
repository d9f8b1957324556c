/* int8_isa.h: the micro-kernels for products of bytes, which are chosen apart from those for f32.
 *
 * They are written once, in bytes.h and scaled.h. Each instruction set's file includes variant.h,
 * and defines the few functions that differ. */
#pragma once

#include "kernels/cpu/low_precision/panels.h"

/* c [m,n] = a @ b - row_sums' b_zeros - a_zeros' column_sums, modulo 2^32, for n up to
 * `panel_columns`. Without `a_zeros`, what c holds is added in place of that last term. */
struct byte_product {
    int64_t m, n, depth;

    const uint32_t *a; /* a block from stage_terms(): `terms` numbers in each word */
    const int8_t *b;   /* [words, panel_columns, terms] */

    const uint32_t *row_sums, *a_zeros;    /* [m] */
    const uint32_t *b_zeros, *column_sums; /* [panel_columns]; the first is NULL if all are 0 */
    bool has_one_a_zero;                   /* the first stands for all */

    uint32_t *c;
    int64_t c_stride;

    /* Optional, [panel_columns]: c then holds the floats c * scales + bias. */
    const float *scales, *bias;

    struct lookahead next;
};

/* c [m,n] = clamp(round(c / steps), lowest, lowest + 255) * steps + bias, and NaN passes. */
struct step_rounding {
    int64_t m, n;
    float *c;
    int64_t c_stride;
    const float *steps, *lowest, *bias; /* [panel_columns] */
};

/* A rounded row is lines of LINE_WORDS words, and term t of word w is number w + t * LINE_WORDS of
 * its line. With four terms a line is a span, and each half of its words holds one group. */
#define LINE_WORDS 16
#define GROUP_TERMS 32

/* Below this a row counts as zeros, since its scale would have no inverse. */
#define LEAST_ROW_SIZE 0x1p-110F

/* The squares are relative to the largest element's, and NaN unless the row is finite. */
struct extent {
    float largest;                   /* absolute value, NaN aside */
    float all_squares, most_squares; /* of the whole row, and of its longest group */
};

/* A number that was taken out of a row before that was rounded. */
struct outlier {
    int32_t row, k;
    float value;
};

struct scaled_panel {
    float *scales, *bias; /* [panel_columns] */

    /* What the sums start from: [spans, panel_columns] pairs of halves where they are short, and
     * otherwise only the first row. */
    uint32_t *starts;
    int8_t *bytes; /* [words, panel_columns, scaled_terms] */
};

static inline size_t scaled_panel_bytes(int64_t columns, int64_t depth)
{
    return (size_t)(columns * (4 * (2 + depth / SPAN_TERMS) + depth));
}

static inline struct scaled_panel scaled_panel_at(void *memory, int64_t columns, int64_t depth)
{
    uint32_t *starts = (uint32_t *)memory + 2 * columns;
    return (struct scaled_panel){memory, (float *)memory + columns, starts,
                                 (int8_t *)(starts + depth / SPAN_TERMS * columns)};
}

/* c [m,n] = (a_scales * (a @ b + starts) + outliers @ b) * scales + bias, for n up to
 * `panel_columns`. Without the offset of a, each group's sum must fit 16 bits. */
struct scaled_product {
    int64_t m, n, depth;

    const uint32_t *a;     /* a block from round_terms(), with `input_offset` */
    const float *a_scales; /* [m] */
    const struct outlier *outliers;
    int64_t outlier_count;

    struct scaled_panel b;

    float *c;
    int64_t c_stride;

    struct lookahead next;
};

/* Where one row of a block is staged. */
struct staged_row {
    uint32_t *block;
    int64_t row, rows;
};

struct int8_isa {
    int64_t panel_columns;
    int64_t terms; /* 2 or 4 */

    /* Turns bytes, each xor `flip`, into whole words for multiply_bytes(). Returns their sum.
     * The rest of the last span may hold anything. */
    uint32_t (*stage_terms)(struct staged_row to, const uint8_t *from, uint8_t flip,
                            int64_t length);

    /* The least and the largest of x and 0. `high` is NaN unless all of x is finite. */
    struct bounds (*find_range)(const float *x, int64_t length);

    /* As stage_terms(), for clamp(round(x / scale) + zero, 0, 255). */
    uint32_t (*quantize_terms)(struct staged_row to, const float *x, float scale, uint8_t zero,
                               int64_t length);
    void (*multiply_bytes)(const struct byte_product *product);
    void (*round_to_steps)(const struct step_rounding *rounding);

    int64_t scaled_terms; /* 2 or 4 */
    int input_offset;     /* 128 where the processor wants one factor unsigned, else 0 */
    bool has_short_sums;  /* it sums each group in 16 bits */

    /* If there are factors, the row first becomes x times those. x may be the row. */
    struct extent (*measure_row)(float *row, const float *x, const float *factors, int64_t depth);

    /* Lists up to `most` places where the absolute value is over `least`, and returns how many. */
    int64_t (*find_outliers)(int32_t *places, int64_t most, const float *row, float least,
                             int64_t depth);

    /* Each term is round(factor * x) + offset, modulo 256. */
    void (*round_terms)(struct staged_row to, const float *row, float factor, int offset,
                        int64_t depth);
    void (*multiply_scaled)(const struct scaled_product *product);

    /* The drivers, bound to these micro-kernels. */
    const struct kernel *kernels;
    size_t kernel_count;
};

extern const struct int8_isa int8_isa_portable, int8_isa_avx2, int8_isa_avx512, int8_isa_vnni,
    int8_isa_amx, int8_isa_neon, int8_isa_dotprod;

/* Kernels for one kind of weight on one instruction set. */
extern const struct kernel bf16_linear, amx_bf16_linear, avx2_7bit_linear;

/* For a process that may use the tile unit: whether its products of both types are right. */
bool amx_passes_self_test(void);

/* Stores a column of INT8 or UINT8 as signed bytes, from `to` on in a panel. Returns its zero point
 * as one of those, and the sum of its numbers less that. */
struct packed_column {
    uint32_t zero, sum;
};
struct packed_column pack_byte_column(const struct int8_isa *int8, int8_t *to, struct block column,
                                      int64_t zero);

/* integer_matmul packs b and its zero points, which must be constants. */
#define INTEGER_WEIGHT_AND_ZEROS (1 << 1 | 1 << 3)
bool integer_matmul_accepts(const struct call *signature);
MUST_CHECK enum status integer_matmul_prepare(const struct int8_isa *int8, struct device *device,
                                              const struct call *signature, void **state,
                                              struct error *err);
void integer_matmul_release(struct device *device, void *state);
enum status integer_matmul_run(const struct launch *launch, struct error *err);

/* linear under PRECISION_INT8. Its state is for panels.h. */
bool int8_linear_accepts(const struct call *signature);
MUST_CHECK enum status int8_linear_prepare(const struct int8_isa *int8, struct device *device,
                                           const struct call *signature, void **state,
                                           struct error *err);

void byte_grid_run(const struct int8_isa *int8, const struct launch *launch);

/* Its state is for panels.h too. */
MUST_CHECK enum status quantized_linear_prepare(const struct int8_isa *int8, struct device *device,
                                                const struct call *signature, void **state,
                                                struct error *err);

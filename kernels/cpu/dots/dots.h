/* dots.h: the micro-kernels for products of bytes, which are chosen apart from those for f32.
 *
 * They are written once, in bytes.h. Each instruction set's file includes variant.h, and defines
 * the few functions that differ. */
#pragma once

#include "kernels/cpu/isa.h"

/* c [m,n] = a @ b - row_sums' b_zeros - a_zeros' column_sums, modulo 2^32, for n up to
 * `panel_columns`. Without `a_zeros`, what c holds is added in place of that last term. */
struct byte_product {
    int64_t m, n, words;

    const uint32_t *a; /* rows from stage_terms(): `dot_terms` numbers in each word */
    int64_t a_stride;
    const int8_t *b; /* [words, panel_columns, dot_terms] */

    const uint32_t *row_sums, *a_zeros;    /* [m] */
    const uint32_t *b_zeros, *column_sums; /* [panel_columns] */

    uint32_t *c;
    int64_t c_stride;
};

#define DOTS_KERNEL_COUNT 2

struct dots {
    int64_t panel_columns;
    int64_t terms; /* 2 or 4 */

    /* Turns bytes, each xor `flip`, into whole words for multiply_bytes(). Returns their sum. */
    uint32_t (*stage_terms)(void *to, const uint8_t *from, uint8_t flip, int64_t length);
    void (*multiply_bytes)(const struct byte_product *product);

    /* The drivers, bound to these micro-kernels. Zeros if there are fewer. */
    struct kernel kernels[DOTS_KERNEL_COUNT];
};

extern const struct dots dots_portable, dots_avx2, dots_avx512, dots_vnni, dots_neon;

/* integer_matmul packs b and its zero points, which must be constants. */
#define INTEGER_WEIGHT_AND_ZEROS (1 << 1 | 1 << 3)
bool integer_matmul_accepts(const struct call *signature);
MUST_CHECK enum status integer_matmul_prepare(const struct dots *dots, const struct call *signature,
                                              void **state, struct error *err);
void integer_matmul_release(struct device *device, void *state);
enum status integer_matmul_run(const struct launch *launch, struct error *err);

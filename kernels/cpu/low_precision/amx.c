/* amx.c: products of bytes and of BF16 on Intel's tile unit.
 *
 * A tile register holds 16 rows of 64 bytes. A staged span and a panel already have the layouts
 * that its products take, so only the sums differ from AVX-512's kernels: they go through memory,
 * and are finished a row at a time. No row's sums depend on another row. */
#include "kernels/cpu/low_precision/int8_isa.h"

#ifdef __x86_64__
#define INT8_SYMBOL int8_isa_amx
#define ISA_NAME "amx"
#define ISA_NEEDS (CPU_AVX2 | CPU_AVX512 | CPU_BF16 | CPU_AMX)
#define ISA_TARGET  \
    __attribute__(( \
        target("avx512f,avx512dq,avx512bw,avx512vl,avx512bf16,amx-tile,amx-int8,amx-bf16")))

/* Two by two tiles of sums, two of a and two of b fill the 8 registers. */
#define LANES 16
#define TILE_VECTORS 2
#define DOT_ROWS 1
#define DOT_TERMS 4
#define HAS_TILE_UNIT

#include "kernels/cpu/micro/avx512.h"

#include "kernels/cpu/low_precision/bf16_vectors.h"
#include "kernels/cpu/low_precision/variant.h"

#define REGISTER_ROWS 16
#define PASS_ROWS (2 * REGISTER_ROWS)

VECTOR_INLINE vec_bits vec_load_terms(const int8_t *from)
{
    return (vec_bits)_mm512_loadu_si512(from);
}

/* Tiles */

static const struct tile_config {
    uint8_t palette, start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} whole_tiles = {
    .palette = 1,
    .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
    .rows = {16, 16, 16, 16, 16, 16, 16, 16},
};

enum factors {
    BYTES, /* a's are unsigned */
    BF16_PAIRS,
};

struct tile_product {
    enum factors factors;
    int64_t m, depth;
    const uint32_t *a, *b;
    struct lookahead next;
};

typedef vec_bits pass_sums[PASS_ROWS][TILE_VECTORS];

/* The intrinsics take a register's number only as a literal. */
#define ADD_TILE_PRODUCT(factors, sums, a, b) \
    do {                                      \
        if ((factors) == BYTES)               \
            _tile_dpbusd(sums, a, b);         \
        else                                  \
            _tile_dpbf16ps(sums, a, b);       \
    } while (0)

/* The sums of PASS_ROWS rows from `first` on. It reads up to 15 rows past the block's end, which
 * are still in the thread's scratch, and whose sums mean nothing. */
VECTOR_INLINE void sum_pass(pass_sums sums, struct tile_product *p, int64_t first)
{
    const int64_t span_words = p->factors == BYTES ? DOT_SPAN_WORDS : SPAN_PAIRS;
    const int64_t a_bytes = span_words * (int64_t)sizeof(uint32_t);
    const int64_t b_bytes = sizeof *sums;
    const uint32_t *a = p->a + first * span_words;
    const uint32_t *b = p->b;

    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    for (int64_t depth = p->depth; depth > 0; depth -= SPAN_TERMS, a += p->m * span_words) {
        fetch_rows(&p->next);
        fetch_weights(&p->next);
        for (int64_t word = 0; word < span_words; word += LANES, b += LANES * PANEL_COLUMNS) {
            _tile_loadd(4, a + word, a_bytes);
            _tile_loadd(6, b, b_bytes);
            ADD_TILE_PRODUCT(p->factors, 0, 4, 6);
            _tile_loadd(7, b + LANES, b_bytes);
            ADD_TILE_PRODUCT(p->factors, 1, 4, 7);
            if (first + REGISTER_ROWS >= p->m)
                continue;

            _tile_loadd(5, a + REGISTER_ROWS * span_words + word, a_bytes);
            ADD_TILE_PRODUCT(p->factors, 2, 5, 6);
            ADD_TILE_PRODUCT(p->factors, 3, 5, 7);
        }
    }
    _tile_stored(0, &sums[0][0], b_bytes);
    _tile_stored(1, &sums[0][1], b_bytes);
    _tile_stored(2, &sums[REGISTER_ROWS][0], b_bytes);
    _tile_stored(3, &sums[REGISTER_ROWS][1], b_bytes);
}

VECTOR_INLINE void take_tiles(struct tile_product *p)
{
    p->next = spread_over(p->next, DIV_CEIL(p->m, PASS_ROWS) * (p->depth / SPAN_TERMS), 1);
    _tile_loadconfig(&whole_tiles);

    /* GCC does not know that a tile's load reads memory. */
    __asm__ volatile("" ::: "memory");
}

/* Runs a statement for each `row` of a product, whose TILE_VECTORS sums are at `sums`. The
 * registers are given back, or every switch of threads would save their 8 KiB. */
#define FOR_ROWS(kind, p, b_words, statement)                                                \
    do {                                                                                     \
        struct tile_product tiles_ = {kind, (p)->m, (p)->depth, (p)->a, b_words, (p)->next}; \
        pass_sums pass_;                                                                     \
        take_tiles(&tiles_);                                                                 \
        for (int64_t row = 0; row < tiles_.m; row++) {                                       \
            if (row % PASS_ROWS == 0)                                                        \
                sum_pass(pass_, &tiles_, row);                                               \
            vec_bits *sums = pass_[row % PASS_ROWS];                                         \
            statement;                                                                       \
        }                                                                                    \
        _tile_release();                                                                     \
    } while (0)

/* Products */

VECTOR_FUNCTION void multiply_bytes(const struct byte_product *p)
{
    FOR_ROWS(BYTES, p, (const void *)p->b, {
        dot_sums totals;
        start_dots(p, totals, row, 1);
        EACH(TILE_VECTORS, totals[0][j] += sums[j]);
        finish_dots(p, totals, row, 1);
    });
}

VECTOR_FUNCTION void multiply_scaled(const struct scaled_product *p)
{
    FOR_ROWS(BYTES, p, (const void *)p->b.bytes, {
        scaled_sums totals;
        EACH(TILE_VECTORS, totals[0][j] = sums[j] + vec_load_bits(p->b.starts + j * LANES, LANES));
        finish_scaled(p, totals, row, 1);
    });
    add_outliers(p);
}

VECTOR_FUNCTION void multiply_bf16(const struct bf16_product *p)
{
    FOR_ROWS(BF16_PAIRS, p, p->b, {
        vec y[1][TILE_VECTORS];
        EACH(TILE_VECTORS, y[0][j] = (vec)sums[j]);
        finish_bf16_tile(p, row, 1, y);
    });
}

static enum status prepare_bf16(struct device *device, const struct call *signature, void **state,
                                struct error *err)
{
    (void)device;
    static const struct bf16_isa bf16 = {PANEL_COLUMNS, multiply_bf16};
    return bf16_linear_prepare(&bf16, signature, state, err);
}

const struct kernel amx_bf16_linear = {
    "linear",     "pairs_amx",    ISA_NEEDS,       bf16_linear_accepts,
    prepare_bf16, panels_release, WEIGHT_AND_BIAS, .run = panels_run};

/* The self-test. One span of one pass uses every register, and its sums are exact in both types. */

static int test_number(int64_t line, int64_t k)
{
    return (int)((uint32_t)(line * SPAN_TERMS + k + 1) * 2654435761U >> 24);
}

static void store_number(void *words, enum factors factors, int64_t at, int number)
{
    if (factors == BYTES)
        memcpy((uint8_t *)words + at, &(uint8_t){(uint8_t)number}, sizeof(uint8_t));
    else
        memcpy((uint16_t *)words + at, &(uint16_t){bf16_from_double(number)}, sizeof(uint16_t));
}

VECTOR_FUNCTION bool multiplies_rightly(enum factors factors)
{
    const int64_t terms = factors == BYTES ? DOT_TERMS : 2;
    uint32_t a[PASS_ROWS * SPAN_PAIRS], b[SPAN_PAIRS * PANEL_COLUMNS];
    for (int64_t line = 0; line < PASS_ROWS; line++) { /* a row of a, and a column of b */
        for (int64_t k = 0; k < SPAN_TERMS; k++) {
            store_number(a, factors, line * SPAN_TERMS + k, test_number(line, k));
            store_number(b, factors, (k / terms * PANEL_COLUMNS + line) * terms + k % terms,
                         test_number(PASS_ROWS + line, k) + INT8_MIN);
        }
    }

    bool is_right = true;
    const struct tile_product product = {.m = PASS_ROWS, .depth = SPAN_TERMS, .a = a};
    FOR_ROWS(factors, &product, b, {
        for (int column = 0; column < PANEL_COLUMNS; column++) {
            int expected = 0;
            for (int64_t k = 0; k < SPAN_TERMS; k++)
                expected += test_number(row, k) * (test_number(PASS_ROWS + column, k) + INT8_MIN);

            vec_bits lanes = sums[column / LANES];
            is_right &= factors == BYTES ? lanes[column % LANES] == (uint32_t)expected
                                         : ((vec)lanes)[column % LANES] == (float)expected;
        }
    });
    return is_right;
}

bool amx_passes_self_test(void)
{
    return multiplies_rightly(BYTES) && multiplies_rightly(BF16_PAIRS);
}
#endif

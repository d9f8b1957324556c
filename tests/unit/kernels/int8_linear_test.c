#include <math.h>

#include "tests/unit/kernels/rig.h"

/* Two factors with some 60 levels to a side each err by about a hundredth. */
#define BYTES_BOUND 0.025

static const union op_attrs plain = {.product.precision = PRECISION_INT8};

static void rig_init_int8(struct rig *rig, double bound)
{
    rig_init(rig, "linear");
    rig->bound = bound;
}

static struct call_draft dense_call(struct rig *rig, int64_t m, int64_t k, int64_t n)
{
    return (struct call_draft){&plain,
                               .in = {rig_input(rig, DT_F32, SHAPE(m, k), DENSE, 1),
                                      rig_input(rig, DT_F32, SHAPE(k, n), DENSE, 1)},
                               .out = {rig_output(rig, DT_F32, SHAPE(m, n), DENSE)}};
}

/* Two calls with one weight: [2,m,k] and [1,3,k], by [k,n]. */
static void check_products(struct rig *rig, enum dtype dtype, int64_t m, int64_t k, int64_t n)
{
    static const enum function activations[] = {FN_COPY, FN_COPY, FN_RELU, FN_GELU, FN_TANH};
    union op_attrs attrs = {.product = {RIG_PICK(rig, activations), PRECISION_INT8}};

    struct call_draft calls[2] = {{.attrs = &attrs}};
    calls[0].in[1] = rig_input(rig, dtype, SHAPE(k, n), rig_spacing(rig), 2 / sqrt((double)k));
    if (rig_below(rig, 2))
        calls[0].in[2] = rig_input(rig, dtype, SHAPE(n), rig_spacing(rig), 1);
    calls[1] = calls[0];

    for (int64_t i = 0; i < 2; i++) {
        int64_t rows = i == 0 ? m : 3;
        calls[i].in[0] = rig_input(rig, dtype, SHAPE(2 - i, rows, k), rig_spacing(rig), 1);
        calls[i].out[0] = rig_output(rig, dtype, SHAPE(2 - i, rows, n), rig_spacing(rig));
    }
    rig_check(rig, calls, COUNT_OF(calls));
}

TEST(products_in_bytes_are_close_at_every_tile_edge_and_across_blocks)
{
    static const int64_t widths[] = {9, 15, 16, 17, 33, 47, 48, 49, 100};
    static const int64_t depths[] = {1, 31, 32, 33, 63, 64, 65, 130};
    struct rig rig;
    rig_init_int8(&rig, BYTES_BOUND);

    for (int64_t i = 0; i < 36; i++) {
        int64_t k = RIG_PICK(&rig, depths);
        check_products(&rig, float_types[i % 9 < 3 ? i % 9 : 0], 1 + i % 18, k,
                       RIG_PICK(&rig, widths));
    }
    check_products(&rig, DT_F32, 53, 70, 210);
    check_products(&rig, DT_F32, 9, 16384, 9);
    rig_fini(&rig);
}

/* Each row and each column is the same run of equal numbers, so their products are as large as
 * their lengths allow. Short runs strain the pairs, and long ones the groups. A sum that saturated
 * or wrapped would be off by a large part of itself. */
TEST(the_worst_rows_and_columns_do_not_saturate_a_product_in_bytes)
{
    const int64_t k = 128;
    struct rig rig;
    rig_init_int8(&rig, BYTES_BOUND);
    rig.judges_each_value = true;

    for (int64_t run = 1; run <= 32; run++) {
        struct call_draft call = dense_call(&rig, 2, k, 2);
        for (int64_t at = 0; at < k; at++) {
            double number = at % 16 * 2 + at / 16 % 2 < run; /* pairs lie 16 apart */
            for (int64_t i = 0; i < 2; i++) {
                value_set(&call.in[0], i * k + at, i ? 1e6 * number : -1e-6 * number);
                value_set(&call.in[1], at * 2 + i, i ? 1e-3 * number : -1e3 * number);
            }
        }
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

/* Under one scale with its outliers, the rest of a row would round to zeros. Their weights are 0 in
 * the first case, which leaves only that rest, and in the second they are all that counts. */
TEST(outliers_cost_a_row_none_of_its_accuracy)
{
    const int64_t m = 11;
    const int64_t k = 320;
    const int64_t n = 20;
    struct rig rig;
    rig_init_int8(&rig, BYTES_BOUND);

    for (int has_weights = 0; has_weights < 2; has_weights++) {
        struct call_draft call = dense_call(&rig, m, k, n);
        for (int64_t outlier = 0; outlier < 2 * m - 3; outlier++) {
            int64_t channel = outlier * 83 % k;
            value_set(&call.in[0], outlier % m * k + channel, outlier % 2 ? 5000 : -4000);
            for (int64_t j = 0; j < n && !has_weights; j++)
                value_set(&call.in[1], channel * n + j, 0);
        }
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

TEST(zeros_stay_zeros_and_a_nan_spoils_only_its_own_row_or_column)
{
    const int64_t k = 70;
    struct rig rig;
    rig_init_int8(&rig, BYTES_BOUND);

    struct call_draft call = dense_call(&rig, 8, k, 18);
    for (int64_t at = 0; at < k; at++) {
        value_set(&call.in[0], at, 0);
        value_set(&call.in[0], k + at, at == 5 ? NAN : 0);
        value_set(&call.in[1], at * 18, 0);
    }
    value_set(&call.in[0], 3 * k - 1, NAN);
    value_set(&call.in[1], 1, NAN);
    rig_check(&rig, &call, 1);
    rig_fini(&rig);
}

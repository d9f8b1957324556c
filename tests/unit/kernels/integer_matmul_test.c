#include "kernels/quantized.h"
#include "tests/unit/kernels/rig.h"

static const enum dtype byte_types[] = {DT_U8, DT_I8};

/* Absent, one for all, or one for each of `count`. */
static struct tensor zero_points(struct rig *rig, enum dtype dtype, int64_t kind, int64_t count)
{
    if (kind == 0)
        return (struct tensor){0};
    return rig_input(rig, dtype, kind == 1 ? SCALAR : SHAPE(count), rig_spacing(rig), 1);
}

/* Two calls with one weight: [2,m,k] and [1,3,k], by [k,n]. */
static void check_products(struct rig *rig, int64_t m, int64_t k, int64_t n)
{
    enum dtype a_type = RIG_PICK(rig, byte_types);
    enum dtype b_type = RIG_PICK(rig, byte_types);
    int64_t a_zero_kind = rig_below(rig, 3);

    struct call_draft calls[2] = {0};
    calls[0].in[1] = rig_input(rig, b_type, SHAPE(k, n), rig_spacing(rig), 1);
    calls[0].in[3] = zero_points(rig, b_type, rig_below(rig, 3), n);
    calls[1] = calls[0];

    for (int64_t i = 0; i < 2; i++) {
        int64_t rows = i == 0 ? m : 3;
        calls[i].in[0] = rig_input(rig, a_type, SHAPE(2 - i, rows, k), rig_spacing(rig), 1);
        calls[i].in[2] = zero_points(rig, a_type, a_zero_kind, rows);
        calls[i].out[0] = rig_output(rig, DT_I32, SHAPE(2 - i, rows, n), rig_spacing(rig));
    }
    rig_check(rig, calls, COUNT_OF(calls));
}

TEST(integer_products_are_exact_at_every_tile_edge_and_across_blocks)
{
    static const int64_t widths[] = {1, 7, 8, 9, 16, 17, 33, 47, 48, 49, 100};
    static const int64_t depths[] = {0, 1, 2, 3, 4, 5, 15, 16, 17, 70};
    struct rig rig;
    rig_init(&rig, "integer_matmul");

    for (int64_t i = 0; i < 90; i++) {
        int64_t k = RIG_PICK(&rig, depths);
        check_products(&rig, 1 + i % 18, k, RIG_PICK(&rig, widths));
    }
    for (int repeat = 0; repeat < 4; repeat++) {
        check_products(&rig, 125, 70, 130);
        check_products(&rig, 7, 1601, 50);
    }

    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

/* Two such products overflow 16 bits, and this many wrap 32. */
TEST(the_largest_bytes_do_not_saturate_an_integer_product)
{
    const int64_t k = 70000;
    struct rig rig;
    rig_init(&rig, "integer_matmul");

    struct call_draft call = {.in = {rig_input(&rig, DT_U8, SHAPE(1, k), DENSE, 1),
                                     rig_input(&rig, DT_I8, SHAPE(k, 2), DENSE, 1)},
                              .out = {rig_output(&rig, DT_I32, SHAPE(1, 2), DENSE)}};
    for (int64_t i = 0; i < 2 * k; i++) {
        value_set(&call.in[0], i / 2, UINT8_MAX);
        value_set(&call.in[1], i, i % 2 ? INT8_MAX : INT8_MIN);
    }
    rig_check(&rig, &call, 1);
    rig_fini(&rig);
}

/* x spans more than its grid, and in the second call lies on halves of steps too. */
static void check_quantized(struct rig *rig, int64_t m, int64_t k, int64_t n)
{
    union op_attrs attrs = {.product.activation = rig_below(rig, 2) ? FN_COPY : FN_GELU};
    enum dtype w_type = RIG_PICK(rig, byte_types);
    int64_t column_rows = 2 + rig_below(rig, 4);

    struct call_draft calls[2] = {{.attrs = &attrs}};
    calls[0].in[1] = rig_input(rig, w_type, SHAPE(k, n), rig_spacing(rig), 1);
    calls[0].in[2] = rig_input(rig, DT_F32, SHAPE(column_rows, n), rig_spacing(rig), 1e-2);
    for (int64_t j = 0; j < n; j++)
        value_set(&calls[0].in[2], j, (double)(rig_below(rig, 256) - (w_type == DT_I8 ? 128 : 0)));
    for (int64_t j = 0; j < n && columns_have_steps(column_rows); j++)
        value_set(&calls[0].in[2], COLUMN_LOWEST * n + j, (double)-rig_below(rig, 256));
    for (int64_t j = 0; j < n && k % 2; j++)
        value_set(&calls[0].in[2], j, w_type == DT_I8 ? 0 : 128); /* symmetric weights */
    for (int64_t at = 0; at < k * n && w_type == DT_I8 && m % 2; at++)
        value_set(&calls[0].in[1], at, (double)(rig_below(rig, 129) - 64)); /* a reduced range */
    calls[1] = calls[0];

    for (int64_t i = 0; i < 2; i++) {
        int64_t rows = i == 0 ? m : 3;
        calls[i].in[0] = rig_input(rig, DT_F32, SHAPE(2 - i, rows, k), rig_spacing(rig), 3);
        calls[i].in[3] = rig_input(rig, DT_F32, SHAPE(2), rig_spacing(rig), 1);
        calls[i].out[0] = rig_output(rig, DT_F32, SHAPE(2 - i, rows, n), rig_spacing(rig));
        value_set(&calls[i].in[3], 0, i == 0 ? 0.0171 : 1.0 / 64);
        value_set(&calls[i].in[3], 1, (double)rig_below(rig, 256));
    }
    for (int64_t at = 0; at < 3 * k; at++)
        value_set(&calls[1].in[0], at, (double)(rig_below(rig, 600) - 300) / 128);
    rig_check(rig, calls, COUNT_OF(calls));
}

TEST(products_that_quantize_their_input_are_right_at_every_tile_edge_and_across_blocks)
{
    static const int64_t widths[] = {1, 7, 16, 17, 47, 48, 49, 100};
    static const int64_t depths[] = {1, 2, 3, 5, 15, 16, 17, 70};
    struct rig rig;
    rig_init(&rig, "quantized_linear");

    for (int64_t i = 0; i < 36; i++) {
        int64_t k = RIG_PICK(&rig, depths);
        check_quantized(&rig, 1 + i % 18, k, RIG_PICK(&rig, widths));
    }
    check_quantized(&rig, 53, 20, 210);
    check_quantized(&rig, 20, 129, 33);
    check_quantized(&rig, 4, QUANTIZED_MAX_DEPTH, 3);

    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

/* Two products of 255 and 64 fit 16 bits, and two of 255 and 65 do not. */
TEST(no_weight_saturates_a_product_that_quantizes_its_input)
{
    static const double weights[] = {64, -64, 65, -65, 127, -128};
    struct rig rig;
    rig_init(&rig, "quantized_linear");
    rig.is_exact = true;

    for (size_t i = 0; i < COUNT_OF(weights); i++) {
        struct call_draft call = {&(union op_attrs){0},
                                  .in = {rig_input(&rig, DT_F32, SHAPE(1, 64), DENSE, 1),
                                         rig_input(&rig, DT_I8, SHAPE(64, 1), DENSE, 1),
                                         rig_input(&rig, DT_F32, SHAPE(2, 1), DENSE, 1),
                                         rig_input(&rig, DT_F32, SHAPE(2), DENSE, 1)},
                                  .out = {rig_output(&rig, DT_F32, SHAPE(1, 1), DENSE)}};
        for (int64_t k = 0; k < 64; k++) {
            value_set(&call.in[0], k, UINT8_MAX);
            value_set(&call.in[1], k, weights[i]);
        }
        for (int64_t at = 0; at < 2; at++) {
            value_set(&call.in[2], at, at == COLUMN_SCALE);
            value_set(&call.in[3], at, at == 0);
        }
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

static struct call_draft grid_call(struct rig *rig, struct shape shape)
{
    return (struct call_draft){.in = {rig_input(rig, DT_F32, shape, rig_spacing(rig), 3)},
                               .out = {rig_output(rig, DT_F32, SHAPE(2), rig_spacing(rig))}};
}

TEST(a_grid_spans_the_one_element_that_stands_out_wherever_it_lies)
{
    static const int64_t lengths[] = {1, 3, 16, 17, 47, 48, 49, 100, 4097};
    static const double extremes[] = {1000, -1000, NAN, -NAN, INFINITY, -INFINITY};
    struct rig rig;
    rig_init(&rig, "byte_grid");
    rig.is_exact = true;

    for (int64_t i = 0; i < 54; i++) {
        int64_t length = lengths[i % 9];
        struct call_draft calls[] = {grid_call(&rig, SHAPE(2, length)),
                                     grid_call(&rig, SHAPE(3, i == 0 ? 20000 : i % 5))};
        value_set(&calls[0].in[0], i % 2 ? 2 * length - 1 : rig_below(&rig, 2 * length),
                  extremes[i / 9]);
        rig_check(&rig, calls, COUNT_OF(calls));
    }
    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

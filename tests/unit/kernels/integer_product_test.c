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

    struct call calls[2] = {0};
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

    struct call call = {.in = {rig_input(&rig, DT_U8, SHAPE(1, k), DENSE, 1),
                               rig_input(&rig, DT_I8, SHAPE(k, 2), DENSE, 1)},
                        .out = {rig_output(&rig, DT_I32, SHAPE(1, 2), DENSE)}};
    for (int64_t i = 0; i < 2 * k; i++) {
        value_set(&call.in[0], i / 2, UINT8_MAX);
        value_set(&call.in[1], i, i % 2 ? INT8_MAX : INT8_MIN);
    }
    rig_check(&rig, &call, 1);
    rig_fini(&rig);
}

#include "tests/unit/kernels/rig.h"

static const union op_attrs orders[] = {{.rope = {false}}, {.rope = {true}}};

static struct call_draft rope_call(struct rig *rig, const union op_attrs *order, enum dtype dtype,
                                   struct shape shape, int64_t pairs)
{
    struct shape angles = shape;
    angles.rank--;
    angles.dims[angles.rank - 1] = pairs;

    struct call_draft call = {.attrs = order};
    call.in[0] = rig_input(rig, dtype, shape, rig_spacing(rig), 2);
    call.in[1] = rig_input(rig, DT_F32, angles, rig_spacing(rig), 1);
    call.in[2] = rig_input(rig, DT_F32, angles, rig_spacing(rig), 1);
    call.out[0] = rig_below(rig, 3) ? rig_output(rig, dtype, shape, rig_spacing(rig)) : call.in[0];
    return call;
}

TEST_EACH(rope_turns_the_pairs_that_it_is_told_to, COUNT_OF(orders))
{
    float x[] = {1, 2, 3, 4, 5}, cosines[] = {0, -1}, sines[] = {1, 0}, y[5];
    const float expected[][5] = {{-3, -2, 1, -4, 5}, {-2, 1, -3, -4, 5}};
    struct call_draft call = {&orders[_i],
                              .in = {tensor_dense(x, DT_F32, &SHAPE(1, 5)),
                                     tensor_dense(cosines, DT_F32, &SHAPE(2)),
                                     tensor_dense(sines, DT_F32, &SHAPE(2))},
                              .out = {tensor_dense(y, DT_F32, &SHAPE(1, 5))}};

    struct error err;
    ASSERT_OK(
        reference_kernel("rope")->run(&(struct launch){.calls = CALL_OF(&call), .count = 1}, &err));
    ck_assert_mem_eq(y, expected[_i], sizeof y);
}

TEST_EACH(rope_is_right_for_whole_and_partial_heads, COUNT_OF(orders))
{
    static const int64_t sizes[] = {2, 7, 8, 18, 32, 40, 64, 80, 96, 256};
    struct rig rig;
    rig_init(&rig, "rope");

    for (const int64_t *size = sizes; size < sizes + COUNT_OF(sizes); size++) {
        for (int t = 0; t < FLOAT_TYPE_COUNT; t++) {
            struct call_draft call =
                rope_call(&rig, &orders[_i], float_types[t], SHAPE(3, 2, *size), *size / 2);
            rig_check(&rig, &call, 1);

            call = rope_call(&rig, &orders[_i], float_types[t], SHAPE(2, 2, 3, *size),
                             rig_below(&rig, *size / 2));
            rig_check(&rig, &call, 1);
        }
    }

    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

TEST_EACH(rope_mixes_shapes_in_one_launch, COUNT_OF(orders))
{
    struct rig rig;
    rig_init(&rig, "rope");

    struct call_draft calls[4];
    for (int64_t i = 0; i < 4; i++)
        calls[i] = rope_call(&rig, &orders[_i], DT_F32, SHAPE(1, 1 + 10 * i, 9, 64), 32);

    rig_check(&rig, calls, COUNT_OF(calls));
    rig_fini(&rig);
}

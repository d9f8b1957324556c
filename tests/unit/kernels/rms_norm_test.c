#include <math.h>

#include "tests/unit/kernels/rig.h"

static const union op_attrs epsilon = {.norm = {1e-5}};

static struct call_draft norm_call(struct rig *rig, enum dtype dtype, struct shape shape,
                                   enum spacing spacing)
{
    struct call_draft call = {.attrs = &epsilon};
    call.in[0] = rig_input(rig, dtype, shape, spacing, 2);
    call.in[1] = rig_input(rig, dtype, SHAPE(shape.dims[shape.rank - 1]), spacing, 2);
    call.out[0] = rig_below(rig, 3) ? rig_output(rig, dtype, shape, rig_spacing(rig)) : call.in[0];
    return call;
}

TEST_EACH(rms_norm_is_right_for_every_width, FLOAT_TYPE_COUNT)
{
    static const int64_t widths[] = {1, 3, 8, 15, 17, 32, 33, 64, 97, 128, 960, 4099, 20001};
    struct rig rig;
    rig_init(&rig, "rms_norm");

    for (const int64_t *width = widths; width < widths + COUNT_OF(widths); width++) {
        struct call_draft call = norm_call(&rig, float_types[_i], SHAPE(*width), DENSE);
        rig_check(&rig, &call, 1);

        struct shape heads = SHAPE(1, 2, *width > 1000 ? 1 : 3, *width);
        call = norm_call(&rig, float_types[_i], heads, rig_spacing(&rig));
        rig_check(&rig, &call, 1);
    }

    if (float_types[_i] == DT_F32)
        rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

TEST(rms_norm_mixes_shapes_in_one_launch)
{
    struct rig rig;
    rig_init(&rig, "rms_norm");

    struct call_draft calls[4];
    for (int64_t i = 0; i < 4; i++)
        calls[i] = norm_call(&rig, DT_F32, SHAPE(1 + 20 * i, 384), PADDED);

    rig_check(&rig, calls, COUNT_OF(calls));
    rig_fini(&rig);
}

TEST(rms_norm_keeps_a_row_of_zeros_and_a_nan_to_its_row)
{
    struct rig rig;
    rig_init(&rig, "rms_norm");

    struct call_draft call = norm_call(&rig, DT_F32, SHAPE(3, 37), DENSE);
    for (int64_t i = 0; i < 37; i++)
        value_set(&call.in[0], i, 0);
    value_set(&call.in[0], 37, NAN);

    rig_check(&rig, &call, 1);
    rig_fini(&rig);
}

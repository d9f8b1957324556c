#include <math.h>

#include "tests/unit/kernels/rig.h"

static struct call_draft reduce_call(struct rig *rig, const union op_attrs *attrs, enum dtype dtype,
                                     struct shape shape, enum spacing spacing)
{
    struct call_draft call = {attrs, .in = {rig_input(rig, dtype, shape, spacing, 1)}};

    /* Mostly positive, since the relative error of a sum that cancels has no bound. */
    for (int64_t i = 0; dtype_is_float(dtype) && i < shape_elements(&shape); i++)
        value_set(&call.in[0], i, value_at(&call.in[0], i) + 0.5);

    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = attrs->reduce.axes >> i & 1 ? 1 : shape.dims[i];
    call.out[0] = rig_output(rig, dtype, shape, rig_spacing(rig));
    return call;
}

TEST(reduce_is_right_over_any_axes_even_empty_ones)
{
    struct rig rig;
    rig_init(&rig, "reduce");

    for (enum dtype dtype = DT_U8; dtype < DT_COUNT; dtype++) {
        for (unsigned i = 0; i < 5 * 8; i++) {
            union op_attrs attrs = {.reduce = {(enum reduction)(i / 8), i % 8}};
            struct call_draft calls[] = {
                reduce_call(&rig, &attrs, dtype, SHAPE(3, 5, 70), rig_spacing(&rig)),
                reduce_call(&rig, &attrs, dtype, SHAPE(2, attrs.reduce.axes & 2 ? 0 : 1, 3),
                            rig_spacing(&rig)),
            };
            if (dtype_is_float(dtype) && attrs.reduce.axes != 7)
                value_set(&calls[0].in[0], 40, NAN);
            rig_check(&rig, calls, COUNT_OF(calls));
        }
    }

    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

TEST(reduce_is_right_across_runs_and_over_a_million_terms)
{
    static const struct {
        struct shape x;
        unsigned axes;
    } cases[] = {{{3, {2, 49, 300}}, 2}, {{3, {300, 2, 70}}, 4}, {{3, {2, 3, 1100}}, 5}};
    struct rig rig;
    rig_init(&rig, "reduce");

    for (size_t i = 0; i < 4 * COUNT_OF(cases); i++) {
        union op_attrs attrs = {.reduce = {(enum reduction)(i % 4), cases[i / 4].axes}};
        struct call_draft call = reduce_call(&rig, &attrs, i % 3 ? DT_F32 : DT_F16, cases[i / 4].x,
                                             (enum spacing)(i % 2));
        rig_check(&rig, &call, 1);
    }

    union op_attrs all = {.reduce = {REDUCE_MEAN, 1}};
    struct call_draft call = reduce_call(&rig, &all, DT_F32, SHAPE(1000000), DENSE);
    rig_check(&rig, &call, 1);
    rig_fini(&rig);
}

TEST(cumsum_is_right_in_each_direction)
{
    struct rig rig;
    rig_init(&rig, "cumsum");

    for (enum dtype dtype = DT_U8; dtype < DT_COUNT; dtype++) {
        for (int i = 0; i < 12; i++) {
            union op_attrs attrs = {.cumsum = {i / 4, i & 1, i & 2}};
            struct call_draft calls[2];
            for (int64_t c = 0; c < 2; c++) {
                struct shape shape = SHAPE(2, 3, 1 + 140 * c);
                calls[c] = (struct call_draft){.attrs = &attrs};
                calls[c].in[0] = rig_input(&rig, dtype, shape, rig_spacing(&rig), 1);
                calls[c].out[0] = rig_output(&rig, dtype, shape, rig_spacing(&rig));
            }
            rig_check(&rig, calls, COUNT_OF(calls));
        }
    }

    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

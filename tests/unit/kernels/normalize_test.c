#include <math.h>

#include "tests/unit/kernels/rig.h"

static const int64_t lengths[] = {1,    2,    3,    7,    8,    9,    15,   16,  17,
                                  31,   32,   33,   63,   64,   65,   128,  257, 384,
                                  1000, 1024, 1025, 4096, 4099, 8192, 20001};
static const union op_attrs axes[] = {{.axis = 0}, {.axis = 1}, {.axis = 2}};

static struct call_draft softmax_call(struct rig *rig, enum dtype dtype, struct shape shape,
                                      int axis, enum spacing spacing)
{
    struct call_draft call = {&axes[axis], .in = {rig_input(rig, dtype, shape, spacing, 6)}};
    call.out[0] = rig_below(rig, 3) ? rig_output(rig, dtype, shape, spacing) : call.in[0];
    return call;
}

static const char *const softmaxes[] = {"softmax", "log_softmax"};

TEST_EACH(softmax_is_right_for_every_length_and_axis, COUNT_OF(softmaxes))
{
    struct rig rig;
    rig_init(&rig, softmaxes[_i]);

    for (int t = 0; t < FLOAT_TYPE_COUNT; t++) {
        for (size_t i = 0; i < COUNT_OF(lengths); i++) {
            struct call_draft call =
                softmax_call(&rig, float_types[t], SHAPE(3, lengths[i]), 1, DENSE);
            rig_check(&rig, &call, 1);

            int axis = (int)rig_below(&rig, 3);
            struct shape shape = lengths[i] > 300 ? SHAPE(2, 1, 2) : SHAPE(2, 3, 19);
            shape.dims[axis] = lengths[i];
            call = softmax_call(&rig, float_types[t], shape, axis, rig_spacing(&rig));
            call.out[0] = rig_output(&rig, float_types[t], shape, rig_spacing(&rig));
            rig_check(&rig, &call, 1);
        }
    }

    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

TEST(softmax_stays_within_the_bound_on_a_million_elements)
{
    struct rig rig;
    rig_init(&rig, "softmax");

    /* Equal terms round the same way each time, which is the worst case for a running sum. */
    struct call_draft call = softmax_call(&rig, DT_F32, SHAPE(1000003), 0, DENSE);
    for (int64_t i = 0; i < 1000003; i++)
        value_set(&call.in[0], i, i == 900000 ? 1 : 0);

    rig_check(&rig, &call, 1);
    rig_fini(&rig);
}

TEST_EACH(softmax_mixes_shapes_in_one_launch, FLOAT_TYPE_COUNT)
{
    struct rig rig;
    rig_init(&rig, "softmax");

    struct call_draft calls[COUNT_OF(lengths)];
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        calls[i] = softmax_call(&rig, float_types[_i], SHAPE(1 + rig_below(&rig, 5), lengths[i]), 1,
                                DENSE);

    rig_check(&rig, calls, COUNT_OF(calls));
    rig_fini(&rig);
}

TEST_EACH(softmax_handles_extreme_and_non_finite_rows, FLOAT_TYPE_COUNT)
{
    static const int64_t sizes[] = {1, 5, 40, 5000};
    double huge = float_types[_i] == DT_F16 ? 65504 : 3e38;
    const struct {
        double most, last;
    } rows[] = {
        {-INFINITY, -INFINITY}, {-INFINITY, 2}, {0, -INFINITY}, {1, NAN},      {NAN, 1},
        {-INFINITY, NAN},       {0, INFINITY},  {-huge, huge},  {huge, -huge}, {-huge, -huge}};
    struct rig rig;
    rig_init(&rig, "softmax");

    for (size_t s = 0; s < COUNT_OF(sizes); s++) {
        int64_t n = sizes[s];
        struct call_draft call =
            softmax_call(&rig, float_types[_i], SHAPE(COUNT_OF(rows), n), 1, DENSE);
        for (int64_t i = 0; i < (int64_t)COUNT_OF(rows) * n; i++)
            value_set(&call.in[0], i, i % n == n - 1 ? rows[i / n].last : rows[i / n].most);
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

TEST(log_softmax_keeps_small_terms_and_non_finite_rows)
{
    static const int64_t sizes[] = {1, 5, 140000};
    static const struct {
        double most, last;
    } rows[] = {{-INFINITY, -INFINITY}, {-INFINITY, 2}, {0, -INFINITY}, {1, NAN}, {NAN, 1},
                {0, INFINITY},          {-30, 0},       {7, 7}};
    struct rig rig;
    rig_init(&rig, "log_softmax");
    rig.judges_each_value = true;

    for (size_t s = 0; s < COUNT_OF(sizes); s++) {
        int64_t n = sizes[s];
        struct call_draft call = softmax_call(&rig, DT_F32, SHAPE(COUNT_OF(rows), n), 1, DENSE);
        for (int64_t i = 0; i < (int64_t)COUNT_OF(rows) * n; i++)
            value_set(&call.in[0], i, i % n == n - 1 ? rows[i / n].last : rows[i / n].most);
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

static const union op_attrs epsilon = {.norm = {1e-5}};

enum norm_option {
    WITH_BIAS = 1,
    WITH_RESIDUAL = 2,
    IN_PLACE = 4,
};

static struct call_draft norm_call(struct rig *rig, enum dtype dtype, struct shape shape,
                                   int64_t options, enum spacing spacing)
{
    struct shape row = SHAPE(shape.dims[shape.rank - 1]);
    struct call_draft call = {.attrs = &epsilon};
    call.in[0] = rig_input(rig, dtype, shape, spacing, 2);
    call.in[1] = rig_input(rig, dtype, row, spacing, 2);
    if (options & WITH_BIAS)
        call.in[2] = rig_input(rig, dtype, row, spacing, 1);
    if (options & WITH_RESIDUAL)
        call.in[3] = rig_input(rig, dtype, shape, spacing, 2);

    call.out[0] = rig_output(rig, dtype, shape, spacing);
    if (options & IN_PLACE)
        call.out[0] = call.in[options & WITH_RESIDUAL && options & WITH_BIAS ? 3 : 0];
    return call;
}

TEST(layer_norm_is_right_for_every_width_and_option)
{
    struct rig rig;
    rig_init(&rig, "layer_norm");

    for (int t = 0; t < FLOAT_TYPE_COUNT; t++) {
        for (size_t i = 0; i < COUNT_OF(lengths); i++) {
            struct call_draft call =
                norm_call(&rig, float_types[t], SHAPE(lengths[i]), (int64_t)i, DENSE);
            rig_check(&rig, &call, 1);

            int64_t options = rig_below(&rig, 8);
            struct shape shape = SHAPE(2, lengths[i] > 1000 ? 1 : 3, lengths[i]);
            call = norm_call(&rig, float_types[t], shape, options, rig_spacing(&rig));
            rig_check(&rig, &call, 1);
        }
    }

    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

TEST_EACH(layer_norm_mixes_shapes_in_one_launch, FLOAT_TYPE_COUNT)
{
    struct rig rig;
    rig_init(&rig, "layer_norm");

    struct call_draft calls[4];
    for (int64_t i = 0; i < 4; i++)
        calls[i] = norm_call(&rig, float_types[_i], SHAPE(1, 1 + 40 * i, 384), 3, PADDED);

    rig_check(&rig, calls, COUNT_OF(calls));
    rig_fini(&rig);
}

TEST(layer_norm_does_not_cancel_when_the_mean_is_large)
{
    struct rig rig;
    rig_init(&rig, "layer_norm");

    struct call_draft call = norm_call(&rig, DT_F32, SHAPE(4, 384), 0, DENSE);
    for (int64_t i = 0; i < 4 * 384; i++)
        value_set(&call.in[0], i, 30 + value_at(&call.in[0], i));

    rig_check(&rig, &call, 1);
    rig_fini(&rig);
}

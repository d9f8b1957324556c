#include <math.h>

#include "tests/unit/kernels/rig.h"

static const int64_t lengths[] = {1, 3, 8, 15, 16, 17, 33, 70};

static bool takes_type(enum function function, enum dtype dtype)
{
    switch (function_table[function].types) {
    case TYPES_FLOAT:
        return dtype_is_float(dtype);
    case TYPES_INTEGER:
        return dtype_is_integer(dtype);
    case TYPES_NUMBER:
    case TYPES_POWER:
        return dtype != DT_BOOL;
    case TYPES_LOGIC:
        return dtype == DT_BOOL;
    default:
        return true;
    }
}

/* Each input has the output's shape, or with `broadcasts` some shape that broadcasts to it. */
static struct call_draft elementwise_call(struct rig *rig, const union op_attrs *attrs,
                                          enum dtype dtype, struct shape shape, bool broadcasts)
{
    const struct function_info *info = &function_table[attrs->function];
    struct call_draft call = {.attrs = attrs};

    for (int i = 0; i < info->inputs; i++) {
        struct shape own = shape;
        for (int axis = 0; broadcasts && axis < shape.rank; axis++)
            own.dims[axis] = rig_below(rig, 3) ? shape.dims[axis] : 1;
        enum dtype own_type = info->types == TYPES_SELECT && i == 0 ? DT_BOOL : dtype;
        call.in[i] = rig_input(rig, own_type, own, broadcasts ? rig_spacing(rig) : DENSE, 4);
    }

    call.out[0] = rig_output(rig, info->types == TYPES_COMPARE ? DT_BOOL : dtype, shape,
                             broadcasts ? rig_spacing(rig) : DENSE);
    return call;
}

TEST(every_function_is_right_on_every_type)
{
    struct rig rig;
    rig_init(&rig, "elementwise");

    for (int function = 0; function < FN_COUNT; function++) {
        union op_attrs attrs = {.function = (enum function)function};
        for (enum dtype dtype = DT_NONE + 1; dtype < DT_COUNT; dtype++) {
            if (!takes_type(attrs.function, dtype))
                continue;

            struct call_draft calls[3];
            for (size_t i = 0; i < COUNT_OF(calls); i++)
                calls[i] = elementwise_call(&rig, &attrs, dtype,
                                            SHAPE(2, 3, RIG_PICK(&rig, lengths)), true);
            rig_check(&rig, calls, COUNT_OF(calls));

            calls[0] = elementwise_call(&rig, &attrs, dtype, SHAPE(4, 40), false);
            const struct tensor *last = &calls[0].in[function_table[function].inputs - 1];
            if (last->dtype == calls[0].out[0].dtype)
                calls[0].out[0] = *last;
            rig_check(&rig, calls, 1);
        }
    }

    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

TEST(copy_converts_between_any_two_types)
{
    static const double extremes[] = {NAN, INFINITY, -INFINITY, 0x1p63, -0x1p63, 3e9, -2.1e9};
    struct rig rig;
    rig_init(&rig, "elementwise");

    for (enum dtype from = DT_NONE + 1; from < DT_COUNT; from++) {
        for (enum dtype to = DT_NONE + 1; to < DT_COUNT; to++) {
            struct call_draft call = {.attrs = &(union op_attrs){.function = FN_COPY}};
            call.in[0] = rig_input(&rig, from, SHAPE(3, 21), rig_spacing(&rig), 300);
            call.out[0] = rig_output(&rig, to, SHAPE(3, 21), rig_spacing(&rig));
            for (size_t i = 0; dtype_is_float(from) && i < COUNT_OF(extremes); i++)
                value_set(&call.in[0], (int64_t)i, extremes[i]);
            rig.is_exact = dtype_is_float(from);
            rig_check(&rig, &call, 1);
        }
    }
    rig_fini(&rig);
}

TEST(inputs_of_lower_rank_broadcast_over_large_and_scalar_outputs)
{
    const struct shape shapes[][3] = {
        {SCALAR, SCALAR, SCALAR},
        {SHAPE(300, 384), SHAPE(384), SHAPE(300, 384)},
        {SCALAR, SHAPE(100001), SHAPE(100001)},
        {SHAPE(9000, 1), SHAPE(3), SHAPE(9000, 3)},
        {SHAPE(2, 1, 9001), SHAPE(3, 1), SHAPE(2, 3, 9001)},
        {SHAPE(2, 1, 2, 1, 2, 1, 2, 1), SHAPE(2, 1, 2, 1, 2, 1, 2), SHAPE(2, 2, 2, 2, 2, 2, 2, 2)},
    };
    struct rig rig;
    rig_init(&rig, "elementwise");

    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        struct call_draft call = {.attrs = &(union op_attrs){.function = FN_SUB}};
        call.in[0] = rig_input(&rig, DT_F32, shapes[i][0], DENSE, 1);
        call.in[1] = rig_input(&rig, DT_F32, shapes[i][1], DENSE, 1);
        call.out[0] = rig_output(&rig, DT_F32, shapes[i][2], DENSE);
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

TEST(each_value_is_within_the_bound_from_tiny_to_infinite_inputs)
{
    static const enum function functions[] = {
        FN_RELU, FN_SQRT,      FN_EXP,   FN_LOG,        FN_ERF, FN_TANH, FN_SIGMOID,
        FN_GELU, FN_GELU_TANH, FN_ROUND, FN_HARD_SWISH, FN_SIN, FN_COS};
    static const double specials[] = {0,    -0.0, INFINITY, -INFINITY, NAN, 3e38,     -3e38,
                                      88.7, 88.8, 0.5,      -2.5,      3.5, 8388607.5};
    struct rig rig;
    rig_init(&rig, "elementwise");
    rig.judges_each_value = true;

    for (size_t f = 0; f < COUNT_OF(functions); f++) {
        union op_attrs attrs = {.function = functions[f]};
        struct call_draft call = elementwise_call(&rig, &attrs, DT_F32, SHAPE(6000), false);
        for (int i = 0; i < 2000; i++) {
            value_set(&call.in[0], i, ldexp(random_signed(&rig.random), -i / 16));
            value_set(&call.in[0], 2000 + i, 8 * random_signed(&rig.random));
        }
        for (size_t i = 0; i < COUNT_OF(specials); i++)
            value_set(&call.in[0], 4000 + (int64_t)i, specials[i]);
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

TEST(sines_keep_their_relative_error_beside_their_zeros_and_at_large_angles)
{
    struct rig rig;
    rig_init(&rig, "elementwise");
    rig.judges_each_value = true;

    for (int f = 0; f < 2; f++) {
        union op_attrs attrs = {.function = f ? FN_COS : FN_SIN};
        struct call_draft call = elementwise_call(&rig, &attrs, DT_F32, SHAPE(2000), false);
        for (int64_t i = 0; i < 1000; i++) {
            value_set(&call.in[0], 2 * i, (double)i * M_PI_2);
            value_set(&call.in[0], 2 * i + 1, ldexp(random_signed(&rig.random), (int)i % 24));
        }
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

TEST(shifts_and_remainders_are_right_for_small_and_extreme_operands)
{
    static const enum function functions[] = {FN_SHIFT_LEFT, FN_SHIFT_RIGHT, FN_MOD, FN_FMOD};
    static const enum dtype types[] = {DT_I8, DT_U32, DT_I64, DT_U64};
    struct rig rig;
    rig_init(&rig, "elementwise");

    for (size_t i = 0; i < COUNT_OF(functions) * COUNT_OF(types); i++) {
        union op_attrs attrs = {.function = functions[i / COUNT_OF(types)]};
        enum dtype dtype = types[i % COUNT_OF(types)];
        struct call_draft call = elementwise_call(&rig, &attrs, dtype, SHAPE(80), false);
        for (int64_t j = 0; j < 80; j++)
            element_store_int(call.in[1].data, dtype, j, j - 9);
        element_store_int(call.in[0].data, dtype, 8, INT64_MIN);
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

TEST(copies_transpose_across_tiles_in_any_type)
{
    static const enum dtype types[][2] = {
        {DT_F32, DT_F32}, {DT_I64, DT_I64}, {DT_F16, DT_F16}, {DT_U8, DT_F32}, {DT_F32, DT_BF16}};
    struct rig rig;
    rig_init(&rig, "elementwise");
    rig.is_exact = true;

    for (size_t i = 0; i < 3 * COUNT_OF(types); i++) {
        int axis = (int)(i % 3);
        struct call_draft call = {.attrs = &(union op_attrs){.function = FN_COPY}};
        struct tensor x = rig_input(&rig, types[i / 3][0], SHAPE(35, 3, 70), DENSE, 1);
        call.in[0] = swap_axes(x, axis, (axis + 1) % 3);
        call.out[0] = rig_output(&rig, types[i / 3][1], call.in[0].shape, rig_spacing(&rig));
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

TEST(min_and_max_pass_nan_on_from_either_side)
{
    struct rig rig;
    rig_init(&rig, "elementwise");

    for (int i = 0; i < 2; i++) {
        union op_attrs attrs = {.function = i ? FN_MIN : FN_MAX};
        struct call_draft call = elementwise_call(&rig, &attrs, DT_F32, SHAPE(20), false);
        value_set(&call.in[0], 3, NAN);
        value_set(&call.in[1], 18, NAN);
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

TEST(range_is_right_for_every_number_type)
{
    struct rig rig;
    rig_init(&rig, "range");

    for (enum dtype dtype = DT_U8; dtype < DT_COUNT; dtype++) {
        struct call_draft calls[2] = {0};
        for (int64_t i = 0; i < 2; i++) {
            calls[i].in[0] = rig_input(&rig, dtype, SCALAR, DENSE, 10);
            calls[i].in[1] = rig_input(&rig, dtype, SCALAR, DENSE, 2);
            calls[i].out[0] = rig_output(&rig, dtype, SHAPE(1 + 300 * i), rig_spacing(&rig));
        }
        rig_check(&rig, calls, COUNT_OF(calls));
    }

    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

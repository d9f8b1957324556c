/* The reference kernels judge all others, so they themselves answer to values worked by hand. */
#include <math.h>

#include "tests/unit/kernels/rig.h"

#define REALS(shape, ...) tensor_dense((double[]){__VA_ARGS__}, DT_F64, &(shape))
#define INTEGERS(shape, ...) tensor_dense((int64_t[]){__VA_ARGS__}, DT_I64, &(shape))

static void run(const char *op, const struct call_draft *call)
{
    struct error err;
    ASSERT_OK(
        reference_kernel(op)->run(&(struct launch){.calls = CALL_OF(call), .count = 1}, &err));
}

static void assert_gives(const char *op, struct call_draft call, struct tensor expected)
{
    int64_t storage[16];
    call.out[0] = tensor_dense(storage, expected.dtype, &expected.shape);
    run(op, &call);

    for (int i = 0; i < shape_elements(&expected.shape); i++) {
        double got = value_at(&call.out[0], i);
        double wanted = value_at(&expected, i);
        bool is_right =
            dtype_is_float(expected.dtype)
                ? got == wanted || fabs(got - wanted) < 1e-7 || (isnan(got) && isnan(wanted))
                : storage[i] == ((int64_t *)expected.data)[i];
        ck_assert_msg(is_right, "%s: element %d is %.17g, not %.17g", op, i, got, wanted);
    }
}

TEST(real_functions_have_their_known_values)
{
    static const struct {
        enum function function;
        double a, b, y;
    } values[] = {
        {FN_ABS, -2, 0, 2},          {FN_NEG, 2, 0, -2},
        {FN_RELU, -2, 0, 0},         {FN_RELU, NAN, 0, NAN},
        {FN_SQRT, 9, 0, 3},          {FN_EXP, 1, 0, 2.71828183},
        {FN_LOG, 2, 0, 0.69314718},  {FN_ERF, 1, 0, 0.84270079},
        {FN_TANH, 1, 0, 0.76159416}, {FN_SIGMOID, 1, 0, 0.73105858},
        {FN_GELU, 1, 0, 0.84134475}, {FN_GELU_TANH, 1, 0, 0.84119199},
        {FN_SIN, 1, 0, 0.84147098},  {FN_COS, 1, 0, 0.54030231},
        {FN_ADD, 1, 2, 3},           {FN_SUB, 1, 2, -1},
        {FN_MUL, 3, 2, 6},           {FN_DIV, 1, 2, 0.5},
        {FN_MIN, 1, 2, 1},           {FN_MAX, 1, 2, 2},
        {FN_MIN, 1, NAN, NAN},       {FN_MAX, NAN, 2, NAN},
        {FN_POW, 2, -2, 0.25},       {FN_IS_NAN, NAN, 0, 1},
        {FN_EQUAL, NAN, NAN, 0},     {FN_LESS, 2, 2, 0},
        {FN_LESS_EQUAL, 2, 2, 1},
    };

    for (size_t i = 0; i < COUNT_OF(values); i++) {
        struct call_draft call = {&(union op_attrs){.function = values[i].function},
                                  .in = {REALS(SCALAR, values[i].a), REALS(SCALAR, values[i].b)}};
        assert_gives("elementwise", call, REALS(SCALAR, values[i].y));
    }
}

TEST(integers_are_exact_and_wrap)
{
    static const struct {
        enum function function;
        enum dtype dtype;
        int64_t a, b, y;
    } values[] = {
        {FN_ADD, DT_I64, INT64_MAX, 1, INT64_MIN},
        {FN_SUB, DT_I64, INT64_MAX, 1, INT64_MAX - 1},
        {FN_MUL, DT_I64, INT64_MAX, 2, -2},
        {FN_ABS, DT_I64, INT64_MIN, 0, INT64_MIN},
        {FN_DIV, DT_I64, -7, 2, -3},
        {FN_DIV, DT_I64, 7, 0, 0},
        {FN_DIV, DT_I64, INT64_MIN, -1, INT64_MIN},
        {FN_DIV, DT_U64, -1, 2, INT64_MAX},
        {FN_MIN, DT_U64, -1, 2, 2},
        {FN_MAX, DT_I64, -1, 2, 2},
        {FN_RELU, DT_U64, -1, 0, -1},
        {FN_LESS, DT_I64, INT64_MAX - 1, INT64_MAX, 1},
        {FN_POW, DT_I64, 3, 39, 4052555153018976267},
        {FN_POW, DT_I64, 2, -1, 0},
        {FN_POW, DT_I64, -1, -3, -1},
    };

    for (size_t i = 0; i < COUNT_OF(values); i++) {
        struct call_draft call = {
            &(union op_attrs){.function = values[i].function},
            .in = {INTEGERS(SCALAR, values[i].a), INTEGERS(SCALAR, values[i].b)}};
        struct tensor y = INTEGERS(SCALAR, values[i].y);
        call.in[0].dtype = call.in[1].dtype = y.dtype = values[i].dtype;
        assert_gives("elementwise", call, y);
    }
}

TEST(where_moves_a_signalling_nan_bit_for_bit)
{
    uint32_t y[2];
    struct call_draft call = {&(union op_attrs){.function = FN_WHERE},
                              {tensor_dense((uint8_t[]){1, 0}, DT_BOOL, &SHAPE(2)),
                               tensor_dense((uint32_t[]){0x7f800001}, DT_F32, &SCALAR),
                               tensor_dense((uint32_t[]){5, 6}, DT_F32, &SHAPE(2))},
                              .out = {tensor_dense(y, DT_F32, &SHAPE(2))}};
    run("elementwise", &call);
    ck_assert(y[0] == 0x7f800001 && y[1] == 6);
}

TEST(products_add_the_bias_before_the_activation)
{
    struct call_draft call = {&(union op_attrs){.product = {FN_RELU}},
                              .in = {REALS(SHAPE(2, 1, 2), 1, 2, 3, 4),
                                     REALS(SHAPE(2, 2), 5, 6, 7, 8), REALS(SHAPE(2), -20, 1)}};
    assert_gives("linear", call, REALS(SHAPE(2, 1, 2), 0, 23, 23, 51));
    assert_gives("matmul", call, REALS(SHAPE(2, 1, 2), 0, 23, 23, 51));

    call.in[1] = REALS(SHAPE(2, 2, 2), 5, 6, 7, 8, 10, 0, 0, 1);
    assert_gives("matmul", call, REALS(SHAPE(2, 1, 2), 0, 23, 10, 5));
}

TEST(norms_have_their_known_values)
{
    struct call_draft softmax = {
        &(union op_attrs){.axis = 0},
        .in = {REALS(SHAPE(2, 3), 0, -INFINITY, -INFINITY, log(3), 1, -INFINITY)}};
    assert_gives("softmax", softmax, REALS(SHAPE(2, 3), 0.25, 0, NAN, 0.75, 1, NAN));

    struct call_draft norm = {&(union op_attrs){.norm = {16}},
                              .in = {REALS(SHAPE(2), 1, 2), REALS(SHAPE(2), 5, 10),
                                     REALS(SHAPE(2), 1, 2), REALS(SHAPE(2), 0, 5)}};
    assert_gives("layer_norm", norm, REALS(SHAPE(2), -2, 8));

    struct call_draft embedding = {
        norm.attrs, .in = {REALS(SHAPE(2, 2), 9, 9, 1, 2), INTEGERS(SHAPE(1), -1), norm.in[3]}};
    assert_gives("embedding", embedding, REALS(SHAPE(1, 2), 1, 7));
    embedding.in[3] = REALS(SHAPE(2, 2), 5, 10, 1, 2);
    assert_gives("embedding", embedding, REALS(SHAPE(1, 2), -2, 8));
}

TEST(folds_have_their_known_values)
{
    union op_attrs attrs = {.reduce = {REDUCE_MEAN, 1}};
    struct call_draft call = {&attrs, .in = {INTEGERS(SHAPE(2, 3), 1, 2, 3, 4, 6, -8)}};
    assert_gives("reduce", call, INTEGERS(SHAPE(1, 3), 2, 4, -2));
    attrs.reduce = (struct reduce_attrs){REDUCE_MAX, 2};
    assert_gives("reduce", call, INTEGERS(SHAPE(2, 1), 3, 6));
    attrs.cumsum = (struct cumsum_attrs){1, .exclusive = true, .reverse = true};
    assert_gives("cumsum", call, INTEGERS(SHAPE(2, 3), 5, 3, 0, -2, -8, 0));

    call.in[0] = INTEGERS(SHAPE(0), 0);
    attrs.reduce = (struct reduce_attrs){REDUCE_MIN, 1};
    assert_gives("reduce", call, INTEGERS(SHAPE(1), INT64_MAX));
    call.in[0].dtype = DT_F64;
    attrs.reduce.kind = REDUCE_MEAN;
    assert_gives("reduce", call, REALS(SHAPE(1), NAN));

    call = (struct call_draft){.in = {INTEGERS(SCALAR, 5), INTEGERS(SCALAR, -2)}};
    assert_gives("range", call, INTEGERS(SHAPE(3), 5, 3, 1));
}

TEST(moves_have_their_known_values)
{
    struct fault fault = {0};
    union op_attrs attrs = {.axis = 1};
    struct call_draft call = {
        &attrs,
        {INTEGERS(SHAPE(2, 3), 1, 2, 3, 4, 5, 6), INTEGERS(SHAPE(2, 1), -1, 0)},
        .fault = &fault};
    assert_gives("concat", call, INTEGERS(SHAPE(2, 4), 1, 2, 3, -1, 4, 5, 6, 0));
    assert_gives("gather", call, INTEGERS(SHAPE(2, 2, 1), 3, 1, 6, 4));
    assert_gives("gather_elements", call, INTEGERS(SHAPE(2, 1), 3, 4));
    assert_gives("gather_nd", call, INTEGERS(SHAPE(2), 3, 4));
    ck_assert(!fault.raised);

    attrs.axis = 0;
    call.in[1] = INTEGERS(SHAPE(2, 2), 1, 3, 1, 2);
    assert_gives("gather_nd", call, INTEGERS(SHAPE(2), 0, 6));
    ck_assert(fault.raised && fault.index == 3 && fault.limit == 3);
}

/* With equal scores, an output is the mean of the values that its query sees. */
TEST(attention_sees_the_documented_keys)
{
    union op_attrs attrs = {.attention = {.scale = 1, .window_left = -1, .window_right = -1}};
    struct call_draft call = {&attrs, .in = {REALS(SHAPE(1, 1, 2, 1), 0, 0),
                                             REALS(SHAPE(1, 1, 4, 1), 1, 1, 1, 1),
                                             REALS(SHAPE(1, 1, 4, 1), 1, 2, 6, 15)}};
    assert_gives("attention", call, REALS(SHAPE(1, 1, 2, 1), 6, 6));
    attrs.attention.window_right = 1;
    assert_gives("attention", call, REALS(SHAPE(1, 1, 2, 1), 1.5, 3));
    attrs.attention.causal = CAUSAL_TOP_LEFT;
    assert_gives("attention", call, REALS(SHAPE(1, 1, 2, 1), 1, 1.5));
    attrs.attention.causal = CAUSAL_BOTTOM_RIGHT;
    attrs.attention.window_left = 1;
    assert_gives("attention", call, REALS(SHAPE(1, 1, 2, 1), 4, 10.5));
    call.in[3] = REALS(SHAPE(2, 1), -INFINITY, 0);
    assert_gives("attention", call, REALS(SHAPE(1, 1, 2, 1), 0, 10.5));
}

TEST(attention_weighs_and_drops_keys_in_groups_of_heads)
{
    union op_attrs attrs = {.attention = {.scale = log(3), .window_left = -1, .window_right = -1}};
    struct call_draft call = {&attrs, .in = {REALS(SHAPE(1, 4, 1, 1), 1, 0, 1, 0),
                                             REALS(SHAPE(1, 2, 2, 1), 0, 1, 1, 0),
                                             REALS(SHAPE(1, 2, 2, 1), 4, 8, 40, 80)}};
    call.out[1] = REALS(SHAPE(1, 4, 1), 0, 0, 0, 0);
    assert_gives("attention", call, REALS(SHAPE(1, 4, 1, 1), 7, 6, 50, 60));
    ck_assert_double_eq_tol(value_at(&call.out[1], 0), log(4), 1e-12);

    /* Philox's first published block starts with 0.399 and 0.881 of its range. */
    attrs.attention.dropout_p = 0.5;
    for (int i = 0; i < 3; i++)
        call.in[i].shape.dims[1] = 1;
    assert_gives("attention", call, REALS(SHAPE(1, 1, 1, 1), 12));
}

#include "tests/unit/graph/compiler/passes/checks.h"

/* A window op as a file has it: its result is turned back to channels-first. */
#define IMAGE                    \
    "input x FP32[batch,5,6,2];" \
    "constant w FP32[2,2,2,3];"  \
    "image = transpose(conv(x, w), order=[0,3,1,2]);"

TEST(the_transposes_between_two_windows_cancel)
{
    const char *before = IMAGE "y = pool(transpose(relu(image), order=[0,2,3,1]), taps=[2,2]);";
    const char *after = "y = pool(relu(conv(x, w)), taps=[2,2]);";
    assert_rewrites(rule_keep_channels_last, before, after);
}

TEST(a_constant_for_each_channel_is_turned_too)
{
    const char *before = IMAGE "constant c FP32[3,1,1];"
                               "y = mul(image, c);";
    const char *after = "y = transpose(mul(conv(x, w), c), order=[0,3,1,2]);";
    assert_rewrites(rule_keep_channels_last, before, after);
}

TEST(a_reduction_gets_the_stored_axes)
{
    const char *before = IMAGE "y = reduce(image, by=mean, axes=[2,3]);";
    const char *after = "y = transpose(reduce(conv(x, w), by=mean, axes=[1,2]), order=[0,3,1,2]);";
    assert_rewrites(rule_keep_channels_last, before, after);
}

TEST(a_concatenation_gets_the_stored_axis)
{
    const char *before = IMAGE "y = concat(image, neg(image), axis=1);";
    const char *after = "t1 = conv(x, w);"
                        "y = transpose(concat(t1, neg(t1), axis=3), order=[0,3,1,2]);";
    assert_rewrites(rule_keep_channels_last, before, after);
}

TEST(a_slice_gets_the_stored_axis)
{
    const char *before = IMAGE "y = slice(image, 1, axis=2, shape=[batch,3,2,5]);";
    const char *after = "y = transpose(slice(conv(x, w), 1, axis=1, shape=[batch,2,5,3]), "
                        "order=[0,3,1,2]);";
    assert_rewrites(rule_keep_channels_last, before, after);
}

TEST(a_gather_gets_the_stored_axis)
{
    const char *before = IMAGE "y = gather(image, [2,0], axis=1);";
    const char *after = "y = transpose(gather(conv(x, w), [2,0], axis=3), order=[0,3,1,2]);";
    assert_rewrites(rule_keep_channels_last, before, after);
}

TEST(padding_gets_the_stored_order)
{
    const char *before = IMAGE "y = pad(image, 0.0, [0,0,1,2], axes=[2,3], shape=[batch,3,5,7]);";
    const char *after =
        "y = transpose(pad(conv(x, w), 0.0, [0,1,2,0], axes=[1,2], shape=[batch,5,7,3]), "
        "order=[0,3,1,2]);";
    assert_rewrites(rule_keep_channels_last, before, after);
}

TEST(a_transpose_stops_at_an_op_that_needs_its_order)
{
    assert_keeps(rule_keep_channels_last, IMAGE "y = softmax(image, axis=1);");
}

TEST(a_transpose_that_follows_no_window_stays)
{
    assert_keeps(rule_keep_channels_last, "input x FP32[batch,5,6,2];"
                                          "y = relu(transpose(exp(x), order=[0,3,1,2]));");
}

TEST(a_transpose_to_another_order_stays)
{
    assert_keeps(rule_keep_channels_last,
                 "input x FP32[batch,5,6,2];"
                 "y = relu(transpose(pool(x, taps=[2,2]), order=[0,3,2,1]));");
}

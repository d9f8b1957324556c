#include "tests/unit/graph/compiler/passes/checks.h"

#define OPERANDS                    \
    "input x FP32[batch,4,5,2];"    \
    "input skip FP32[batch,3,4,3];" \
    "constant w FP32[2,2,2,3];"     \
    "constant b FP32[3];"           \
    "constant c FP32[3];"

TEST(zeros_around_an_image_join_the_windows_padding)
{
    const char *before =
        OPERANDS "padded = pad(x, 0.0, [0,1,0,0], axes=[1,2], shape=[batch,5,7,2]);"
                 "y = conv(padded, w, before=[1,1]);";
    const char *after = "y = conv(x, w, before=[2,1], after=[0,2]);";
    assert_rewrites(rule_fold_padding, before, after);
}

TEST(padding_is_found_behind_a_transpose)
{
    const char *before = "input x FP32[batch,2,4,5];"
                         "constant w FP32[2,2,2,3];"
                         "padded = pad(x, 0.0, [0,0,1,0], axes=[2,3], shape=[batch,2,5,7]);"
                         "y = conv(transpose(padded, order=[0,2,3,1]), w);";
    const char *after = "y = conv(transpose(x, order=[0,2,3,1]), w, before=[1,0], after=[0,2]);";
    assert_rewrites(rule_fold_padding, before, after);
}

TEST(padding_with_anything_but_zeros_stays)
{
    assert_keeps(rule_fold_padding,
                 OPERANDS "y = conv(pad(x, 1.0, [0,1,0,0], axes=[1], shape=[batch,5,5,2]), w);");
    assert_keeps(rule_fold_padding, OPERANDS
                 "y = conv(pad(x, 0.0, [0,1,0,0], mode=edge, axes=[1], shape=[batch,5,5,2]), w);");
}

TEST(padding_that_crops_stays)
{
    assert_keeps(rule_fold_padding,
                 OPERANDS "y = conv(pad(x, 0.0, [0,0,0,0], axes=[1], shape=[batch,3,5,2]), w);");
}

TEST(padding_of_the_channels_stays)
{
    assert_keeps(rule_fold_padding,
                 OPERANDS "constant wide FP32[2,2,3,3];"
                          "y = conv(pad(x, 0.0, [0,0,0,1], axes=[3], shape=[batch,4,5,3]), wide);");
}

TEST(padding_before_a_window_that_finds_its_own_stays)
{
    assert_keeps(rule_fold_padding,
                 OPERANDS "padded = pad(x, 0.0, [0,1,0,0], axes=[1], shape=[batch,5,5,2]);"
                          "y = conv(padded, w, padding=same_upper);");
}

TEST(a_batch_norm_moves_into_the_filters_and_the_bias)
{
    const char *before = OPERANDS "y = add(mul(div(sub(conv(x, w, b), c), 2.0), c), b);";
    const char *after = "y = conv(x, FP32[2,2,2,3], FP32[3]);";
    assert_rewrites(rule_fold_channel_constants, before, after);
}

TEST(a_shift_moves_past_a_residual)
{
    const char *before = OPERANDS "y = sub(conv(x, w, _, skip), c);";
    const char *after = "y = conv(x, w, FP32[3], skip);";
    assert_rewrites(rule_fold_channel_constants, before, after);
}

TEST(a_scale_does_not_move_past_a_residual)
{
    assert_keeps(rule_fold_channel_constants, OPERANDS "y = mul(conv(x, w, b, skip), c);");
}

TEST(a_constant_does_not_move_past_an_activation)
{
    assert_keeps(rule_fold_channel_constants, OPERANDS "y = mul(conv(x, w, then=relu), c);");
}

TEST(a_convolution_that_is_subtracted_or_divides_stays)
{
    assert_keeps(rule_fold_channel_constants, OPERANDS "y = sub(c, conv(x, w));");
    assert_keeps(rule_fold_channel_constants, OPERANDS "y = div(c, conv(x, w));");
}

TEST(a_constant_for_each_position_stays)
{
    assert_keeps(rule_fold_channel_constants,
                 OPERANDS "y = add(conv(x, w), reshape(c, shape=[3,1,1]));");
}

TEST(a_scale_that_would_wipe_out_a_filter_stays)
{
    assert_keeps(rule_fold_channel_constants,
                 OPERANDS "y = mul(conv(mul(x, 1e30), mul(w, 1e-30)), 1e-20);");
}

TEST(an_image_that_is_added_is_the_residual)
{
    const char *before = OPERANDS "y = add(skip, conv(x, w, b));";
    const char *after = "y = conv(x, w, b, skip);";
    assert_rewrites(rule_fuse_conv_residual, before, after);
}

TEST(a_residual_stays_outside_the_activation)
{
    const char *before = OPERANDS "y = add(conv(x, w, then=relu), skip);";
    const char *after = "y = conv(x, w, _, skip, then=relu, residual=outside);";
    assert_rewrites(rule_fuse_conv_residual, before, after);
}

TEST(a_residual_goes_to_the_convolution_with_no_activation)
{
    const char *before = OPERANDS "y = add(conv(x, w, then=relu), conv(x, w, b));";
    const char *after = "y = conv(x, w, b, conv(x, w, then=relu));";
    assert_rewrites(rule_fuse_conv_residual, before, after);
}

TEST(an_image_that_broadcasts_is_no_residual)
{
    assert_keeps(rule_fuse_conv_residual,
                 OPERANDS "y = add(conv(x, w), reduce(skip, by=mean, axes=[1,2]));");
}

TEST(a_convolution_takes_no_second_residual)
{
    assert_keeps(rule_fuse_conv_residual, OPERANDS "y = add(conv(x, w, b, skip), skip);");
}

TEST(a_convolution_takes_its_activation)
{
    const char *before = OPERANDS "y = hard_swish(conv(x, w, b, skip));";
    const char *after = "y = conv(x, w, b, skip, then=hard_swish);";
    assert_rewrites(rule_fuse_conv_activation, before, after);
}

TEST(two_bounds_are_a_clamp)
{
    const char *before = OPERANDS "y = min(max(conv(x, w), -0.25), 0.5);";
    const char *after = "y = conv(x, w, then=clamp, low=-0.25, high=0.5);";
    assert_rewrites(rule_fuse_conv_activation, before, after);
}

TEST(a_bound_after_relu_is_a_clamp_from_zero)
{
    const char *before = OPERANDS "y = min(0.5, relu(conv(x, w)));";
    const char *after = "y = conv(x, w, then=clamp, high=0.5);";
    assert_rewrites(rule_fuse_conv_activation, before, after);
}

TEST(bounds_that_cross_are_no_clamp)
{
    assert_keeps(rule_fuse_conv_activation, OPERANDS "y = min(conv(x, w, then=relu), -1.0);");
}

TEST(a_bound_after_hard_swish_is_no_clamp)
{
    assert_keeps(rule_fuse_conv_activation, OPERANDS "y = min(conv(x, w, then=hard_swish), 0.5);");
}

TEST(a_convolution_that_is_read_twice_takes_no_activation)
{
    assert_keeps(rule_fuse_conv_activation, OPERANDS "image = conv(x, w);"
                                                     "y = add(image, relu(image));");
}

TEST(a_bound_does_not_move_before_an_outside_residual)
{
    assert_keeps(rule_fuse_conv_activation,
                 OPERANDS "y = min(conv(x, w, b, skip, then=relu, residual=outside), 0.5);");
}

TEST(an_image_times_its_sigmoid_is_silu)
{
    const char *before = OPERANDS "image = conv(x, w);"
                                  "y = mul(sigmoid(image), image);";
    assert_rewrites(rule_fuse_conv_activation, before, "y = conv(x, w, then=silu);");
}

TEST(a_sigmoid_that_gates_another_image_is_only_a_sigmoid)
{
    const char *before = OPERANDS "y = mul(skip, sigmoid(conv(x, w)));";
    assert_rewrites(rule_fuse_conv_activation, before, "y = mul(skip, conv(x, w, then=sigmoid));");
}

TEST(silu_stays_if_its_parts_have_other_readers)
{
    assert_keeps(rule_fuse_conv_activation, OPERANDS "image = conv(x, w);"
                                                     "y = add(mul(image, sigmoid(image)), image);");
    assert_keeps(rule_fuse_conv_activation, OPERANDS "image = conv(x, w);"
                                                     "share = sigmoid(image);"
                                                     "y = add(mul(image, share), share);");
}

TEST(a_relu_with_a_leak_is_one_activation)
{
    const char *before = OPERANDS "image = conv(x, w);"
                                  "y = add(relu(image), mul(min(image, 0.0), 0.25));";
    const char *after = "y = conv(x, w, then=leaky_relu, slope=0.25);";
    assert_rewrites(rule_fuse_conv_activation, before, after);
}

TEST(a_leak_from_elsewhere_or_for_each_channel_stays)
{
    assert_keeps(rule_fuse_conv_activation,
                 OPERANDS "image = conv(x, w);"
                          "y = add(relu(image), mul(min(image, 0.5), 0.25));");
    assert_keeps(rule_fuse_conv_activation,
                 OPERANDS "image = conv(x, w);"
                          "y = add(relu(image), mul(min(image, 0.0), c));");
}

#define GATED                                \
    OPERANDS "input gate FP32[batch,1,1,2];" \
             "constant point FP32[1,1,2,3];"

TEST(a_scale_for_each_channel_of_each_image_is_a_gate)
{
    const char *before = GATED "y = conv(mul(gate, x), point, b);";
    assert_rewrites(rule_fuse_conv_gate, before, "y = conv(x, point, b, _, gate);");
}

TEST(a_gate_stays_before_several_taps_or_several_readers)
{
    assert_keeps(rule_fuse_conv_gate, GATED "y = conv(mul(x, gate), w);");
    assert_keeps(rule_fuse_conv_gate, GATED "image = mul(x, gate);"
                                            "y = add(conv(image, point), conv(image, point, b));");
}

TEST(a_scale_for_each_position_is_no_gate)
{
    assert_keeps(rule_fuse_conv_gate,
                 GATED "y = conv(mul(x, reduce(x, by=mean, axes=[3])), point);");
}

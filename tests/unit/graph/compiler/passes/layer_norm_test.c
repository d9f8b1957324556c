#include "tests/unit/graph/compiler/passes/checks.h"

#define OPERANDS               \
    "input x FP32[batch,4,4];" \
    "constant scale FP32[4];"  \
    "constant bias FP32[4];"

TEST(a_norm_that_is_spelled_out_becomes_one_op)
{
    const char *before = OPERANDS "d = sub(x, reduce(x, by=mean, axes=[2]));"
                                  "variance = reduce(pow(d, 2.0), by=mean, axes=[2]);"
                                  "y = add(mul(div(d, sqrt(add(variance, 0.25))), scale), bias);";
    const char *after = "y = layer_norm(x, scale, bias, epsilon=0.25);";
    assert_rewrites(rule_fuse_layer_norm, before, after);
}

TEST(a_norm_needs_no_bias_and_no_order_of_operands)
{
    const char *before = OPERANDS "d = sub(x, reduce(x, by=mean, axes=[2]));"
                                  "variance = reduce(mul(d, d), by=mean, axes=[2]);"
                                  "y = mul(scale, div(d, sqrt(add(0.25, variance))));";
    const char *after = "y = layer_norm(x, scale, epsilon=0.25);";
    assert_rewrites(rule_fuse_layer_norm, before, after);
}

TEST(a_mean_along_another_axis_is_no_norm)
{
    assert_keeps(rule_fuse_layer_norm,
                 OPERANDS "d = sub(x, reduce(x, by=mean, axes=[1]));"
                          "variance = reduce(pow(d, 2.0), by=mean, axes=[2]);"
                          "y = mul(div(d, sqrt(add(variance, 0.25))), scale);");
}

TEST(a_sum_of_squares_is_no_variance)
{
    assert_keeps(rule_fuse_layer_norm,
                 OPERANDS "d = sub(x, reduce(x, by=mean, axes=[2]));"
                          "variance = reduce(pow(d, 2.0), by=sum, axes=[2]);"
                          "y = mul(div(d, sqrt(add(variance, 0.25))), scale);");
}

TEST(squares_that_are_not_centred_are_no_variance)
{
    assert_keeps(rule_fuse_layer_norm,
                 OPERANDS "d = sub(x, reduce(x, by=mean, axes=[2]));"
                          "variance = reduce(pow(x, 2.0), by=mean, axes=[2]);"
                          "y = mul(div(d, sqrt(add(variance, 0.25))), scale);");
}

TEST(a_scale_for_each_row_is_not_the_norms)
{
    assert_keeps(rule_fuse_layer_norm,
                 OPERANDS "constant rows FP32[4,1];"
                          "d = sub(x, reduce(x, by=mean, axes=[2]));"
                          "variance = reduce(pow(d, 2.0), by=mean, axes=[2]);"
                          "y = mul(div(d, sqrt(add(variance, 0.25))), rows);");
}

TEST(a_norm_takes_no_second_bias)
{
    assert_keeps(rule_fuse_layer_norm, OPERANDS "y = add(layer_norm(x, scale, bias), bias);");
}

TEST(a_norm_that_is_read_twice_takes_no_bias)
{
    assert_keeps(rule_fuse_layer_norm, OPERANDS "n = layer_norm(x, scale);"
                                                "y = add(n, bias);"
                                                "z = neg(n);");
}

TEST(a_sum_before_a_norm_is_its_residual)
{
    const char *before = OPERANDS "y = layer_norm(add(x, exp(x)), scale, bias, epsilon=0.25);";
    const char *after = "y = layer_norm(x, scale, bias, exp(x), epsilon=0.25);";
    assert_rewrites(rule_fuse_residual, before, after);
}

TEST(a_sum_that_broadcasts_is_no_residual)
{
    assert_keeps(rule_fuse_residual, OPERANDS "y = layer_norm(add(x, bias), scale);");
}

TEST(a_sum_that_is_read_twice_is_no_residual)
{
    assert_keeps(rule_fuse_residual, OPERANDS "s = add(x, exp(x));"
                                              "y = add(s, layer_norm(s, scale));");
}

TEST(a_norm_takes_no_second_residual)
{
    assert_keeps(rule_fuse_residual, OPERANDS "y = layer_norm(add(x, exp(x)), scale, _, sin(x));");
}

#include "tests/unit/graph/compiler/passes/checks.h"

#define X "input x FP32[batch,4];"

TEST(the_erf_form_is_found)
{
    const char *before = X "y = mul(mul(x, 0.5), add(1.0, erf(div(x, 1.4142135))));";
    const char *after = "y = gelu(x);";
    assert_rewrites(rule_fuse_gelu, before, after);
}

TEST(the_factors_may_stand_in_any_order)
{
    const char *before = X "y = div(mul(add(erf(mul(0.70710678, x)), 1.0), x), 2.0);";
    const char *after = "y = gelu(x);";
    assert_rewrites(rule_fuse_gelu, before, after);
}

TEST(the_tanh_form_is_found)
{
    const char *before = X "u = add(x, mul(0.044715, pow(x, 3.0)));"
                           "y = mul(mul(0.5, x), add(1.0, tanh(mul(0.79788456, u))));";
    const char *after = "y = gelu_tanh(x);";
    assert_rewrites(rule_fuse_gelu, before, after);
}

TEST(the_cube_may_be_a_product)
{
    const char *before = X "u = add(mul(mul(x, mul(x, x)), 0.044715), x);"
                           "y = mul(mul(0.5, x), add(1.0, tanh(mul(0.79788456, u))));";
    const char *after = "y = gelu_tanh(x);";
    assert_rewrites(rule_fuse_gelu, before, after);
}

TEST(other_constants_are_no_gelu)
{
    assert_keeps(rule_fuse_gelu, X "y = mul(mul(x, 0.6), add(1.0, erf(div(x, 1.4142135))));");
    assert_keeps(rule_fuse_gelu, X "y = mul(mul(x, 0.5), add(2.0, erf(div(x, 1.4142135))));");
    assert_keeps(rule_fuse_gelu, X "y = mul(mul(x, 0.5), add(1.0, erf(div(x, 1.414))));");
}

TEST(another_polynomial_is_no_gelu)
{
    assert_keeps(rule_fuse_gelu, X "u = add(x, mul(0.044715, pow(x, 2.0)));"
                                   "y = mul(mul(0.5, x), add(1.0, tanh(mul(0.79788456, u))));");
    assert_keeps(rule_fuse_gelu, X "u = add(x, mul(0.045, pow(x, 3.0)));"
                                   "y = mul(mul(0.5, x), add(1.0, tanh(mul(0.79788456, u))));");
}

TEST(a_gate_on_another_value_is_no_gelu)
{
    assert_keeps(rule_fuse_gelu, X "input g FP32[batch,4];"
                                   "y = mul(mul(x, 0.5), add(1.0, erf(div(g, 1.4142135))));");
}

TEST(a_quotient_by_x_is_no_gelu)
{
    assert_keeps(rule_fuse_gelu, X "y = mul(mul(x, 0.5), add(1.0, erf(div(1.4142135, x))));");
}

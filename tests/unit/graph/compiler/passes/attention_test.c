#include "tests/unit/graph/compiler/passes/checks.h"

#define OPERANDS                            \
    "input q FP32[batch,2,length,4];"       \
    "input k FP32[batch,2,keys,4];"         \
    "input v FP32[batch,2,keys,3];"         \
    "input bias FP32[batch,1,1,keys];"      \
    "input visible BOOL[batch,1,length,1];" \
    "kt = transpose(k, order=[0,1,3,2]);"

TEST(a_scaled_product_a_softmax_and_a_product_are_attention)
{
    const char *before =
        OPERANDS "y = matmul(softmax(add(div(matmul(q, kt), 2.0), bias), axis=3), v);";
    const char *after = "y = attention(q, k, v, bias, scale=0.5, empty_rows_are_nan=1);";
    assert_rewrites(rule_fuse_attention, before, after);
}

TEST(the_scale_may_be_on_the_queries_and_keys)
{
    const char *before =
        OPERANDS "y = matmul(softmax(matmul(mul(q, 0.5), div(kt, 4.0)), axis=3), v);";
    const char *after = "y = attention(q, k, v, scale=0.125, empty_rows_are_nan=1);";
    assert_rewrites(rule_fuse_attention, before, after);
}

TEST(the_scale_may_come_before_the_heads_are_split)
{
    const char *before = OPERANDS "input x FP32[batch,2,length,2,2];"
                                  "heads = reshape(mul(x, 0.5), shape=[batch,2,length,4]);"
                                  "y = matmul(softmax(matmul(heads, kt), axis=3), v);";
    const char *after = "y = attention(reshape(x, shape=[batch,2,length,4]), k, v, scale=0.5, "
                        "empty_rows_are_nan=1);";
    assert_rewrites(rule_fuse_attention, before, after);
}

TEST(one_head_needs_no_axis)
{
    const char *before = "input x FP32[batch,length,4];"
                         "y = matmul(softmax(matmul(x, transpose(x, order=[0,2,1])), axis=2), x);";
    const char *after = "t1 = reshape(x, shape=[batch,1,length,4]);"
                        "y = reshape(attention(t1, t1, t1, empty_rows_are_nan=1), "
                        "shape=[batch,length,4]);";
    assert_rewrites(rule_fuse_attention, before, after);
}

TEST(a_fill_becomes_a_bias_that_hides_keys)
{
    const char *before =
        OPERANDS "y = matmul(softmax(where(visible, matmul(q, kt), -1e9), axis=3), v);";
    const char *after = "y = attention(q, k, v, where(visible, 0.0, -1e+30), "
                        "hiding_bias=-1e+30, empty_rows_are_nan=1);";
    assert_rewrites(rule_fuse_attention, before, after);
}

TEST(a_row_with_no_visible_key_stays_nan)
{
    const char *before = OPERANDS "scores = add(matmul(q, kt), where(visible, 0.0, -inf));"
                                  "y = matmul(softmax(scores, axis=3), v);";
    const char *after = "y = attention(q, k, v, where(visible, 0.0, -inf), empty_rows_are_nan=1);";
    assert_rewrites(rule_fuse_attention, before, after);
}

TEST(a_row_whose_nan_is_cleared_stays_zero)
{
    const char *before =
        OPERANDS "p = softmax(add(matmul(q, kt), where(visible, 0.0, -inf)), axis=3);"
                 "y = matmul(where(is_nan(p), 0.0, p), v);";
    const char *after = "y = attention(q, k, v, where(visible, 0.0, -inf));";
    assert_rewrites(rule_fuse_attention, before, after);
}

TEST(a_fill_that_leaves_keys_some_weight_is_not_fused)
{
    assert_keeps(rule_fuse_attention,
                 OPERANDS "y = matmul(softmax(where(visible, matmul(q, kt), -5.0), axis=3), v);");
}

TEST(a_softmax_over_the_queries_is_no_attention)
{
    assert_keeps(rule_fuse_attention, OPERANDS "y = matmul(softmax(matmul(q, kt), axis=2), v);");
}

TEST(a_scale_on_the_bias_too_is_not_fused)
{
    assert_keeps(rule_fuse_attention,
                 OPERANDS "y = matmul(softmax(mul(add(matmul(q, kt), bias), 0.5), axis=3), v);");
}

TEST(weights_that_are_read_twice_are_not_fused)
{
    assert_keeps(rule_fuse_attention, OPERANDS "p = softmax(matmul(q, kt), axis=3);"
                                               "y = matmul(p, v);"
                                               "z = neg(p);");
}

TEST(values_that_all_heads_share_are_not_fused)
{
    assert_keeps(rule_fuse_attention,
                 OPERANDS "input shared FP32[batch,1,keys,3];"
                          "y = matmul(softmax(matmul(q, kt), axis=3), shared);");
}

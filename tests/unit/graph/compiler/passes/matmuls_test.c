#include "tests/unit/graph/compiler/passes/checks.h"

#define OPERANDS                    \
    "input x FP32[batch,length,4];" \
    "constant w FP32[4,3];"         \
    "constant b FP32[3];"

TEST(a_product_with_a_constant_matrix_is_linear)
{
    const char *before = OPERANDS "y = matmul(x, w, b, then=relu);";
    const char *after = "y = linear(x, w, b, then=relu);";
    assert_rewrites(rule_use_weights, before, after);
}

TEST(a_product_with_an_input_is_not_linear)
{
    assert_keeps(rule_use_weights, OPERANDS "input m FP32[4,3];"
                                            "y = matmul(x, m);");
    assert_keeps(rule_use_weights, OPERANDS "input c FP32[3];"
                                            "y = matmul(x, w, c);");
}

TEST(a_product_with_a_stack_of_matrices_is_not_linear)
{
    assert_keeps(rule_use_weights, OPERANDS "constant stack FP32[2,4,3];"
                                            "y = matmul(x, stack);");
}

TEST(a_row_that_is_added_is_the_bias)
{
    const char *before = OPERANDS "y = add(b, linear(x, w));";
    const char *after = "y = linear(x, w, b);";
    assert_rewrites(rule_fuse_bias, before, after);
}

TEST(a_column_is_no_bias)
{
    assert_keeps(rule_fuse_bias, "input x FP32[3,4];"
                                 "constant w FP32[4,3];"
                                 "constant column FP32[3,1];"
                                 "y = add(linear(x, w), column);");
}

TEST(a_row_that_raises_the_rank_is_no_bias)
{
    assert_keeps(rule_fuse_bias, OPERANDS "y = add(linear(x, w), reshape(b, shape=[1,1,1,3]));");
}

TEST(a_bias_does_not_move_before_the_activation)
{
    assert_keeps(rule_fuse_bias, OPERANDS "y = add(linear(x, w, then=relu), b);");
}

TEST(a_product_takes_no_second_bias)
{
    assert_keeps(rule_fuse_bias, OPERANDS "y = add(linear(x, w, b), b);");
}

TEST(a_product_takes_its_activation)
{
    const char *before = OPERANDS "y = gelu(linear(x, w, b));";
    const char *after = "y = linear(x, w, b, then=gelu);";
    assert_rewrites(rule_fuse_activation, before, after);
}

TEST(a_product_takes_no_activation_that_kernels_lack)
{
    assert_keeps(rule_fuse_activation, OPERANDS "y = sigmoid(linear(x, w));");
}

TEST(a_product_takes_no_second_activation)
{
    assert_keeps(rule_fuse_activation, OPERANDS "y = tanh(linear(x, w, then=relu));");
}

TEST(a_product_that_is_read_twice_takes_no_activation)
{
    assert_keeps(rule_fuse_activation, OPERANDS "p = linear(x, w);"
                                                "y = mul(p, relu(p));");
}

TEST(rows_are_not_flattened_for_a_product)
{
    const char *before = OPERANDS "flat = reshape(x, shape=[batch*length,4]);"
                                  "y = reshape(linear(flat, w, b), shape=[batch,length,3]);";
    const char *after = "y = linear(x, w, b);";
    assert_rewrites(rule_unflatten_rows, before, after);
}

TEST(a_reshape_that_cuts_across_rows_stays)
{
    assert_keeps(rule_unflatten_rows,
                 OPERANDS "flat = reshape(x, shape=[batch*length,4]);"
                          "y = reshape(linear(flat, w, b), shape=[batch,3,length]);");
}

TEST(projections_of_one_value_are_slices_of_one_product)
{
    const char *before = OPERANDS "constant u FP32[4,2];"
                                  "q = linear(x, w, b);"
                                  "k = linear(x, u);";
    const char *after = "t1 = linear(x, FP32[4,5], FP32[5]);"
                        "q = slice(t1, 0, axis=2, shape=[batch,length,3]);"
                        "k = slice(t1, 3, axis=2, shape=[batch,length,2]);";
    assert_rewrites(rule_merge_projections, before, after);
}

TEST(projections_merge_with_weights_that_are_stored_transposed)
{
    const char *before = "input x FP32[batch,4];"
                         "constant w FP32[3,4];"
                         "constant u FP32[2,4];"
                         "q = linear(x, transpose(w, order=[1,0]));"
                         "k = linear(x, transpose(u, order=[1,0]));";
    const char *after = "t1 = linear(x, FP32[4,5], FP32[5]);"
                        "q = slice(t1, 0, axis=1, shape=[batch,3]);"
                        "k = slice(t1, 3, axis=1, shape=[batch,2]);";
    assert_rewrites(rule_merge_projections, before, after);
}

TEST(projections_of_different_values_stay_apart)
{
    assert_keeps(rule_merge_projections, OPERANDS "q = linear(x, w, b);"
                                                  "k = linear(exp(x), w);");
}

TEST(a_projection_with_an_activation_stays_apart)
{
    assert_keeps(rule_merge_projections, OPERANDS "q = linear(x, w, b);"
                                                  "k = linear(x, w, then=relu);");
}

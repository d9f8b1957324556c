#include "tests/unit/graph/compiler/passes/checks.h"

/* x as bytes, with a scale and a zero point that the request brings. */
#define OPERANDS                     \
    "input x FP32[batch,4];"         \
    "input range FP32[];"            \
    "input zero UINT8[];"            \
    "constant w INT8[4,3];"          \
    "constant w_scale FP32[3];"      \
    "scale = mul(abs(range), 0.01);" \
    "steps = add(round(div(x, scale)), cast(zero, to=FP32));"

#define FUSED                \
    "input x FP32[batch,4];" \
    "constant w INT8[4,3];"  \
    "constant b FP32[3];"    \
    "grid = cast([1,2], to=FP32);"

TEST(rounding_product_and_scales_become_one_op)
{
    const char *before = OPERANDS "bytes = cast(min(max(steps, 0.0), 255.0), to=UINT8);"
                                  "sums = integer_matmul(bytes, w, zero);"
                                  "y = mul(cast(sums, to=FP32), mul(scale, w_scale));";
    const char *after = "y = quantized_linear(x, w, FP32[2,3], "
                        "concat(reshape(mul(abs(range), 0.01), shape=[1]), "
                        "reshape(cast(zero, to=FP32), shape=[1])));";
    assert_rewrites(rule_fuse_quantized_matmul, before, after);
}

TEST(a_narrower_range_of_bytes_is_not_fused)
{
    assert_keeps(rule_fuse_quantized_matmul,
                 OPERANDS "bytes = cast(min(max(steps, 0.0), 127.0), to=UINT8);"
                          "sums = integer_matmul(bytes, w, zero);"
                          "y = mul(cast(sums, to=FP32), mul(scale, w_scale));");
}

TEST(a_product_that_ignores_the_zero_point_is_not_fused)
{
    assert_keeps(rule_fuse_quantized_matmul,
                 OPERANDS "bytes = cast(min(max(steps, 0.0), 255.0), to=UINT8);"
                          "sums = integer_matmul(bytes, w);"
                          "y = mul(cast(sums, to=FP32), mul(scale, w_scale));");
}

TEST(a_product_with_another_scale_is_not_fused)
{
    assert_keeps(rule_fuse_quantized_matmul,
                 OPERANDS "bytes = cast(min(max(steps, 0.0), 255.0), to=UINT8);"
                          "sums = integer_matmul(bytes, w, zero);"
                          "y = mul(cast(sums, to=FP32), mul(range, w_scale));");
}

TEST(sums_that_are_read_twice_are_not_fused)
{
    assert_keeps(rule_fuse_quantized_matmul,
                 OPERANDS "bytes = cast(min(max(steps, 0.0), 255.0), to=UINT8);"
                          "sums = integer_matmul(bytes, w, zero);"
                          "y = mul(cast(sums, to=FP32), mul(scale, w_scale));"
                          "z = neg(sums);");
}

TEST(a_row_that_is_added_joins_the_columns)
{
    const char *before = FUSED "columns = cast(reshape([0,1,2,3,4,5], shape=[2,3]), to=FP32);"
                               "y = add(quantized_linear(x, w, columns, grid), b);";
    const char *after = "y = quantized_linear(x, w, FP32[3,3], grid);";
    assert_rewrites(rule_fuse_quantized_bias, before, after);
}

TEST(a_quantized_product_takes_no_second_bias)
{
    assert_keeps(rule_fuse_quantized_bias,
                 FUSED "columns = cast(expand([1,2,3], shape=[3,3]), to=FP32);"
                       "y = add(quantized_linear(x, w, columns, grid), b);");
}

#define PRODUCT                                                           \
    FUSED "columns = cast(reshape([0,1,2,3,4,5], shape=[2,3]), to=FP32);" \
          "p = quantized_linear(x, w, columns, grid);"

TEST(quantized_projections_on_one_grid_merge)
{
    const char *before = PRODUCT "constant u INT8[4,3];"
                                 "k = quantized_linear(x, u, columns, grid);";
    const char *after = "t1 = quantized_linear(x, INT8[4,6], FP32[2,6], grid);"
                        "p = slice(t1, 0, axis=1, shape=[batch,3]);"
                        "k = slice(t1, 3, axis=1, shape=[batch,3]);";
    assert_rewrites(rule_merge_projections, before, after);
}

TEST(quantized_projections_stay_apart_unless_their_operands_are_alike)
{
    assert_keeps(rule_merge_projections,
                 PRODUCT "k = quantized_linear(x, w, columns, cast([1,3], to=FP32));");
    assert_keeps(rule_merge_projections, PRODUCT "constant u UINT8[4,3];"
                                                 "k = quantized_linear(x, u, columns, grid);");
    assert_keeps(rule_merge_projections, PRODUCT
                 "k = quantized_linear(x, w, cast(expand([1,2,3], shape=[3,3]), to=FP32), grid);");
}

#define STEPS(zero, high, step) \
    "y = mul(sub(min(max(add(round(div(p, 0.5)), 3.0), -128.0), " high "), " zero "), " step ");"

TEST(a_quantized_product_takes_the_rounding_of_its_result)
{
    const char *after = "y = quantized_linear(x, w, FP32[4,3], grid);";
    assert_rewrites(rule_fuse_quantized_steps, PRODUCT STEPS("3.0", "127.0", "0.5"), after);
    assert_rewrites(rule_fuse_quantized_steps,
                    PRODUCT "y = mul(min(max(round(div(p, 0.5)), -128.0), 127.0), 0.5);", after);
}

TEST(a_rounding_that_is_not_to_one_grid_of_bytes_stays_apart)
{
    assert_keeps(rule_fuse_quantized_steps, PRODUCT STEPS("4.0", "127.0", "0.5"));
    assert_keeps(rule_fuse_quantized_steps, PRODUCT STEPS("3.0", "7.0", "0.5"));
    assert_keeps(rule_fuse_quantized_steps, PRODUCT STEPS("3.0", "127.0", "2.0"));
}

TEST(a_product_that_has_a_bias_or_another_reader_takes_no_rounding)
{
    assert_keeps(rule_fuse_quantized_steps, PRODUCT STEPS("3.0", "127.0", "0.5") "z = neg(p);");
    assert_keeps(rule_fuse_quantized_steps,
                 FUSED "columns = cast(expand([1,2,3], shape=[3,3]), to=FP32);"
                       "p = quantized_linear(x, w, columns, grid);" STEPS("3.0", "127.0", "0.5"));
}

#include "tests/unit/graph/compiler/passes/checks.h"

static void finish_in_f16(struct graph *graph)
{
    graph->precision = PRECISION_F16;
    graph_finish(graph);
}

static void finish_in_tf32(struct graph *graph)
{
    graph->precision = PRECISION_TF32;
    graph_finish(graph);
}

/* FP16 has 11 bits, and a product rounds its operands and its result. */
#define F16_TOLERANCE 4e-3

#define OPERANDS             \
    "input x FP32[batch,4];" \
    "constant w FP32[4,3];"

TEST(what_follows_a_weight_stays_narrow_while_that_is_safe)
{
    const char *before = OPERANDS "y = tanh(linear(x, w));";
    const char *after = "y = cast(tanh(linear(cast(x, to=FP16), w)), to=FP32);";
    assert_passes_give(finish_in_f16, before, after, F16_TOLERANCE);
}

TEST(a_function_that_may_overflow_is_wide)
{
    const char *before = OPERANDS "y = exp(linear(x, w));";
    const char *after = "y = exp(cast(linear(cast(x, to=FP16), w), to=FP32));";
    assert_passes_give(finish_in_f16, before, after, F16_TOLERANCE);
}

TEST(a_constant_beyond_the_range_of_f16_keeps_its_node_wide)
{
    const char *before = OPERANDS "y = add(linear(x, w), 1e6);";
    const char *after = "y = add(cast(linear(cast(x, to=FP16), w), to=FP32), 1e+06);";
    assert_passes_give(finish_in_f16, before, after, F16_TOLERANCE);
}

TEST(a_norm_and_a_rotation_stay_narrow_and_the_angles_wide)
{
    const char *before = "input x FP32[batch,2,4];"
                         "input angles FP32[batch,2];"
                         "constant w FP32[4,4];"
                         "constant scale FP32[4];"
                         "y = rope(rms_norm(linear(x, w), scale), cos(angles), sin(angles));";
    const char *after = "y = cast(rope(rms_norm(linear(cast(x, to=FP16), w), scale),"
                        "              cos(angles), sin(angles)), to=FP32);";
    assert_passes_give(finish_in_f16, before, after, F16_TOLERANCE);
}

TEST(a_graph_with_no_weights_stays_wide)
{
    const char *before = OPERANDS "y = tanh(x);";
    const char *after = "y = tanh(x);";
    assert_passes_give(finish_in_f16, before, after, F32_TOLERANCE);
}

TEST(f64_is_left_alone)
{
    const char *before = "input x FP64[batch,4];"
                         "constant w FP64[4,3];"
                         "y = linear(x, w);";
    const char *after = "y = linear(x, w);";
    assert_passes_give(finish_in_f16, before, after, F32_TOLERANCE);
}

TEST(tf32_only_marks_the_products)
{
    const char *before = OPERANDS "y = exp(linear(x, w));";
    const char *after = "y = exp(linear(x, w, precision=tf32));";
    assert_passes_give(finish_in_tf32, before, after, F32_TOLERANCE);
}

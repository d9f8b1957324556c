#include "tests/unit/graph/compiler/passes/checks.h"

static void run_all_passes(struct graph *graph)
{
    graph_optimize(graph);
    graph_finish(graph);
}

TEST(a_feed_forward_block_becomes_three_ops)
{
    const char *before = "input x FP32[batch,length,4];"
                         "constant up FP32[4,6];"
                         "constant b FP32[6];"
                         "constant down FP32[6,4];"
                         "constant scale FP32[4];"
                         "h = add(matmul(x, up), b);"
                         "g = mul(mul(h, 0.5), add(1.0, erf(div(h, 1.4142135))));"
                         "y = layer_norm(add(matmul(g, down), x), scale);";
    const char *after = "y = layer_norm(linear(linear(x, up, b, then=gelu), down), scale, _, x);";
    assert_passes_give(run_all_passes, before, after, F32_TOLERANCE);
}

TEST(attention_is_fused_before_its_mask_is_read)
{
    const char *before = "input x FP32[batch,2,length,4];"
                         "key = range(0, 1, shape=[length]);"
                         "later = less(reshape(key, shape=[length,1]), key);"
                         "scores = matmul(x, transpose(x, order=[0,1,3,2]));"
                         "y = matmul(softmax(add(scores, where(later, -inf, 0.0)), axis=3), x);";
    const char *after = "y = attention(x, x, x, causal=top_left, empty_rows_are_nan=1);";
    assert_passes_give(run_all_passes, before, after, F32_TOLERANCE);
}

TEST(images_are_channels_last_before_convolutions_are_fused)
{
    const char *before = "input x FP32[batch,4,5,2];"
                         "constant w FP32[2,2,2,3];"
                         "constant c FP32[3,1,1];"
                         "y = relu(mul(transpose(conv(x, w), order=[0,3,1,2]), c));";
    const char *after = "y = transpose(conv(x, FP32[2,2,2,3], then=relu), order=[0,3,1,2]);";
    assert_passes_give(run_all_passes, before, after, F32_TOLERANCE);
}

TEST(a_concat_of_many_parts_stays_one_node_whose_every_part_is_rewritten)
{
    const char *before = "input x FP32[batch,4];"
                         "constant w FP32[4,3];"
                         "y = concat(x, x, neg(x), x, x, relu(matmul(x, w)), axis=1);";
    const char *after = "y = concat(x, x, neg(x), x, x, linear(x, w, then=relu), axis=1);";
    assert_passes_give(run_all_passes, before, after, F32_TOLERANCE);
}

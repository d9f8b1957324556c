#include "tests/unit/graph/compiler/passes/checks.h"

#define OPERANDS                         \
    "input x FP32[batch,2,length,4];"    \
    "key = range(0, 1, shape=[length]);" \
    "query = reshape(key, shape=[length,1]);"

TEST(hiding_later_keys_is_causal)
{
    const char *before =
        OPERANDS "y = attention(x, x, x, where(less_equal(key, query), 0.0, -inf));";
    const char *after = "y = attention(x, x, x, causal=top_left);";
    assert_rewrites(rule_classify_mask, before, after);
}

TEST(the_comparison_may_name_the_hidden_keys)
{
    const char *before = OPERANDS "y = attention(x, x, x, where(less(query, key), -inf, 0.0));";
    const char *after = "y = attention(x, x, x, causal=top_left);";
    assert_rewrites(rule_classify_mask, before, after);
}

TEST(a_finite_fill_is_kept_as_the_hidden_score)
{
    const char *before = OPERANDS "y = attention(x, x, x, where(less(query, key), -3e38, 0.0));";
    const char *after = "y = attention(x, x, x, causal=top_left, hidden_score=-3e+38);";
    assert_rewrites(rule_classify_mask, before, after);
}

TEST(past_keys_move_the_diagonal)
{
    const char *before =
        "input q FP32[batch,2,length,4];"
        "input k FP32[batch,2,keys,4];"
        "query = reshape(range(sub(keys, length), 1, shape=[length]), shape=[length,1]);"
        "visible = less_equal(range(0, 1, shape=[keys]), query);"
        "y = attention(q, k, k, where(visible, 0.0, -inf));";
    const char *after = "y = attention(q, k, k, causal=bottom_right);";
    assert_rewrites(rule_classify_mask, before, after);
}

TEST(a_bound_on_the_distance_is_a_window)
{
    const char *before =
        OPERANDS "y = attention(x, x, x, where(less(abs(sub(query, key)), 3), 0.0, -inf));";
    const char *after = "y = attention(x, x, x, window_left=2, window_right=2);";
    assert_rewrites(rule_classify_mask, before, after);
}

TEST(hiding_distant_earlier_keys_is_a_left_window)
{
    const char *before =
        OPERANDS "y = attention(x, x, x, where(less(key, sub(query, 1)), -inf, 0.0));";
    const char *after = "y = attention(x, x, x, window_left=1);";
    assert_rewrites(rule_classify_mask, before, after);
}

TEST(two_bands_are_a_causal_window)
{
    const char *before = OPERANDS "visible = and(less_equal(key, query), less(sub(query, key), 2));"
                                  "y = attention(x, x, x, where(visible, 0.0, -inf));";
    const char *after = "y = attention(x, x, x, causal=top_left, window_left=1);";
    assert_rewrites(rule_classify_mask, before, after);
}

TEST(a_key_mask_stays_one_number_for_each_key)
{
    const char *before =
        OPERANDS "input keep BOOL[batch,1,1,length];"
                 "y = attention(x, x, x, where(and(less_equal(key, query), keep), 0.0, -inf));";
    const char *after = "y = attention(x, x, x, where(keep, 0.0, -inf), causal=top_left);";
    assert_rewrites(rule_classify_mask, before, after);
}

TEST(a_corner_of_a_constant_triangle_is_causal)
{
    const char *before = "input x FP32[batch,2,length,4];"
                         "i = range(0, 1, shape=[8]);"
                         "table = where(less_equal(i, reshape(i, shape=[8,1])), 0.0, -inf);"
                         "rows = slice(table, 0, axis=0, shape=[length,8]);"
                         "y = attention(x, x, x, slice(rows, 0, axis=1, shape=[length,length]));";
    const char *after = "y = attention(x, x, x, causal=top_left);";
    assert_rewrites(rule_classify_mask, before, after);
}

TEST(a_slice_that_hides_the_diagonal_stays_a_bias)
{
    assert_keeps(rule_classify_mask,
                 "input x FP32[batch,2,length,4];"
                 "i = range(0, 1, shape=[8]);"
                 "table = where(less_equal(i, reshape(i, shape=[8,1])), 0.0, -inf);"
                 "rows = slice(table, 0, axis=0, shape=[length,8]);"
                 "y = attention(x, x, x, slice(rows, 1, axis=1, shape=[length,length]));");
}

TEST(a_constant_that_is_no_band_stays_a_bias)
{
    assert_keeps(rule_classify_mask,
                 "input x FP32[batch,2,length,4];"
                 "i = range(0, 1, shape=[8]);"
                 "table = where(less_equal(i, reshape(min(i, 3), shape=[8,1])), 0.0, -inf);"
                 "rows = slice(table, 0, axis=0, shape=[length,8]);"
                 "y = attention(x, x, x, slice(rows, 0, axis=1, shape=[length,length]));");
}

TEST(a_weak_fill_stays_a_bias)
{
    assert_keeps(rule_classify_mask,
                 OPERANDS "y = attention(x, x, x, where(less_equal(key, query), 0.0, -10000.0));");
}

TEST(a_band_that_hides_the_diagonal_stays_a_bias)
{
    assert_keeps(rule_classify_mask,
                 OPERANDS "y = attention(x, x, x, where(less(key, query), 0.0, -inf));");
}

TEST(a_slope_of_two_is_no_band)
{
    assert_keeps(rule_classify_mask, OPERANDS
                 "y = attention(x, x, x, where(less_equal(key, mul(query, 2)), 0.0, -inf));");
}

TEST(a_band_that_the_request_can_open_stays_a_bias)
{
    assert_keeps(rule_classify_mask, OPERANDS
                 "input open BOOL[batch,1,1,length];"
                 "y = attention(x, x, x, where(or(less_equal(key, query), open), 0.0, -inf));");
}

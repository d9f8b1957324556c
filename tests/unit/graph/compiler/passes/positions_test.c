#include "tests/unit/graph/compiler/passes/checks.h"

#define OPERANDS                  \
    "input x FP32[batch,length];" \
    "i = range(0, 1, shape=[length]);"

TEST(a_comparison_that_always_holds_is_dropped)
{
    const char *before = OPERANDS "y = and(less_equal(0, i), less(x, 0.0));";
    const char *after = "y = less(x, 0.0);";
    assert_rewrites(rule_resolve_positions, before, after);
}

TEST(a_comparison_that_fails_at_one_position_stays)
{
    assert_keeps(rule_resolve_positions, OPERANDS "y = less(0, i);");
}

TEST(a_comparison_with_falling_positions_stays)
{
    assert_keeps(rule_resolve_positions, OPERANDS "y = less_equal(0, sub(2, i));");
}

TEST(a_comparison_with_an_input_stays)
{
    assert_keeps(rule_resolve_positions, OPERANDS "input start INT64[];"
                                                  "y = less_equal(start, i);");
}

TEST(a_gather_of_everything_in_order_is_dropped)
{
    const char *before =
        OPERANDS "item = reshape(range(0, 1, shape=[batch]), shape=[batch,1]);"
                 "y = gather(reshape(x, shape=[batch*length]), add(mul(item, length), i));";
    const char *after = "y = x;";
    assert_rewrites(rule_resolve_positions, before, after);
}

TEST(a_gather_in_another_order_stays)
{
    assert_keeps(rule_resolve_positions, OPERANDS
                 "item = reshape(range(0, 1, shape=[batch]), shape=[batch,1]);"
                 "y = gather(reshape(x, shape=[batch*length]), add(item, mul(i, batch)));");
}

TEST(a_gather_that_starts_elsewhere_stays)
{
    assert_keeps(rule_resolve_positions,
                 OPERANDS "y = gather(transpose(x, order=[1,0]), sub(i, 1));");
}

TEST(a_gather_by_row_and_column_is_dropped)
{
    const char *before = "input x FP32[length,length];"
                         "i = range(0, 1, shape=[length]);"
                         "row = expand(reshape(i, shape=[length,1,1]), shape=[length,length,1]);"
                         "column = expand(reshape(i, shape=[length,1]), shape=[length,length,1]);"
                         "y = gather_nd(x, concat(row, column, axis=2));";
    const char *after = "y = x;";
    assert_rewrites(rule_resolve_positions, before, after);
}

TEST(a_gather_by_column_and_row_stays)
{
    assert_keeps(rule_resolve_positions,
                 "input x FP32[length,length];"
                 "i = range(0, 1, shape=[length]);"
                 "row = expand(reshape(i, shape=[length,1,1]), shape=[length,length,1]);"
                 "column = expand(reshape(i, shape=[length,1]), shape=[length,length,1]);"
                 "y = gather_nd(x, concat(column, row, axis=2));");
}

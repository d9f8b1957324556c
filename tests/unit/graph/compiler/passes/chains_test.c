#include "tests/unit/graph/compiler/passes/checks.h"

#define OPERANDS             \
    "input a FP32[batch,4];" \
    "input b FP32[batch,4];"

TEST(elementwise_ops_in_a_row_are_one_chain)
{
    const char *before = OPERANDS "y = mul(sigmoid(sub(a, 1.0)), b);";
    const char *after = "y = chain(a, b, code=mul(sigmoid(sub($0, 1.0)), $1));";
    assert_rewrites(rule_fuse_chain, before, after);
}

TEST(two_chains_join)
{
    const char *before = OPERANDS "y = sub(exp(mul(a, 2.0)), sin(div(b, 3.0)));";
    const char *after = "y = chain(a, b, code=sub(exp(mul($0, 2.0)), sin(div($1, 3.0))));";
    assert_rewrites(rule_fuse_chain, before, after);
}

TEST(a_value_that_one_node_reads_twice_joins)
{
    const char *before = OPERANDS "d = sub(a, b);"
                                  "y = mul(d, d);";
    const char *after = "y = chain(a, b, code=mul(sub($0, $1), sub($0, $1)));";
    assert_rewrites(rule_fuse_chain, before, after);
}

TEST(zeros_keep_their_signs)
{
    const char *before = OPERANDS "y = tanh(div(add(a, 0.0), -0.0));";
    const char *after = "y = chain(a, code=tanh(div(add($0, 0.0), -0.0)));";
    assert_rewrites(rule_fuse_chain, before, after);
}

TEST(a_chain_ends_when_its_inputs_are_used_up)
{
    const char *before = OPERANDS "input c FP32[4];"
                                  "input d FP32[4];"
                                  "input e FP32[4];"
                                  "y = add(add(add(add(a, b), c), d), e);";
    const char *after = "y = add(chain(a, b, c, d, code=add(add(add($0, $1), $2), $3)), e);";
    assert_rewrites(rule_fuse_chain, before, after);
}

TEST(a_value_that_two_nodes_read_is_not_computed_twice)
{
    assert_keeps(rule_fuse_chain, OPERANDS "e = exp(a);"
                                           "y = add(e, b);"
                                           "z = mul(e, b);");
}

TEST(a_value_that_broadcasts_is_not_computed_for_each_row)
{
    assert_keeps(rule_fuse_chain, OPERANDS "input row FP32[4];"
                                           "y = add(a, exp(row));");
}

TEST(integers_and_casts_are_not_chained)
{
    assert_keeps(rule_fuse_chain, "input n INT64[batch,4];"
                                  "y = exp(cast(neg(add(n, 1)), to=FP32));");
}

#include "tests/unit/graph/compiler/passes/checks.h"

#define OPERANDS                       \
    "input ids INT64[batch,length];"   \
    "input types INT64[batch,length];" \
    "constant words FP32[3,4];"        \
    "constant segments FP32[3,4];"     \
    "constant scale FP32[4];"          \
    "constant bias FP32[4];"

TEST(a_gather_takes_its_norm)
{
    const char *before = OPERANDS "y = layer_norm(gather(words, ids), scale, epsilon=0.25);";
    const char *after = "y = embedding(words, ids, _, scale, epsilon=0.25);";
    assert_rewrites(rule_fuse_embeddings, before, after);
}

TEST(each_gather_adds_to_the_sum_and_the_last_one_norms)
{
    const char *before =
        OPERANDS "input positions FP32[length,4];"
                 "sum = add(gather(words, ids), gather(segments, types));"
                 "y = layer_norm(sum, scale, bias, expand(positions, shape=[batch,1,1]));";
    const char *after = "y = embedding(segments, types, "
                        "embedding(words, ids, expand(positions, shape=[batch,1,1])), "
                        "FP32[2,4]);";
    assert_rewrites(rule_fuse_embeddings, before, after);
}

TEST(a_gather_that_broadcasts_starts_the_sum)
{
    const char *before =
        OPERANDS "input places INT64[length];"
                 "y = layer_norm(add(gather(words, ids), gather(segments, places)), scale);";
    const char *after = "y = embedding(words, ids, gather(segments, places), scale);";
    assert_rewrites(rule_fuse_embeddings, before, after);
}

TEST(a_sum_is_joined_with_its_gathers_and_not_as_a_chain)
{
    const char *before =
        OPERANDS "sum = add(add(gather(words, abs(ids)), exp(neg(gather(segments, types)))), bias);"
                 "y = layer_norm(sum, scale);";
    const char *after = "y = embedding(words, abs(ids), "
                        "add(chain(gather(segments, types), code=exp(neg($0))), bias), scale);";
    assert_passes_give(graph_finish, before, after, F32_TOLERANCE);
}

TEST(a_gather_that_is_read_twice_stays)
{
    assert_keeps(rule_fuse_embeddings, OPERANDS "rows = gather(words, ids);"
                                                "y = add(rows, layer_norm(rows, scale));");
}

TEST(a_sum_that_is_read_twice_stays)
{
    assert_keeps(rule_fuse_embeddings,
                 OPERANDS "sum = add(gather(words, ids), gather(segments, types));"
                          "y = add(sum, layer_norm(sum, scale));");
}

TEST(a_gather_of_columns_stays)
{
    assert_keeps(rule_fuse_embeddings, "input columns INT64[4];"
                                       "constant table FP32[4,4];"
                                       "constant scale FP32[4];"
                                       "y = layer_norm(gather(table, columns, axis=1), scale);");
}

TEST(a_gather_that_is_subtracted_stays)
{
    assert_keeps(rule_fuse_embeddings,
                 OPERANDS "y = layer_norm(sub(bias, gather(words, ids)), scale);");
}

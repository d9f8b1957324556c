#include "tests/unit/graph/compiler/passes/checks.h"
#include "tests/unit/graph/compiler/passes/notation.h"

/* Asserts that the proof holds exactly if cutting the rows where the mask ends changes nothing. */
static void assert_proof(const char *text, bool holds)
{
    struct graph *graph = graph_from_text(text);
    const struct value *mask = graph_padding_mask(graph, graph_item_symbol(graph));
    ck_assert_pstr_eq(mask ? mask->name : NULL, holds ? "mask" : NULL);

    struct numbers whole = evaluate(graph, (struct sample){.batch = 2, .length = MASK_ONES + 2});
    struct numbers cut =
        evaluate(graph_from_text(text), (struct sample){.batch = 2, .length = MASK_ONES});
    ck_assert_int_eq(is_part_of(&cut, &whole, 0), holds);
}

static void assert_padding_is_ignored(const char *text)
{
    assert_proof(text, true);
}

static void assert_padding_counts(const char *text)
{
    assert_proof(text, false);
}

#define ROWS                      \
    "input x FP32[batch,length];" \
    "input mask FP32[batch,length];"

#define HEADS                                   \
    "input x FP32[batch,length,4];"             \
    "input mask BOOL[batch,length];"            \
    "h = reshape(x, shape=[batch,1,length,4]);" \
    "keys = reshape(mask, shape=[batch,1,1,length]);"

TEST(a_masked_mean_ignores_padding)
{
    assert_padding_is_ignored(
        ROWS "y = div(reduce(mul(x, mask), by=sum, axes=[1]), reduce(mask, by=sum, axes=[1]));");
}

TEST(a_mean_over_all_positions_counts_padding)
{
    assert_padding_counts(ROWS "y = reduce(mul(x, mask), by=mean, axes=[1]);");
}

TEST(a_sum_of_more_than_zeros_counts_padding)
{
    assert_padding_counts(ROWS "y = reduce(exp(mul(x, mask)), by=sum, axes=[1]);");
}

TEST(a_maximum_ignores_padding_that_is_very_low)
{
    assert_padding_is_ignored(ROWS
                              "y = reduce(where(equal(mask, 0.0), -inf, x), by=max, axes=[1]);");
}

TEST(a_maximum_counts_padding_that_is_zero)
{
    assert_padding_counts(ROWS "y = reduce(mul(neg(abs(x)), mask), by=max, axes=[1]);");
}

TEST(a_running_sum_ignores_what_comes_later)
{
    assert_padding_is_ignored(ROWS "y = reduce(mul(cumsum(x, axis=1), mask), by=sum, axes=[1]);");
}

TEST(a_running_sum_from_the_end_counts_padding)
{
    assert_padding_counts(ROWS
                          "y = reduce(mul(cumsum(x, axis=1, reverse=1), mask), by=sum, axes=[1]);");
}

TEST(reading_the_length_counts_padding)
{
    assert_padding_counts(
        ROWS "y = div(reduce(mul(x, mask), by=sum, axes=[1]), cast(length, to=FP32));");
}

TEST(the_first_position_of_masked_attention_ignores_padding)
{
    assert_padding_is_ignored(HEADS
                              "y = gather(attention(h, h, h, where(keys, 0.0, -1e9)), 0, axis=2);");
}

TEST(the_last_position_counts_padding)
{
    assert_padding_counts(HEADS
                          "y = gather(attention(h, h, h, where(keys, 0.0, -1e9)), -1, axis=2);");
}

TEST(attention_with_a_weak_fill_counts_padding)
{
    assert_padding_counts(HEADS
                          "y = gather(attention(h, h, h, where(keys, 0.0, -5.0)), 0, axis=2);");
}

TEST(attention_that_hides_every_key_counts_padding)
{
    assert_padding_counts(HEADS
                          "y = gather(attention(h, h, h, where(keys, -1e30, -1e30)), 0, axis=2);");
}

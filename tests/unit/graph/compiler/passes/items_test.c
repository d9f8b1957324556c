#include "tests/unit/graph/compiler/passes/checks.h"
#include "tests/unit/graph/compiler/passes/notation.h"

/* Asserts that the proof holds exactly if each of three items gives alone what it gives in a batch.
 */
static void assert_proof(const char *text, bool holds)
{
    struct graph *graph = graph_from_text(text);
    ck_assert_int_eq(graph_item_symbol(graph) != NULL, holds);
    struct numbers whole = evaluate(graph, (struct sample){.batch = 3, .length = 4});

    bool is_same = true;
    for (int64_t item = 0; item < 3; item++) {
        struct numbers alone = evaluate(graph_from_text(text), (struct sample){1, 4, item});
        is_same &= is_part_of(&alone, &whole, (size_t)item * alone.count);
    }
    ck_assert_int_eq(is_same, holds);
}

static void assert_items_are_apart(const char *text)
{
    assert_proof(text, true);
}

static void assert_items_are_mixed(const char *text)
{
    assert_proof(text, false);
}

#define X "input x FP32[batch,length];"

TEST(an_op_within_each_row_keeps_items_apart)
{
    assert_items_are_apart(X "y = softmax(x, axis=1);");
}

TEST(items_are_followed_through_a_reshape)
{
    assert_items_are_apart(
        X "y = reshape(exp(reshape(x, shape=[batch*length])), shape=[batch,length]);");
}

TEST(items_are_followed_through_a_transpose)
{
    assert_items_are_apart(
        X "y = transpose(cumsum(transpose(x, order=[1,0]), axis=0), order=[1,0]);");
}

TEST(an_op_along_the_batch_mixes_items)
{
    assert_items_are_mixed(X "y = softmax(x, axis=0);");
    assert_items_are_mixed(X "y = sub(x, reduce(x, by=mean, axes=[0]));");
}

TEST(a_reshape_of_transposed_items_mixes_them)
{
    assert_items_are_mixed(X "y = reshape(transpose(x, order=[1,0]), shape=[batch,length]);");
}

TEST(numbering_the_items_mixes_them)
{
    assert_items_are_mixed(X
                           "y = add(x, reshape(range(0.0, 1.0, shape=[batch]), shape=[batch,1]));");
}

TEST(counting_the_items_mixes_them)
{
    assert_items_are_mixed(X "y = div(x, cast(batch, to=FP32));");
}

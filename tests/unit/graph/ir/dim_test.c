#include <stdlib.h>

#include "base/macros.h"
#include "graph/ir/view.h"
#include "tests/unit/harness.h"

static struct arena arena;
static struct dim_table table = {.arena = &arena};
static struct dim_table *const dims = &table;

static const struct dim *symbol(const char *name)
{
    return dim_size_symbol(dims, name, 1000);
}

static const struct dim *number(int64_t value)
{
    return dim_constant(dims, value);
}

TEST(equal_polynomials_are_one_pointer)
{
    const struct dim *b = symbol("batch");
    const struct dim *s = symbol("sequence");
    const struct dim *past = symbol("past");
    const struct dim *tokens = dim_mul(dims, b, dim_add(dims, s, past));

    ck_assert_ptr_eq(dim_mul(dims, b, s), dim_mul(dims, s, symbol("batch")));
    ck_assert_ptr_eq(dim_sub(dims, dim_add(dims, past, s), past), s);
    ck_assert_ptr_eq(
        dim_div(dims, dim_mul(dims, tokens, number(384)), dim_mul(dims, number(32), tokens)),
        number(12));
    ck_assert_ptr_null(dim_div_exact(dims, dim_mul(dims, b, number(3)), number(2)));
}

TEST(bounds_settle_comparisons)
{
    const struct dim *s = symbol("sequence");
    ck_assert_ptr_eq(dim_equal(dims, s, number(-1)), &dim_zero);
    ck_assert_ptr_eq(dim_min(dims, s, number(1000)), s);
    ck_assert_ptr_eq(dim_less(dims, s, dim_add(dims, s, &dim_one)), &dim_one);
    ck_assert(!dim_is_constant(dim_min(dims, s, number(999))));
}

static int64_t apply(size_t operation, int64_t a, int64_t b)
{
    int64_t quotient = b > 0 ? (a - (a % b + b) % b) / b : 0;
    const int64_t results[] = {a + b, a - b,  a * b,  MIN(a, b),      MAX(a, b),
                               a < b, a <= b, a == b, a == 1 ? b : a, quotient};
    return results[operation];
}

TEST_EACH(simplified_expressions_keep_their_values, 200)
{
    static dim_operation *const operations[] = {
        dim_add,  dim_sub,        dim_mul,   dim_min,       dim_max,
        dim_less, dim_less_equal, dim_equal, dim_broadcast, dim_div,
    };
    uint64_t seed = (uint64_t)_i;
    const struct dim *made[60] = {symbol("a"), symbol("b"), symbol("c"),
                                  number(2),   number(-3),  &dim_one};
    int64_t expected[COUNT_OF(made)] = {0, 0, 0, 2, -3, 1};
    for (int i = 0; i < 3; i++)
        expected[i] = (int64_t)(random_next(&seed) % 6);

    for (size_t count = 6; count < COUNT_OF(made);) {
        size_t operation = random_next(&seed) % COUNT_OF(operations);
        size_t a = random_next(&seed) % count;
        size_t b = random_next(&seed) % count;
        expected[count] = apply(operation, expected[a], expected[b]);
        if (llabs(expected[count]) < 1000 && (operations[operation] != dim_div || expected[b] > 0))
            made[count++] = operations[operation](dims, made[a], made[b]);
    }

    int64_t *values = ARENA_NEW(&arena, int64_t, dims->count);
    memcpy(values, expected, 3 * sizeof *values);
    dim_table_evaluate(dims, values);
    for (size_t i = 0; i < COUNT_OF(made); i++) {
        ck_assert_int_eq(dim_value(made[i], values), expected[i]);
        ck_assert(made[i]->low <= expected[i] && expected[i] <= made[i]->high);
    }
}

TEST(a_slice_of_rows_splits_into_heads_without_a_copy)
{
    const struct dim *b = symbol("batch");
    const struct dim *s = symbol("sequence");
    struct view keys = view_dense(dims, &(struct dims){3, {b, s, number(1152)}});
    keys.shape.at[2] = keys.offset = number(384);

    struct view heads;
    ck_assert(view_reshape(dims, &keys, &(struct dims){4, {b, s, number(12), number(32)}}, &heads));
    ck_assert_ptr_eq(heads.offset, number(384));
    ck_assert_ptr_eq(heads.strides[1], number(1152));
    ck_assert_ptr_eq(heads.strides[2], number(32));

    struct dims flat = {2, {b, dim_mul(dims, s, number(384))}};
    ck_assert(!view_reshape(dims, &keys, &flat, &heads));
}

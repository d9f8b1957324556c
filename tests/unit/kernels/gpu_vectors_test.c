/* The GPU's programs that move 16 bytes at a time, on rows that allow it and rows that just do not.
 * The other files' odd sizes and strides mostly reach the same programs' single elements. */
#include <math.h>

#include "kernels/gpu/formula.h"
#include "tests/unit/kernels/rig.h"

#define NARROW_TYPE_COUNT 3

/* Rows as a slice of wider ones leaves them. Only the first keeps them aligned. */
enum slicing {
    ALIGNED,
    ODD_STRIDE,
    ODD_START,
    SLICING_COUNT,
};

static struct shape widened(struct shape shape, enum slicing slicing)
{
    shape.dims[shape.rank - 1] += slicing == ODD_STRIDE ? 2 : 8;
    return shape;
}

static struct tensor cut(struct tensor wide, struct shape shape, enum slicing slicing)
{
    size_t skipped_bytes = slicing == ODD_START ? dtype_size(wide.dtype) : 0;
    wide.data = (char *)wide.data + skipped_bytes;
    wide.size_bytes -= skipped_bytes;
    wide.shape = shape;
    return wide;
}

static struct tensor input(struct rig *rig, enum dtype dtype, struct shape shape,
                           enum slicing slicing)
{
    return cut(rig_input(rig, dtype, widened(shape, slicing), DENSE, 3), shape, slicing);
}

static struct tensor output(struct rig *rig, enum dtype dtype, struct shape shape,
                            enum slicing slicing)
{
    return cut(rig_output(rig, dtype, widened(shape, slicing), DENSE), shape, slicing);
}

/* Checks the call as it is, and then with each operand in turn off its alignment. */
static void check_each_slicing(struct rig *rig, const union op_attrs *attrs, enum dtype dtype,
                               struct shape y, const struct shape *inputs, int count)
{
    for (int odd = -1; odd <= count; odd++) {
        enum slicing slicing = (enum slicing)(ODD_STRIDE + rig_below(rig, 2));
        struct call_draft call = {attrs,
                                  .out = {output(rig, dtype, y, odd == count ? slicing : ALIGNED)}};
        for (int i = 0; i < count; i++)
            call.in[i] = input(rig, dtype, inputs[i], odd == i ? slicing : ALIGNED);
        rig_check(rig, &call, 1);
    }
}

#define CHECK_EACH_SLICING(rig, attrs, dtype, y, ...)                       \
    check_each_slicing(rig, attrs, dtype, y, (struct shape[]){__VA_ARGS__}, \
                       (int)COUNT_OF(((struct shape[]){__VA_ARGS__})))

/* For each size of team, and for more than a block holds. */
static const int64_t widths[] = {8, 40, 128, 264, 768, 1032, 2056, 4104, 8200};

TEST_EACH(softmax_is_right_for_every_team, NARROW_TYPE_COUNT)
{
    struct rig rig;
    rig_init(&rig, "softmax");
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        struct shape x = SHAPE(widths[i] < 200 ? 67 : 3, widths[i]);
        CHECK_EACH_SLICING(&rig, &(union op_attrs){.axis = 1}, float_types[_i], x, x);
    }
    rig_fini(&rig);
}

/* Rows of an odd length start at every distance from a vector's edge. Each row's largest element
 * is its first or its last, so that neither end can be left out unnoticed. */
TEST_EACH(softmax_moves_all_but_the_ends_of_odd_rows_as_vectors, NARROW_TYPE_COUNT)
{
    static const int64_t lengths[] = {33, 129, 197, 1025, 4097, 8193};
    struct rig rig;
    rig_init(&rig, "softmax");

    for (size_t i = 0; i < 2 * COUNT_OF(lengths); i++) {
        int64_t rows = 9, n = lengths[i / 2];
        struct tensor x = rig_input(&rig, float_types[_i], SHAPE(rows, n), DENSE, 3);
        for (int64_t row = 0; row < rows; row++)
            value_set(&x, row * n + (i % 2 ? n - 1 : 0), 8);

        struct tensor y = i % 2 ? x : rig_output(&rig, x.dtype, x.shape, DENSE);
        rig_check(&rig, &(struct call_draft){&(union op_attrs){.axis = 1}, .in = {x}, .out = {y}},
                  1);
    }
    rig_fini(&rig);
}

/* The emulator runs one block at a time, so the first of a row must stand in for all the others. */
TEST(blocks_share_long_rows_of_softmax_even_in_place)
{
    static const union op_attrs attrs = {.axis = 1};
    static const int64_t lengths[] = {131072, 5, 20000, 131080, 8193};
    struct rig rig;
    rig_init(&rig, "softmax");

    struct call_draft calls[COUNT_OF(lengths)];
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        int64_t n = lengths[i];
        struct tensor x = rig_input(&rig, DT_F32, SHAPE(n > 100000 ? 1 : 3, n), DENSE, 6);
        for (int64_t j = 0; j < n / 2; j++)
            value_set(&x, j, -INFINITY);
        calls[i] = (struct call_draft){&attrs, .in = {x}, .out = {x}};
    }
    value_set(&calls[2].in[0], 39999, NAN);
    rig_check(&rig, calls, COUNT_OF(calls));
    rig_fini(&rig);
}

TEST_EACH(layer_norm_is_right_for_every_team, NARROW_TYPE_COUNT)
{
    struct rig rig;
    rig_init(&rig, "layer_norm");
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        struct shape x = SHAPE(widths[i] < 200 ? 67 : 3, widths[i]);
        struct shape row = SHAPE(widths[i]);
        CHECK_EACH_SLICING(&rig, &(union op_attrs){.norm = {1e-5}}, float_types[_i], x, x, row, row,
                           x);
    }
    rig_fini(&rig);
}

TEST_EACH(reduce_pools_tokens_and_folds_rows, NARROW_TYPE_COUNT)
{
    struct rig rig;
    rig_init(&rig, "reduce");

    for (enum reduction kind = REDUCE_SUM; kind <= REDUCE_MAX; kind++) {
        int64_t tokens = (int64_t[]){1, 600, 9, 70}[kind];
        union op_attrs pool = {.reduce = {kind, 2}};
        union op_attrs fold = {.reduce = {kind, 4}};
        CHECK_EACH_SLICING(&rig, &pool, float_types[_i], SHAPE(2, 1, 24), SHAPE(2, tokens, 24));
        CHECK_EACH_SLICING(&rig, &fold, float_types[_i], SHAPE(2, 9, 1), SHAPE(2, 9, 8 * tokens));
    }

    union op_attrs image = {.reduce = {REDUCE_MAX, 2 | 4}};
    struct call_draft call = {
        &image, .in = {rig_input(&rig, float_types[_i], SHAPE(2, 7, 7, 16), DENSE, 1)},
        .out = {rig_output(&rig, float_types[_i], SHAPE(2, 1, 1, 16), DENSE)}};
    value_set(&call.in[0], 333, NAN);
    rig_check(&rig, &call, 1);
    rig_fini(&rig);
}

#define IN(i) (CHAIN_INPUT + (i))
#define RESULT(i) (CHAIN_RESULT + (i))

/* With their operands in other orders than the formulas have them. */
static const struct spelling {
    enum gpu_formula formula;
    int inputs;
    union op_attrs attrs;
} spellings[] = {
    /* clang-format off */
    {FORMULA_SUM, 2, {.chain = {.code = {{FN_ADD, IN(1), IN(0)}}, 1}}},
    {FORMULA_PRODUCT, 1, {.chain = {.code = {{FN_MUL, IN(0), IN(0)}}, 1}}},
    {FORMULA_SILU_GATE, 2, {.chain = {.code = {{FN_SIGMOID, IN(1), 0}, {FN_MUL, RESULT(0), IN(1)},
                                               {FN_MUL, IN(0), RESULT(1)}}, 3}}},
    {FORMULA_GELU_GATE, 2, {.chain = {.code = {{FN_GELU, IN(0), 0}, {FN_MUL, RESULT(0), IN(1)}}, 2}}},
    {FORMULA_GELU_TANH_GATE, 2,
     {.chain = {.code = {{FN_GELU_TANH, IN(1), 0}, {FN_MUL, IN(0), RESULT(0)}}, 2}}},
    {FORMULA_TRIPLE_SUM, 3,
     {.chain = {.code = {{FN_ADD, IN(1), IN(2)}, {FN_ADD, IN(0), RESULT(0)}}, 2}}},
    {FORMULA_SCALED_QUOTIENT, 3,
     {.chain = {.code = {{FN_DIV, IN(2), IN(1)}, {FN_MUL, IN(0), RESULT(0)}}, 2}}},
    {FORMULA_ROTATION, 4, {.chain = {.code = {{FN_MUL, IN(0), IN(3)}, {FN_MUL, IN(2), IN(1)},
                                              {FN_ADD, RESULT(1), RESULT(0)}}, 3}}},
    /* clang-format on */
};

TEST_EACH(formulas_are_recognized_and_right, NARROW_TYPE_COUNT)
{
    const struct shape heads = SHAPE(23, 3, 2, 16), row = SHAPE(8200);
    const struct shape broadcast[] = {heads, SHAPE(23, 1, 1, 1), heads, SHAPE(23, 1, 2, 16)};
    const struct shape rows[] = {row, row, row, row};
    struct rig rig;
    rig_init(&rig, "chain");

    for (const struct spelling *each = spellings; each < spellings + COUNT_OF(spellings); each++) {
        struct formula_match match;
        ck_assert(formula_find(&match, &each->attrs.chain));
        ck_assert_int_eq(match.formula, each->formula);
        check_each_slicing(&rig, &each->attrs, float_types[_i], heads, broadcast, each->inputs);
        if (each->inputs % 3 == 1)
            check_each_slicing(&rig, &each->attrs, float_types[_i], row, rows, each->inputs);
    }
    rig_fini(&rig);
}

TEST(a_chain_that_is_nearly_a_formula_is_not_taken_for_one)
{
    static const struct chain_attrs chains[] = {
        {.code = {{FN_ADD, IN(0), CHAIN_NUMBER}}, 1},
        {.code = {{FN_MUL, IN(0), IN(1)}, {FN_DIV, RESULT(0), IN(2)}}, 2},
        {.code = {{FN_SIGMOID, IN(1), 0}, {FN_MUL, RESULT(0), IN(0)}, {FN_MUL, RESULT(1), IN(2)}},
         3},
    };
    struct formula_match match;
    for (size_t i = 0; i < COUNT_OF(chains); i++)
        ck_assert(!formula_find(&match, &chains[i]));
}

TEST_EACH(other_chains_are_interpreted_on_vectors, NARROW_TYPE_COUNT)
{
    static const union op_attrs attrs = {.chain = {{0.5},
                                                   {{FN_SUB, IN(0), CHAIN_NUMBER},
                                                    {FN_SIGMOID, RESULT(0), 0},
                                                    {FN_COS, IN(1), 0},
                                                    {FN_MUL, RESULT(1), RESULT(2)},
                                                    {FN_MUL, RESULT(3), RESULT(0)}},
                                                   5}};
    struct rig rig;
    rig_init(&rig, "chain");
    struct shape y = SHAPE(33, 72);
    CHECK_EACH_SLICING(&rig, &attrs, float_types[_i], y, y, y);
    CHECK_EACH_SLICING(&rig, &attrs, float_types[_i], y, SHAPE(33, 1), SHAPE(72));
    rig_fini(&rig);
}

TEST_EACH(vectors_are_copied_and_added, NARROW_TYPE_COUNT)
{
    struct rig rig;
    rig_init(&rig, "elementwise");
    struct shape y = SHAPE(33, 72);
    CHECK_EACH_SLICING(&rig, &(union op_attrs){.function = FN_ADD}, float_types[_i], y, y,
                       SHAPE(72));

    rig.is_exact = true;
    CHECK_EACH_SLICING(&rig, &(union op_attrs){.function = FN_COPY}, float_types[_i], y, y);
    CHECK_EACH_SLICING(&rig, &(union op_attrs){.function = FN_COPY}, float_types[_i], y,
                       SHAPE(33, 1));
    rig_fini(&rig);
}

TEST(floats_are_cast_four_at_a_time)
{
    static const union op_attrs copy = {.function = FN_COPY};
    const struct shape shapes[] = {SHAPE(33, 72), SHAPE(2, 4104)};
    struct rig rig;
    rig_init(&rig, "elementwise");
    rig.is_exact = true;

    for (int i = 0; i < NARROW_TYPE_COUNT * NARROW_TYPE_COUNT * SLICING_COUNT; i++) {
        enum dtype from = float_types[i % 3], to = float_types[i / 3 % 3];
        enum slicing slicing = (enum slicing)(i / 9);
        struct call_draft call = {
            &copy, .in = {input(&rig, from, shapes[i % 2], i % 4 ? slicing : ALIGNED)},
            .out = {output(&rig, to, shapes[i % 2], i % 4 ? ALIGNED : slicing)}};
        value_set(&call.in[0], 5, NAN);
        value_set(&call.in[0], 6, 1e-7);
        value_set(&call.in[0], 7, -1e30);
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

TEST(an_embedding_is_gathered_in_vectors_and_a_bad_index_gives_zeros)
{
    struct rig rig;
    rig_init(&rig, "gather");
    rig.is_exact = true;

    for (enum slicing slicing = ALIGNED; slicing < SLICING_COUNT; slicing++) {
        struct call_draft call = {&(union op_attrs){.axis = 0},
                                  .in = {input(&rig, DT_F16, SHAPE(9, 72), slicing),
                                         rig_input(&rig, DT_I64, SHAPE(40), PADDED, 0)},
                                  .out = {output(&rig, DT_F16, SHAPE(40, 72), ALIGNED)}};
        for (int64_t i = 0; i < 40; i++)
            value_set(&call.in[1], i, i == 30 ? 9 : (double)rig_below(&rig, 18) - 9);
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

TEST_EACH(products_and_their_epilogues_load_vectors, NARROW_TYPE_COUNT)
{
    static const union op_attrs with_tanh = {.product = {FN_TANH}};
    static const union op_attrs with_gelu = {.product = {FN_GELU}};
    enum dtype dtype = float_types[_i];
    struct rig rig;
    rig_init(&rig, "matmul");

    CHECK_EACH_SLICING(&rig, &with_tanh, dtype, SHAPE(2, 9, 264), SHAPE(2, 9, 1), SHAPE(2, 1, 264));
    CHECK_EACH_SLICING(&rig, &with_gelu, dtype, SHAPE(131, 72), SHAPE(131, 24), SHAPE(24, 72),
                       SHAPE(72));
    rig_fini(&rig);
}

/* In single elements, and in vectors. The last band of rows is not full. */
TEST_EACH(a_large_outer_product_gives_each_thread_several_rows, 2)
{
    int64_t batch = 700, m = _i ? 35 : 19, n = _i ? 72 : 17;
    struct rig rig;
    rig_init(&rig, "matmul");
    struct call_draft call = {&(union op_attrs){.product = {FN_TANH}},
                              .in = {rig_input(&rig, DT_F16, SHAPE(batch, m, 1), DENSE, 2),
                                     rig_input(&rig, DT_F16, SHAPE(batch, 1, n), DENSE, 2)},
                              .out = {rig_output(&rig, DT_F16, SHAPE(batch, m, n), DENSE)}};
    rig_check(&rig, &call, 1);
    rig_fini(&rig);
}

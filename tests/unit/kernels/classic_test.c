#include <math.h>

#include "kernels/classic.h"
#include "tests/unit/kernels/rig.h"

#define COLUMNS 5
#define BINS 9
#define LEAVES 13

static const union op_attrs no_attrs;

static struct tensor table(struct rig *rig, enum dtype dtype, struct shape shape)
{
    return rig_input(rig, dtype, shape, DENSE, 1);
}

static void fill_below(struct rig *rig, const struct tensor *tensor, int64_t limit)
{
    for (int64_t i = 0; i < shape_elements(&tensor->shape); i++)
        value_set(tensor, i, (double)rig_below(rig, limit));
}

TEST(a_bin_tells_each_cut_from_what_lies_between)
{
    static const double cuts[] = {-INFINITY, -1, 0, 0.5, 3};
    for (int32_t count = 1; count <= (int32_t)COUNT_OF(cuts); count++) {
        ck_assert_int_eq(bin_of(NAN, cuts, count), BIN_OF_NAN);
        for (int32_t i = 0; i < count; i++) {
            ck_assert_int_eq(bin_of(cuts[i], cuts, count), bin_of_cut(i));
            ck_assert_int_eq(bin_of(nextafter(cuts[i], INFINITY), cuts, count), bin_of_cut(i) + 1);
        }
    }
    ck_assert_int_eq(bin_of(-0.0, cuts, 5), bin_of_cut(2));
    ck_assert_int_eq(bin_of(-2, cuts + 1, 4), BIN_OF_NAN + 1);
}

TEST(bucketize_takes_rows_of_any_spacing)
{
    struct rig rig;
    rig_init(&rig, "bucketize");

    for (int64_t rows = 1; rows < 400; rows = 5 * rows + 2) {
        struct call_draft call = {.attrs = &no_attrs};
        call.in[0] =
            rig_input(&rig, rows % 3 ? DT_F32 : DT_F64, SHAPE(rows, 7), rig_spacing(&rig), 1);
        call.in[1] = table(&rig, DT_I32, SHAPE(COLUMNS, 3));
        call.in[2] = table(&rig, DT_F64, SHAPE(20));
        call.out[0] = rig_output(&rig, DT_I32, SHAPE(rows, COLUMNS), PADDED);

        value_set(&call.in[0], 6, NAN);
        for (int32_t i = 0; i < COLUMNS; i++)
            ((struct column *)call.in[1].data)[i] = (struct column){6 - i, 2 * i, 1 + 2 * i};
        for (int64_t i = 0; i < 20; i++)
            value_set(&call.in[2], i, (double)i / 10 - 1);
        rig_check(&rig, &call, 1);
    }

    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

/* Each level of the forest has a pair of nodes for each tree, and leads to the next level. */
static void grow_trees(struct rig *rig, struct call_draft *call, uint32_t trees, uint32_t depth)
{
    uint32_t level = 2 * trees, count = level * (depth + 1);
    call->in[TREE_NODES] = table(rig, DT_U32, SHAPE(count, 4));
    call->in[TREE_DEPTHS] = table(rig, DT_I32, SHAPE(trees));
    for (uint32_t tree = 0; tree < trees; tree++)
        value_set(&call->in[TREE_DEPTHS], tree, depth);

    for (uint32_t at = 0; at < count; at++) {
        struct tree_node *node = (struct tree_node *)call->in[TREE_NODES].data + at;
        if (at / level == depth || rig_below(rig, 6) == 0)
            *node = (struct tree_node){0, (uint32_t)rig_below(rig, LEAVES), SPAN_OF_LEAF, at};
        else
            *node =
                (struct tree_node){(uint32_t)rig_below(rig, COLUMNS),
                                   (uint32_t)rig_below(rig, BINS), (uint32_t)rig_below(rig, BINS),
                                   (at / level + 1) * level + 2 * (uint32_t)rig_below(rig, trees)};
    }
}

/* The weights are whole numbers, so that every sum is exact. */
static void cast_votes(struct rig *rig, struct call_draft *call, enum dtype dtype, int64_t targets,
                       int64_t per_leaf)
{
    call->in[TREE_STARTS] = table(rig, DT_I32, SHAPE(LEAVES + 1));
    call->in[TREE_TARGETS] = table(rig, DT_I32, SHAPE(LEAVES * per_leaf));
    call->in[TREE_WEIGHTS] = table(rig, dtype, SHAPE(LEAVES * per_leaf));
    for (int64_t leaf = 0; leaf <= LEAVES; leaf++)
        value_set(&call->in[TREE_STARTS], leaf, (double)(leaf * per_leaf));
    fill_below(rig, &call->in[TREE_TARGETS], targets);
    fill_below(rig, &call->in[TREE_WEIGHTS], 1000);
}

TEST(trees_are_right_at_the_edges_of_groups_and_blocks)
{
    static const uint32_t tree_counts[] = {1, 9, 10, 11, 25}, depths[] = {0, 1, 6, 9, 30};
    static const int64_t row_counts[] = {1, 2, 127, 129, 300};
    static const enum function functions[] = {FN_ADD, FN_ADD, FN_ADD, FN_MIN, FN_MAX};
    struct rig rig;
    rig_init(&rig, "tree_ensemble");
    rig.is_exact = true;

    for (int i = 0; i < 60; i++) {
        union op_attrs attrs = {.trees = {1000, RIG_PICK(&rig, functions)}};
        enum dtype dtype = rig_below(&rig, 4) ? DT_F32 : DT_F64;
        int64_t rows = RIG_PICK(&rig, row_counts), targets = i % 2 ? 1 : 4;

        struct call_draft call = {.attrs = &attrs};
        call.in[TREE_BINS] = rig_input(&rig, DT_I32, SHAPE(rows, COLUMNS), PADDED, 1);
        call.out[0] = rig_output(&rig, dtype, SHAPE(rows, targets), PADDED);
        fill_below(&rig, &call.in[TREE_BINS], BINS);
        grow_trees(&rig, &call, RIG_PICK(&rig, tree_counts), RIG_PICK(&rig, depths));
        cast_votes(&rig, &call, dtype, targets, 1 + i % 3);
        rig_check(&rig, &call, 1);
    }

    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

TEST(squared_distances_are_right_for_any_number_of_points)
{
    static const int64_t counts[] = {1, 31, 32, 33, 64, 95};
    struct rig rig;
    rig_init(&rig, "squared_distances");

    for (const int64_t *count = counts; count < counts + COUNT_OF(counts); count++) {
        int64_t features = 1 + rig_below(&rig, 40);
        struct call_draft call = {.attrs = &no_attrs};
        call.in[0] = rig_input(&rig, DT_F32, SHAPE(5, features), rig_spacing(&rig), 2);
        call.in[1] = table(&rig, DT_F32, SHAPE(features, *count));
        call.out[0] = rig_output(&rig, DT_F32, SHAPE(5, *count), PADDED);
        rig_check(&rig, &call, 1);
    }

    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

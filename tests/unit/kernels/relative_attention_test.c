#include "tests/unit/kernels/rig.h"

static const union op_attrs attrs = {.attention.scale = 0.2};

struct relative_case {
    int64_t batch, heads, length, size, farthest;
    bool shares_rows; /* some neighbouring distances do */
    bool has_table[2];
    enum spacing spacing;
};

static struct call_draft relative_call(struct rig *rig, struct relative_case c)
{
    struct call_draft call = {.attrs = &attrs};
    struct shape heads = SHAPE(c.batch, c.heads, c.length, c.size);
    for (int i = 0; i < 3; i++)
        call.in[i] = rig_input(rig, DT_F32, heads, c.spacing, 1);

    int64_t row = 0;
    call.in[3] = rig_input(rig, DT_I32, SHAPE(2 * c.farthest + 1), c.spacing, 0);
    for (int64_t i = 0; i <= 2 * c.farthest; i++) {
        row += i > 0 && (!c.shares_rows || rig_below(rig, 2));
        value_set(&call.in[3], i, (double)row);
    }

    for (int i = 0; i < 2; i++)
        if (c.has_table[i])
            call.in[4 + i] = rig_input(rig, DT_F32, SHAPE(c.heads, row + 1, c.size), PADDED, 1);
    call.out[0] = rig_output(rig, DT_F32, heads, c.spacing);
    return call;
}

TEST(relative_attention_is_right_at_the_edges_of_panels_blocks_and_bands)
{
    static const struct relative_case cases[] = {
        {1, 2, 1, 64, 0, false, {true, true}, DENSE},
        {2, 3, 7, 5, 20, false, {true, true}, SCATTERED},
        {1, 2, 17, 128, 4, true, {true, true}, PADDED},
        {1, 2, 49, 8, 48, true, {true, false}, TRANSPOSED},
        {1, 1, 96, 4, 30, true, {false, true}, DENSE},
        {1, 1, 97, 3, 96, false, {true, true}, DENSE},
        {1, 1, 209, 2, 300, false, {true, true}, PADDED},
        {1, 1, 193, 2, 100, true, {true, true}, DENSE},
    };
    struct rig rig;
    rig_init(&rig, "relative_attention");

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct call_draft call = relative_call(&rig, cases[i]);
        rig_check(&rig, &call, 1);
    }
    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

TEST(relative_attention_mixes_lengths_in_one_launch)
{
    struct rig rig;
    rig_init(&rig, "relative_attention");

    struct call_draft calls[3];
    for (int64_t i = 0; i < 3; i++)
        calls[i] = relative_call(
            &rig, (struct relative_case){1, 2, 2 + 19 * i, 16, 25, false, {true, true}, DENSE});

    rig_check(&rig, calls, COUNT_OF(calls));
    rig_fini(&rig);
}

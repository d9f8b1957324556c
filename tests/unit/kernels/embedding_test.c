#include "tests/unit/kernels/rig.h"

#define TABLE_ROWS 7

static const union op_attrs epsilon = {.norm = {1e-5}};

enum addend {
    NO_ADDEND,
    FOR_EACH_TOKEN,
    FOR_EACH_POSITION,
    FOR_EACH_COLUMN,
    ONE_NUMBER,
    ADDEND_COUNT,
};

struct embedding_case {
    enum dtype dtype;
    int64_t tokens, width;
    enum addend addend;
    int64_t affine_rows;
    enum spacing spacing;
};

static struct call_draft embedding_call(struct rig *rig, struct embedding_case c)
{
    struct shape y = SHAPE(2, c.tokens, c.width);
    struct shape addends[] = {[FOR_EACH_TOKEN] = y,
                              [FOR_EACH_POSITION] = SHAPE(1, c.tokens, c.width),
                              [FOR_EACH_COLUMN] = SHAPE(c.width),
                              [ONE_NUMBER] = SCALAR};

    struct call_draft call = {.attrs = &epsilon};
    call.in[0] = rig_input(rig, c.dtype, SHAPE(TABLE_ROWS, c.width), c.spacing, 2);
    call.in[1] =
        rig_input(rig, rig_below(rig, 2) ? DT_I32 : DT_I64, SHAPE(2, c.tokens), c.spacing, 0);
    for (int64_t i = 0; i < 2 * c.tokens; i++)
        value_set(&call.in[1], i, (double)rig_below(rig, 2 * TABLE_ROWS) - TABLE_ROWS);

    if (c.addend != NO_ADDEND)
        call.in[2] = rig_input(rig, c.dtype, addends[c.addend], c.spacing, 2);
    if (c.affine_rows > 0)
        call.in[3] = rig_input(rig, c.dtype, SHAPE(c.affine_rows, c.width), c.spacing, 2);
    call.out[0] = rig_output(rig, c.dtype, y, c.spacing);
    return call;
}

TEST_EACH(embedding_is_right_for_every_width_and_operand, FLOAT_TYPE_COUNT)
{
    static const int64_t widths[] = {1, 7, 8, 33, 384, 1032, 4100, 8200};
    struct rig rig;
    rig_init(&rig, "embedding");

    for (int64_t i = 0; i < (int64_t)COUNT_OF(widths) * 6; i++) {
        int64_t width = widths[i / 6];
        struct embedding_case c = {float_types[_i], width < 100 ? 35 : 2,
                                   width,           (enum addend)(i % ADDEND_COUNT),
                                   i % 3,           i % 2 ? DENSE : rig_spacing(&rig)};
        struct call_draft call = embedding_call(&rig, c);
        rig_check(&rig, &call, 1);
    }

    if (float_types[_i] == DT_F32)
        rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

TEST(a_bad_index_of_an_embedding_faults_its_own_call_and_no_other)
{
    struct rig rig;
    rig_init(&rig, "embedding");

    for (int64_t i = 0; i < 6; i++) {
        struct call_draft calls[3];
        for (int64_t at = 0; at < 3; at++)
            calls[at] =
                embedding_call(&rig, (struct embedding_case){DT_F32, 1 + 20 * at, 71 + i % 2,
                                                             FOR_EACH_POSITION, i % 3, DENSE});

        value_set(&calls[1].in[1], rig_below(&rig, 42), i < 3 ? TABLE_ROWS : -TABLE_ROWS - 1);
        rig_check(&rig, calls, COUNT_OF(calls));
    }
    rig_fini(&rig);
}

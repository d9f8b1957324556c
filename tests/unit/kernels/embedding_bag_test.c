#include "tests/unit/kernels/rig.h"

#define TABLE_ROWS 7

static const union op_attrs no_attrs;

static struct call_draft bag_call(struct rig *rig, enum dtype dtype, int64_t tokens, int64_t width,
                                  bool has_weights)
{
    struct call_draft call = {.attrs = &no_attrs};
    struct shape list = SHAPE(1, tokens);
    call.in[0] = rig_input(rig, dtype, SHAPE(TABLE_ROWS, width), rig_spacing(rig), 2);
    call.in[1] = rig_input(rig, rig_below(rig, 2) ? DT_I32 : DT_I64, list, rig_spacing(rig), 0);
    for (int64_t i = 0; i < tokens; i++)
        value_set(&call.in[1], i, (double)rig_below(rig, 2 * TABLE_ROWS) - TABLE_ROWS);

    if (has_weights)
        call.in[2] = rig_input(rig, dtype, list, rig_spacing(rig), 2);
    call.out[0] = rig_output(rig, dtype, SHAPE(1, width), rig_spacing(rig));
    return call;
}

TEST_EACH(embedding_bag_is_right_for_every_width_and_length, FLOAT_TYPE_COUNT)
{
    static const int64_t widths[] = {1, 7, 33, 256, 2051}, lengths[] = {0, 1, 19};
    struct rig rig;
    rig_init(&rig, "embedding_bag");

    for (size_t i = 0; i < COUNT_OF(widths) * 6; i++) {
        struct call_draft call =
            bag_call(&rig, float_types[_i], lengths[i % 3], widths[i / 6], i % 2);
        rig_check(&rig, &call, 1);
    }

    if (float_types[_i] == DT_F32)
        rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

TEST(a_bad_index_of_a_bag_faults_its_own_call_and_no_other)
{
    struct rig rig;
    rig_init(&rig, "embedding_bag");

    struct call_draft calls[3];
    for (int64_t i = 0; i < 3; i++)
        calls[i] = bag_call(&rig, DT_F32, 5 + i, 40, true);
    value_set(&calls[1].in[1], 2, TABLE_ROWS);

    rig_check(&rig, calls, COUNT_OF(calls));
    rig_fini(&rig);
}

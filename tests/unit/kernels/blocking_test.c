/* What the CPU's drivers take several of at a time: rows of a softmax, and panels of queries. */
#include <float.h>
#include <math.h>

#include "tests/unit/kernels/rig.h"

TEST(softmax_takes_short_rows_in_blocks_along_any_axis_and_in_place)
{
    const struct shape shapes[] = {SHAPE(1), SHAPE(37), SHAPE(700, 7), SHAPE(19, 1, 130),
                                   SHAPE(3, 300, 5)};
    struct rig rig;
    rig_init(&rig, "softmax");

    for (const struct shape *shape = shapes; shape < shapes + COUNT_OF(shapes); shape++) {
        for (int i = 0; i < 2 * shape->rank; i++) {
            enum dtype dtype = rig_below(&rig, 3) ? DT_F32 : DT_F16;
            enum spacing spacing = shape->rank > 1 ? rig_spacing(&rig) : DENSE;
            struct tensor x = rig_input(&rig, dtype, *shape, spacing, 4);
            struct call_draft call = {&(union op_attrs){.axis = i / 2}, .in = {x},
                                      .out = {i % 2 ? x : rig_output(&rig, dtype, *shape, DENSE)}};
            rig_check(&rig, &call, 1);
        }
    }
    rig_fini(&rig);
}

static struct call_draft attention_call(struct rig *rig, const union op_attrs *attrs,
                                        int64_t queries, int64_t keys)
{
    return (struct call_draft){attrs,
                               .in = {rig_input(rig, DT_F32, SHAPE(1, 2, queries, 3), DENSE, 1),
                                      rig_input(rig, DT_F32, SHAPE(1, 1, keys, 3), DENSE, 1),
                                      rig_input(rig, DT_F32, SHAPE(1, 1, keys, 2), DENSE, 1)},
                               .out = {rig_output(rig, DT_F32, SHAPE(1, 2, queries, 2), DENSE)}};
}

/* There are more queries than any band holds, and far more than keys. */
TEST(whole_panels_and_bands_of_queries_may_see_no_key)
{
    struct rig rig;
    rig_init(&rig, "attention");

    for (int i = 0; i < 4; i++) {
        union op_attrs attrs = {.attention = {.scale = 1,
                                              .window_left = 5,
                                              .window_right = 2,
                                              .causal = i % 2 ? CAUSAL_BOTTOM_RIGHT : CAUSAL_NONE,
                                              .hidden_score = i / 2 ? -FLT_MAX : 0}};
        struct call_draft call = attention_call(&rig, &attrs, 820, i / 2 ? 20 : 140);
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

/* Beside such a value, even the least normal weight would show. The first block is all masked. */
TEST(a_masked_key_weighs_exactly_nothing)
{
    static const union op_attrs attrs = {
        .attention = {.scale = 1, .window_left = -1, .window_right = -1}};
    static const double masks[] = {-INFINITY, -FLT_MAX, -10000};
    const int64_t keys = 150;
    struct rig rig;
    rig_init(&rig, "attention");

    for (size_t m = 0; m < COUNT_OF(masks); m++) {
        struct call_draft call = attention_call(&rig, &attrs, 5, keys);
        call.in[3] = rig_input(&rig, DT_F32, SHAPE(1, 1, 1, keys), DENSE, 1);
        for (int64_t key = 0; key < keys; key += key < 130 ? 1 : 3) {
            value_set(&call.in[3], key, masks[m]);
            value_set(&call.in[2], 2 * key, 1e36);
        }
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

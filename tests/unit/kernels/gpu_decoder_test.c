/* rms_norm and rope at the edges of the GPU's programs: vectors, single elements, and chunks. */
#include "tests/unit/kernels/rig.h"

#define NARROW_TYPE_COUNT 3

/* One thread, a wave, a block, and then two chunks: first of vectors, and then of elements. */
TEST(rms_norm_takes_rows_of_one_chunk_and_of_several)
{
    static const int64_t widths[] = {8, 576, 4096, 8200, 1, 70, 1031};
    const union op_attrs attrs = {.norm = {1e-6}};
    struct rig rig;
    rig_init(&rig, "rms_norm");

    for (size_t i = 0; i < NARROW_TYPE_COUNT * COUNT_OF(widths); i++) {
        enum dtype dtype = float_types[i % NARROW_TYPE_COUNT];
        int64_t width = widths[i / NARROW_TYPE_COUNT];
        struct tensor scale = rig_input(&rig, dtype, SHAPE(width), DENSE, 2);

        /* The squares are past the range of FP16. The second call is in place. */
        struct tensor x = rig_input(&rig, dtype, SHAPE(3, width), DENSE, 1000);
        struct tensor own = rig_input(&rig, dtype, SHAPE(1, width), DENSE, 1e-3);
        struct call_draft calls[] = {
            {&attrs, .in = {x, scale}, .out = {rig_output(&rig, dtype, x.shape, DENSE)}},
            {&attrs, .in = {own, scale}, .out = {own}},
        };
        rig_check(&rig, calls, COUNT_OF(calls));
    }
    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

static struct call_draft rope_call(struct rig *rig, const union op_attrs *attrs, struct tensor x,
                                   int64_t pairs, struct tensor y)
{
    struct shape angles = SHAPE(1, x.shape.dims[1], pairs);
    return (struct call_draft){attrs,
                               .in = {x, rig_input(rig, DT_F32, angles, DENSE, 1),
                                      rig_input(rig, DT_F32, angles, DENSE, 1)},
                               .out = {y}};
}

TEST_EACH(rope_turns_narrow_heads_by_wide_angles_in_both_layouts, 2)
{
    static const struct {
        int64_t head_size, pairs;
    } heads[] = {{8, 4}, {64, 32}, {128, 16}, {80, 20}, {2, 1}, {24, 6}, {7, 2}, {2056, 1028}};
    const union op_attrs attrs = {.rope.is_interleaved = _i};
    struct rig rig;
    rig_init(&rig, "rope");

    for (size_t i = 0; i < NARROW_TYPE_COUNT * COUNT_OF(heads); i++) {
        enum dtype dtype = float_types[i % NARROW_TYPE_COUNT];
        int64_t size = heads[i / NARROW_TYPE_COUNT].head_size;
        int64_t pairs = heads[i / NARROW_TYPE_COUNT].pairs;

        /* The queries among a token's fused projections, and then a call in place. */
        struct tensor queries = rig_input(&rig, dtype, SHAPE(1, 5, 4, size), DENSE, 1);
        queries.shape.dims[2] = 3;
        struct tensor own = rig_input(&rig, dtype, SHAPE(1, 1, 3, size), DENSE, 1);
        struct call_draft calls[] = {
            rope_call(&rig, &attrs, queries, pairs, rig_output(&rig, dtype, queries.shape, DENSE)),
            rope_call(&rig, &attrs, own, pairs, own),
        };
        rig_check(&rig, calls, COUNT_OF(calls));
    }
    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

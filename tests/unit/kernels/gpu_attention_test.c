/* Attention at the edges of the GPU's programs: each head size, tile and way of loading. */
#include <float.h>
#include <math.h>

#include "kernels/gpu/ops/attention.h"
#include "tests/unit/kernels/gpus.h"
#include "tests/unit/kernels/rig.h"

struct sizes {
    int64_t heads, key_heads, queries, keys, d, dv;
};

static const enum dtype half_types[] = {DT_F16, DT_BF16};

static const struct attention_attrs plain = {.scale = 0.2, .window_left = -1, .window_right = -1};

static struct call_draft attention_call(struct rig *rig, enum dtype dtype, struct sizes s,
                                        struct attention_attrs attrs, enum spacing spacing)
{
    union op_attrs *kept = ARENA_NEW(&rig->arena, union op_attrs, 1);
    ck_assert(kept);
    kept->attention = attrs;

    struct call_draft call = {.attrs = kept};
    call.in[0] = rig_input(rig, dtype, SHAPE(1, s.heads, s.queries, s.d), spacing, 2);
    call.in[1] = rig_input(rig, dtype, SHAPE(1, s.key_heads, s.keys, s.d), spacing, 2);
    call.in[2] = rig_input(rig, dtype, SHAPE(1, s.key_heads, s.keys, s.dv), spacing, 2);
    call.out[0] = rig_output(rig, dtype, SHAPE(1, s.heads, s.queries, s.dv), spacing);
    call.out[1] = rig_output(rig, DT_F32, SHAPE(1, s.heads, s.queries), spacing);
    return call;
}

/* One for each program on tensor cores, with two tiles of queries and three or more of keys. */
static const struct sizes programs[] = {
    {2, 1, 129, 130, 16, 16}, {1, 1, 145, 193, 32, 32},  {1, 1, 130, 129, 64, 64},
    {1, 1, 273, 150, 64, 40}, {1, 1, 131, 97, 128, 128}, {1, 1, 20, 65, 24, 72},
};

TEST_EACH(each_attention_program_is_right_with_each_mask, COUNT_OF(programs))
{
    static const struct {
        enum causal causal;
        int64_t left, right;
    } masks[] = {{CAUSAL_NONE, -1, -1},
                 {CAUSAL_TOP_LEFT, -1, -1},
                 {CAUSAL_BOTTOM_RIGHT, 70, -1},
                 {CAUSAL_NONE, 100, 3}};
    struct rig rig;
    rig_init(&rig, "attention");

    for (size_t i = 0; i < COUNT_OF(masks); i++) {
        struct attention_attrs attrs = plain;
        attrs.causal = masks[i].causal;
        attrs.window_left = masks[i].left;
        attrs.window_right = masks[i].right;
        struct call_draft call =
            attention_call(&rig, half_types[i % 2], programs[_i], attrs, DENSE);
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

/* Odd strides send a launch from tensor cores to the tiled programs. */
TEST_EACH(each_attention_program_takes_a_bias_and_dropout, COUNT_OF(programs))
{
    enum dtype dtype = half_types[_i % 2];
    struct attention_attrs attrs = plain;
    attrs.dropout_p = 0.3;
    attrs.seed = 11;
    struct rig rig;
    rig_init(&rig, "attention");

    struct sizes s = programs[_i];
    for (int is_odd = 0; is_odd < 2; is_odd++) {
        s.queries = is_odd ? 9 : s.queries;
        struct call_draft call =
            attention_call(&rig, dtype, s, attrs, is_odd ? (enum spacing)(1 + _i % 3) : DENSE);
        call.in[3] = rig_input(&rig, dtype, SHAPE(s.queries, s.keys), rig_spacing(&rig), 3);
        call.out[2] = rig_output(&rig, DT_BOOL, SHAPE(1, s.heads, s.queries, s.keys), PADDED);
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

/* Texts of every length around a strip, a tile and a block, in one launch. */
TEST_EACH(attention_packs_texts_of_many_lengths, COUNT_OF(half_types))
{
    static const int64_t lengths[] = {1, 7, 8, 9, 16, 17, 63, 64, 65, 127, 128, 129};
    struct rig rig;
    rig_init(&rig, "attention");

    struct call_draft calls[COUNT_OF(lengths)];
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        struct sizes sizes = {1, 1, lengths[i], lengths[i], 32 << _i, 32 << _i};
        calls[i] = attention_call(&rig, half_types[_i], sizes, plain, DENSE);
    }
    rig_check(&rig, calls, COUNT_OF(calls));

    /* One of the CPU's kernels takes no other type. */
    if (half_types[_i] == DT_BF16)
        rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

TEST(attention_in_16_bits_takes_any_scale_and_a_hidden_score)
{
    static const double scales[] = {0, -0.2, 1e-30, 30, 1e12};
    const struct sizes sizes = {1, 1, 70, 130, 16, 16};
    struct rig rig;
    rig_init(&rig, "attention");

    struct attention_attrs attrs = plain;
    for (size_t i = 0; i < COUNT_OF(scales); i++) {
        attrs.scale = scales[i];
        struct call_draft call = attention_call(&rig, DT_F16, sizes, attrs, DENSE);
        rig_check(&rig, &call, 1);
    }

    /* The first queries see only masked keys, and so attend to the hidden ones. */
    attrs = plain;
    attrs.causal = CAUSAL_TOP_LEFT;
    attrs.hidden_score = -FLT_MAX;
    struct call_draft call = attention_call(&rig, DT_F16, sizes, attrs, DENSE);
    call.in[3] = rig_input(&rig, DT_F16, SHAPE(sizes.keys), DENSE, 1);
    for (int64_t key = 0; key < 20; key++)
        value_set(&call.in[3], key, -INFINITY);
    rig_check(&rig, &call, 1);
    rig_fini(&rig);
}

/* A query's scores rise or fall from one key to the next: by too little to move the origin of its
 * weights in each tile, by enough to overflow FP16 if it stayed, and from far off zero. */
TEST_EACH(attention_follows_scores_that_drift, COUNT_OF(programs))
{
    static const struct {
        double start, slope;
    } drifts[] = {{0, 0.125}, {0, 2}, {2000, 1}};
    struct sizes s = programs[_i];
    s.heads = s.key_heads = 1;
    s.queries = s.queries > 256 ? 257 : 33;
    struct rig rig;
    rig_init(&rig, "attention");

    for (size_t i = 0; i < COUNT_OF(drifts); i++) {
        struct call_draft call = attention_call(&rig, DT_F16, s, plain, DENSE);
        for (int64_t key = 0; key < s.keys; key++)
            value_set(&call.in[1], key * s.d, drifts[i].start + drifts[i].slope * (double)key);
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

TEST(a_launch_takes_small_heads_beside_one_too_large_for_tensor_cores)
{
    struct rig rig;
    rig_init(&rig, "attention");
    struct call_draft calls[] = {
        attention_call(&rig, DT_F16, (struct sizes){1, 1, 9, 20, 32, 32}, plain, DENSE),
        attention_call(&rig, DT_F16, (struct sizes){1, 1, 65, 66, 136, 200}, plain, DENSE),
    };
    rig_check(&rig, calls, COUNT_OF(calls));
    rig_fini(&rig);
}

/* Keys that repeat one row take no memory, so nothing else bounds their number. */
TEST(a_gpu_refuses_more_keys_than_it_can_count)
{
    struct device *gpus[2];
    if (open_emulated_gpus(gpus) == 0)
        return;

    struct tensor one = tensor_dense(NULL, DT_F16, &SHAPE(1, 1, 1, 8)), many = one;
    many.shape.dims[2] = ATTENTION_MAX_LENGTH + 1;
    many.strides[2] = 0;
    struct call_draft call = {&(union op_attrs){.attention = plain}, .in = {one, many, many},
                              .out = {one}};

    for (int i = 0; i < 2; i++) {
        struct error err;
        struct launch launch = {.calls = CALL_OF(&call), .count = 1};
        ASSERT_OK(gpus[i]->ops->stream_create(gpus[i], &launch.stream, &err));
        ASSERT_FAILS(kernel_find(gpus[i], "attention", CALL_OF(&call))->run(&launch, &err),
                     ST_TOO_LARGE, "at most 536870912 queries or keys");
        gpus[i]->ops->stream_destroy(launch.stream);
        gpus[i]->ops->close(gpus[i]);
    }
}

#include <float.h>
#include <math.h>

#include "kernels/philox.h"
#include "tests/unit/kernels/rig.h"

struct sizes {
    int64_t batch, heads, key_heads, queries, keys, d, dv;
};

static const int64_t lengths[] = {1, 2, 5, 8, 15, 16, 17, 31, 33, 63, 64, 65, 70, 129};
static const int64_t head_sizes[] = {1, 3, 8, 16, 17, 32, 40, 64};

static struct attention_attrs plain_attrs(const struct sizes *sizes)
{
    return (struct attention_attrs){
        .scale = 1 / sqrt((double)sizes->d), .window_left = -1, .window_right = -1};
}

static struct attention_attrs random_attrs(struct rig *rig, const struct sizes *sizes)
{
    static const int64_t windows[] = {-1, -1, -1, 0, 3, 20, 70, MAX_TENSOR_ELEMENTS};

    struct attention_attrs attrs = plain_attrs(sizes);
    attrs.scale *= rig_below(rig, 4) ? 1 : -0.5;
    attrs.causal = (enum causal)rig_below(rig, 3);
    attrs.window_left = RIG_PICK(rig, windows);
    attrs.window_right = RIG_PICK(rig, windows);
    attrs.empty_rows_are_nan = rig_below(rig, 4) == 0;
    attrs.dropout_p = rig_below(rig, 3) ? 0 : 0.3;
    attrs.seed = random_next(&rig->random);
    attrs.offset = rig_below(rig, 2) ? UINT64_MAX - 5 : UINT32_MAX - 5; /* both carries */
    return attrs;
}

static struct sizes random_sizes(struct rig *rig)
{
    struct sizes sizes = {.batch = 1 + rig_below(rig, 2)};
    sizes.key_heads = 1 + rig_below(rig, 2);
    sizes.heads = sizes.key_heads * (1 + rig_below(rig, 2));
    sizes.queries = RIG_PICK(rig, lengths);
    sizes.keys = RIG_PICK(rig, lengths);
    sizes.d = RIG_PICK(rig, head_sizes);
    sizes.dv = rig_below(rig, 2) ? sizes.d : RIG_PICK(rig, head_sizes);
    return sizes;
}

static struct call_draft attention_call(struct rig *rig, enum dtype dtype, const struct sizes *s,
                                        struct attention_attrs attrs, enum spacing spacing)
{
    union op_attrs *kept = ARENA_NEW(&rig->arena, union op_attrs, 1);
    ck_assert(kept);
    kept->attention = attrs;

    struct call_draft call = {.attrs = kept};
    call.in[0] = rig_input(rig, dtype, SHAPE(s->batch, s->heads, s->queries, s->d), spacing, 2);
    call.in[1] = rig_input(rig, dtype, SHAPE(s->batch, s->key_heads, s->keys, s->d), spacing, 2);
    call.in[2] = rig_input(rig, dtype, SHAPE(s->batch, s->key_heads, s->keys, s->dv), spacing, 2);
    call.out[0] = rig_output(rig, dtype, SHAPE(s->batch, s->heads, s->queries, s->dv), spacing);
    return call;
}

enum extra {
    WITH_BIAS = 1,
    WITH_LSE = 2,
    WITH_MASK = 4,
};

/* A bias has rank 4, and broadcasts along random axes. */
static void add_extras(struct rig *rig, struct call_draft *call, const struct sizes *s,
                       int64_t extras)
{
    struct shape scores = SHAPE(s->batch, s->heads, s->queries, s->keys);
    if (extras & WITH_LSE)
        call->out[1] =
            rig_output(rig, DT_F32, SHAPE(s->batch, s->heads, s->queries), rig_spacing(rig));
    if (extras & WITH_MASK)
        call->out[2] = rig_output(rig, DT_BOOL, scores, rig_spacing(rig));

    for (int i = 0; i < 4; i++)
        scores.dims[i] = rig_below(rig, 3) ? scores.dims[i] : 1;
    if (extras & WITH_BIAS)
        call->in[3] = rig_input(rig, call->in[0].dtype, scores, rig_spacing(rig), 3);
}

TEST(attention_is_right_with_any_options)
{
    static const int64_t usual_head_sizes[] = {16, 32, 64, 128, 255, 256};
    struct rig rig;
    rig_init(&rig, "attention");

    for (int t = 0; t < FLOAT_TYPE_COUNT; t++) {
        for (int repeat = 0; repeat < (t == 0 ? 80 : 20); repeat++) {
            struct sizes sizes = random_sizes(&rig);
            struct attention_attrs attrs = random_attrs(&rig, &sizes);
            enum spacing spacing = repeat % 3 ? DENSE : rig_spacing(&rig);
            struct call_draft call = attention_call(&rig, float_types[t], &sizes, attrs, spacing);
            add_extras(&rig, &call, &sizes, repeat);
            rig_check(&rig, &call, 1);
        }

        for (size_t i = 0; i < COUNT_OF(usual_head_sizes); i++) {
            struct sizes sizes = {1, 1, 1, 35, 70, usual_head_sizes[i], usual_head_sizes[i]};
            struct call_draft call =
                attention_call(&rig, float_types[t], &sizes, plain_attrs(&sizes), DENSE);
            rig_check(&rig, &call, 1);
        }
    }

    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

TEST_EACH(attention_mixes_shapes_and_attributes_in_one_launch, FLOAT_TYPE_COUNT)
{
    struct rig rig;
    rig_init(&rig, "attention");

    struct call_draft calls[8];
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        struct sizes sizes = random_sizes(&rig);
        sizes.keys = i == 3 ? 0 : sizes.keys;
        calls[i] = attention_call(&rig, float_types[_i], &sizes, random_attrs(&rig, &sizes), DENSE);
        add_extras(&rig, &calls[i], &sizes, WITH_BIAS | WITH_LSE | WITH_MASK);
    }

    rig_check(&rig, calls, COUNT_OF(calls));
    rig_fini(&rig);
}

TEST(attention_is_right_across_many_blocks_of_keys_and_queries)
{
    static const struct sizes sizes[] = {
        {1, 1, 1, 300, 530, 8, 8}, {1, 2, 1, 530, 270, 4, 20}, {1, 1, 1, 3, 20000, 4, 4}};
    struct rig rig;
    rig_init(&rig, "attention");

    for (int i = 0; i < 9; i++) {
        const struct sizes *size = &sizes[i / 3];
        struct attention_attrs attrs = plain_attrs(size);
        attrs.causal = (enum causal)(i % 3);
        attrs.window_left = i % 2 ? 140 : -1;
        attrs.dropout_p = i % 4 ? 0 : 0.1;

        struct call_draft call =
            attention_call(&rig, i % 4 == 1 ? DT_F16 : DT_F32, size, attrs, DENSE);
        add_extras(&rig, &call, size, WITH_LSE | i % 2);
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

/* Kernels that multiply pairs of keys must find the same partners in any band, on any thread. */
TEST(bf16_attention_is_right_where_windows_begin_and_end_at_odd_keys)
{
    static const struct sizes sizes[] = {{1, 1, 1, 200, 301, 6, 17}, {1, 1, 1, 250, 131, 2, 1}};
    struct rig rig;
    rig_init(&rig, "attention");

    for (int i = 0; i < 8; i++) {
        const struct sizes *size = &sizes[i % 2];
        struct attention_attrs attrs = plain_attrs(size);
        attrs.causal = i & 2 ? CAUSAL_BOTTOM_RIGHT : CAUSAL_NONE;
        attrs.window_left = i & 2 ? 10 : 9;
        attrs.window_right = 3;
        attrs.hidden_score = i & 4 ? -FLT_MAX : 0;

        struct call_draft call = attention_call(&rig, DT_BF16, size, attrs, DENSE);
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

/* One third of a [B,S,3*H,D] buffer, as [B,H,S,D]. */
static struct tensor third_of(struct tensor fused, int64_t which)
{
    fused.shape.dims[2] /= 3;
    size_t skipped_bytes =
        (size_t)(which * fused.shape.dims[2] * fused.strides[2]) * dtype_size(fused.dtype);
    fused.data = (char *)fused.data + skipped_bytes;
    fused.size_bytes -= skipped_bytes;
    return swap_axes(fused, 1, 2);
}

TEST_EACH(attention_takes_the_views_and_masks_of_a_model, FLOAT_TYPE_COUNT)
{
    static const union op_attrs attrs = {
        .attention = {.scale = 0.125, .window_left = -1, .window_right = -1}};
    enum dtype dtype = float_types[_i];
    double lowest = dtype == DT_F16 ? -INFINITY : dtype == DT_BF16 ? -0x1.fep127 : -FLT_MAX;
    struct rig rig;
    rig_init(&rig, "attention");

    for (int64_t d = 32; d <= 64; d *= 2) {
        struct call_draft calls[3] = {0};
        for (int64_t i = 0; i < 3; i++) {
            int64_t s = 9 + 31 * i;
            struct tensor fused = rig_input(&rig, dtype, SHAPE(2, s, 6, d), DENSE, 2);
            struct tensor bias = rig_input(&rig, dtype, SHAPE(2, 1, 1, s), DENSE, 0);
            calls[i] = (struct call_draft){
                &attrs, .in = {third_of(fused, 0), third_of(fused, 1), third_of(fused, 2), bias}};
            calls[i].out[0] = swap_axes(rig_output(&rig, dtype, SHAPE(2, s, 2, d), DENSE), 1, 2);

            /* The first text is padded on the left and has a hole. The second is all masked. */
            for (int64_t key = 0; key < 2 * s; key++)
                if (key < s - 5 || key == s - 3 || key >= s)
                    value_set(&bias, key, lowest);
        }
        rig_check(&rig, calls, COUNT_OF(calls));
    }
    rig_fini(&rig);
}

TEST_EACH(a_bias_may_hide_whole_rows_or_poison_them, FLOAT_TYPE_COUNT)
{
    const struct sizes sizes = {1, 2, 2, 5, 300, 16, 16};
    struct rig rig;
    rig_init(&rig, "attention");

    for (int is_nan = 0; is_nan < 2; is_nan++) {
        struct attention_attrs attrs = plain_attrs(&sizes);
        attrs.empty_rows_are_nan = is_nan;
        struct call_draft call = attention_call(&rig, float_types[_i], &sizes, attrs, DENSE);
        add_extras(&rig, &call, &sizes, WITH_LSE);

        /* Row 0 sees nothing, row 1 only its last keys, row 2 only its first, and row 3 a NaN. */
        call.in[3] = rig_input(&rig, float_types[_i], SHAPE(5, 300), DENSE, 1);
        for (int64_t i = 0; i < 900; i++)
            if (i < 590 || i > 610)
                value_set(&call.in[3], i, -INFINITY);
        value_set(&call.in[3], 905, NAN);
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

TEST_EACH(a_hiding_bias_keeps_a_key_that_is_not_finite_out, FLOAT_TYPE_COUNT)
{
    static const double poisons[] = {NAN, INFINITY, -INFINITY};
    const struct sizes sizes = {1, 1, 1, 30, 150, 16, 16};
    struct rig rig;
    rig_init(&rig, "attention");

    for (int i = 0; i < 4; i++) {
        struct attention_attrs attrs = plain_attrs(&sizes);
        attrs.hiding_bias = i & 1 ? -INFINITY : -32768;
        struct call_draft call = attention_call(&rig, float_types[_i], &sizes, attrs, DENSE);

        int64_t rows = i & 2 ? sizes.queries : 1;
        call.in[3] = rig_input(&rig, float_types[_i], SHAPE(rows, sizes.keys), DENSE, 1);
        for (int64_t key = 0; key < sizes.keys; key += 7) {
            value_set(&call.in[1], key * sizes.d + 3, RIG_PICK(&rig, poisons));
            for (int64_t row = 0; row < rows; row++)
                value_set(&call.in[3], row * sizes.keys + key, attrs.hiding_bias);
        }
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

TEST(a_row_whose_visible_keys_are_masked_attends_to_those_with_a_hidden_score)
{
    static const struct sizes sizes[] = {{1, 2, 1, 130, 130, 8, 8}, {1, 1, 1, 140, 110, 8, 8}};
    struct rig rig;
    rig_init(&rig, "attention");

    for (int i = 0; i < 8; i++) {
        const struct sizes *size = &sizes[i % 2];
        struct attention_attrs attrs = plain_attrs(size);
        attrs.causal = CAUSAL_BOTTOM_RIGHT;
        attrs.window_left = i & 2 ? 9 : -1;
        attrs.hidden_score = i & 4 ? -FLT_MAX : -1e31;

        /* Padded on the left, and with a hole that is wider than the window. */
        struct call_draft call = attention_call(&rig, DT_F32, size, attrs, DENSE);
        call.in[3] = rig_input(&rig, DT_F32, SHAPE(size->keys), DENSE, 0);
        for (int64_t key = 0; key < size->keys; key++)
            if (key < 20 || (key > 85 && key < 105))
                value_set(&call.in[3], key, -FLT_MAX);
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

/* The known answers that Random123 publishes for philox4x32 with 10 rounds. */
TEST(philox_gives_its_published_answers)
{
    static const struct {
        struct philox_block counter;
        uint64_t key;
        struct philox_block answer;
    } vectors[] = {
        {{{0, 0, 0, 0}}, 0, {{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}}},
        {{{~0U, ~0U, ~0U, ~0U}}, UINT64_MAX, {{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}}},
        {{{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}},
         0x299f31d0a4093822,
         {{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}}},
    };

    for (size_t i = 0; i < COUNT_OF(vectors); i++) {
        struct philox_block block = philox(vectors[i].counter, vectors[i].key);
        ck_assert_mem_eq(block.words, vectors[i].answer.words, sizeof block.words);
    }
}

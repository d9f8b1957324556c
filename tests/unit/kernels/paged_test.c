#include <inttypes.h>
#include <math.h>

#include "kernels/pages.h"
#include "tests/unit/kernels/judge.h"

#define LAYERS 2
#define NAN_BYTE 0xff

/* Made-up queries, keys and values, of which the last `queries` tokens are attended from. */
struct made_sequence {
    union op_attrs attrs;
    int64_t tokens, queries;
    struct tensor q, k, v;
};

/* A poisoned cache, in which a sequence has scattered pages. */
struct made_cache {
    struct tensor cache, pages, slots, positions;
};

static const struct {
    int64_t size, group, key_heads, tokens, queries, window;
} geometries[] = {
    {1, 1, 1, 1, 1, 0},
    {40, 1, 2, 32, 32, 5},
    {12, 7, 2, 140, 37, 1},
    {32, 5, 1, 290, 37, 33},
    {64, 3, 2, 134, 10, 0},
    {80, 1, 1, 420, 9, 300},
    {96, 4, 1, 129, 3, 0},
    {128, 2, 1, 70, 7, 0},

    /* More spans than strands, and windows whose first strand is not the sequence's first. */
    {8, 16, 1, 1154, 3, 0},
    {8, 1, 2, 2200, 34, 1100},
    {16, 2, 1, 1100, 37, 200},

    /* Several blocks of rows, which part within a token. */
    {256, 5, 1, 132, 7, 20},
};

static struct tensor part_of(struct tensor tensor, int64_t first_token, int64_t count)
{
    int64_t skipped = first_token * tensor.strides[HEADS_TOKEN];
    tensor.data = (char *)tensor.data + skipped * (int64_t)dtype_size(tensor.dtype);
    tensor.size_bytes -= (size_t)skipped * dtype_size(tensor.dtype);
    tensor.shape.dims[HEADS_TOKEN] = count;
    return tensor;
}

/* Keys and values are exact in FP16, so that every type of cache gives the same answer. */
static struct tensor make_heads(struct rig *rig, struct shape shape)
{
    struct tensor heads = rig_input(rig, DT_F32, shape, rig_spacing(rig), 2);
    for (int64_t i = 0; i < shape_elements(&shape); i++)
        value_set(&heads, i, round(value_at(&heads, i) * 256) / 256);
    return heads;
}

static struct made_sequence make_sequence(struct rig *rig, size_t geometry)
{
    int64_t size = geometries[geometry].size, key_heads = geometries[geometry].key_heads;
    int64_t tokens = geometries[geometry].tokens, queries = geometries[geometry].queries;
    int64_t heads = key_heads * geometries[geometry].group;
    return (struct made_sequence){
        .attrs.paged = {2 / sqrt((double)size), geometries[geometry].window,
                        rig_below(rig, LAYERS)},
        .tokens = tokens,
        .queries = queries,
        .q = rig_input(rig, DT_F32, SHAPE(1, queries, heads, size), rig_spacing(rig), 2),
        .k = make_heads(rig, SHAPE(1, tokens, key_heads, size)),
        .v = make_heads(rig, SHAPE(1, tokens, key_heads, size)),
    };
}

static struct made_cache make_cache(struct rig *rig, const struct made_sequence *sequence,
                                    enum dtype dtype)
{
    const int64_t *dims = sequence->k.shape.dims;
    int64_t pages = DIV_CEIL(sequence->tokens, PAGE_TOKENS);
    struct shape shape = SHAPE(pages, LAYERS, dims[HEADS_HEAD], 2, PAGE_TOKENS * dims[HEADS_SIZE]);
    struct made_cache made = {rig_output(rig, dtype, shape, DENSE),
                              rig_output(rig, DT_I32, SHAPE(pages), DENSE),
                              rig_output(rig, DT_I32, SHAPE(1, sequence->tokens), DENSE),
                              rig_output(rig, DT_I32, SHAPE(1, sequence->tokens), DENSE)};
    memset(made.cache.data, NAN_BYTE, made.cache.size_bytes);

    int32_t *table = made.pages.data, *slots = made.slots.data, *positions = made.positions.data;
    for (int32_t i = 0; i < pages; i++) {
        int64_t other = rig_below(rig, i + 1);
        table[i] = table[other];
        table[other] = i;
    }
    for (int32_t i = 0; i < sequence->tokens; i++) {
        slots[i] = table[i / PAGE_TOKENS] * PAGE_TOKENS + i % PAGE_TOKENS;
        positions[i] = i;
    }
    return made;
}

static struct call_draft write_call(const struct made_sequence *sequence,
                                    const struct made_cache *made, int64_t first, int64_t count)
{
    return (struct call_draft){&sequence->attrs,
                               .in = {made->cache, part_of(sequence->k, first, count),
                                      part_of(sequence->v, first, count),
                                      part_of(made->slots, first, count)},
                               .out = {made->cache}};
}

/* `first` counts from the sequence's first query. */
static struct call_draft attend_call(const struct made_sequence *sequence,
                                     const struct made_cache *made, struct tensor y, int64_t first,
                                     int64_t count)
{
    int64_t position = sequence->tokens - sequence->queries + first;
    return (struct call_draft){&sequence->attrs,
                               .in = {part_of(sequence->q, first, count), made->cache, made->pages,
                                      part_of(made->positions, position, count)},
                               .out = {part_of(y, first, count)}};
}

static void run(const struct kernel *kernel, struct stream *stream, struct call_draft call)
{
    struct error err;
    ASSERT_OK(
        kernel->run(&(struct launch){.stream = stream, .calls = CALL_OF(&call), .count = 1}, &err));
}

static void store(const struct made_sequence *sequence, const struct made_cache *made,
                  int64_t first, int64_t count)
{
    run(reference_kernel("cache_write"), NULL, write_call(sequence, made, first, count));
}

TEST(a_cache_gives_what_attention_gives_without_one)
{
    struct rig rig;
    rig_init(&rig, "attention");

    for (size_t i = 0; i < COUNT_OF(geometries); i++) {
        struct made_sequence sequence = make_sequence(&rig, i);
        struct made_cache made = make_cache(&rig, &sequence, i % 2 ? DT_F16 : DT_F32);

        struct tensor y = rig_output(&rig, DT_F32, sequence.q.shape, DENSE);
        store(&sequence, &made, 0, sequence.tokens);
        run(reference_kernel("paged_attention"), NULL,
            attend_call(&sequence, &made, y, 0, sequence.queries));

        union op_attrs attrs = {.attention = {.scale = sequence.attrs.paged.scale,
                                              .window_left = sequence.attrs.paged.window - 1,
                                              .causal = CAUSAL_BOTTOM_RIGHT}};
        struct call_draft plain = {&attrs,
                                   .in = {swap_axes(sequence.q, 1, 2), swap_axes(sequence.k, 1, 2),
                                          swap_axes(sequence.v, 1, 2)},
                                   .out = {swap_axes(y, 1, 2)}, .fault = &(struct fault){0}};
        struct call_draft expected = judge_expect(&rig, &plain);
        judge_compare(&rig, &plain, &expected, "the paged reference");
    }
    rig_fini(&rig);
}

typedef void variant_check(struct rig *rig, const struct rig_device *on,
                           const struct kernel *kernel, const struct made_sequence *sequence,
                           enum dtype dtype);

static void check_variants(struct rig *rig, variant_check *check,
                           const struct made_sequence *sequence, enum dtype dtype)
{
    int count = 0;
    for (const struct rig_device *on = rig->devices; on < rig->devices + rig->device_count; on++) {
        const struct kernel *kernels = on->device->kernels;
        for (const struct kernel *at = kernels; at < kernels + on->device->kernel_count; at++) {
            if (strcmp(at->op, rig->op) == 0 && kernel_is_usable(on->device, at)) {
                check(rig, on, at, sequence, dtype);
                count++;
            }
        }
    }
    ck_assert_int_gt(count, 0);
}

/* One launch, whose calls share the cache and some of its pages. The first token is left out. */
static void assert_stores_as_the_reference(struct rig *rig, const struct rig_device *on,
                                           const struct kernel *kernel,
                                           const struct made_sequence *sequence, enum dtype dtype)
{
    struct made_cache got = make_cache(rig, sequence, dtype), expected = got;
    expected.cache = make_cache(rig, sequence, dtype).cache;
    store(sequence, &expected, 1, sequence->tokens - 1);

    int64_t cut = 1 + rig_below(rig, sequence->tokens);
    struct call_draft drafts[] = {write_call(sequence, &got, 1, cut - 1),
                                  write_call(sequence, &got, 0, 0),
                                  write_call(sequence, &got, cut, sequence->tokens - cut)};
    struct call calls[] = {call_of(&drafts[0]), call_of(&drafts[1]), call_of(&drafts[2])};

    struct error err;
    ASSERT_OK(kernel->run(
        &(struct launch){.stream = on->stream, .calls = calls, .count = COUNT_OF(calls)}, &err));
    ck_assert_msg(memcmp(got.cache.data, expected.cache.data, got.cache.size_bytes) == 0,
                  "%s leaves another cache than the reference", kernel->name);
}

TEST_EACH(cache_write_stores_its_tokens_and_nothing_else, 2)
{
    struct rig rig;
    rig_init(&rig, "cache_write");

    for (size_t i = 0; i < COUNT_OF(geometries); i++) {
        struct made_sequence sequence = make_sequence(&rig, i);
        value_set(&sequence.k, shape_elements(&sequence.k.shape) - 1, M_PI); /* must be rounded */
        check_variants(&rig, assert_stores_as_the_reference, &sequence, _i ? DT_F16 : DT_F32);
    }
    rig_fini(&rig);
}

TEST(paged_attention_is_right_for_prompts_drafts_and_tokens)
{
    struct rig rig;
    rig_init(&rig, "paged_attention");

    for (size_t i = 0; i < COUNT_OF(geometries); i++) {
        struct made_sequence sequence = make_sequence(&rig, i);
        struct made_cache made = make_cache(&rig, &sequence, i % 2 ? DT_F32 : DT_F16);
        store(&sequence, &made, 0, sequence.tokens);

        const int64_t counts[] = {1, 0, 4, 32};
        struct tensor y = rig_output(&rig, DT_F32, sequence.q.shape, rig_spacing(&rig));
        struct call_draft calls[COUNT_OF(counts)];
        int64_t first = 0;
        size_t count = 0;
        for (; first < sequence.queries; first += counts[count++])
            calls[count] = attend_call(&sequence, &made, y, first,
                                       MIN(counts[count], sequence.queries - first));

        rig_check(&rig, calls, count);
    }
    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

/* As a decoder's tokens see an encoder's, and with a bias that ends before the keys do. */
TEST_EACH(paged_attention_takes_a_bias_and_positions_that_are_equal, 2)
{
    struct rig rig;
    rig_init(&rig, "paged_attention");

    for (size_t i = 0; i < COUNT_OF(geometries); i++) {
        struct made_sequence sequence = make_sequence(&rig, i);
        struct made_cache made = make_cache(&rig, &sequence, i % 2 ? DT_F32 : DT_F16);
        store(&sequence, &made, 0, sequence.tokens);
        for (int64_t at = 0; at < sequence.tokens && _i; at++)
            value_set(&made.positions, at, (double)sequence.tokens - 1);

        struct tensor y = rig_output(&rig, DT_F32, sequence.q.shape, DENSE);
        struct call_draft call = attend_call(&sequence, &made, y, 0, sequence.queries);
        call.in[4] = rig_input(&rig, DT_F32, SHAPE(y.shape.dims[HEADS_HEAD], 45), DENSE, 4);
        rig_check(&rig, &call, 1);
    }
    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

/* Runs all the queries at once, and then a few at a time, each with only what it may see stored. */
static void assert_rows_keep_their_bits(struct rig *rig, const struct rig_device *on,
                                        const struct kernel *kernel,
                                        const struct made_sequence *sequence, enum dtype dtype)
{
    struct tensor together = rig_output(rig, DT_F32, sequence->q.shape, DENSE);
    struct made_cache full = make_cache(rig, sequence, dtype);
    store(sequence, &full, 0, sequence->tokens);
    run(kernel, on->stream, attend_call(sequence, &full, together, 0, sequence->queries));

    struct tensor apart = rig_output(rig, DT_F32, sequence->q.shape, DENSE);
    struct made_cache growing = make_cache(rig, sequence, dtype);
    int64_t past = sequence->tokens - sequence->queries;
    int64_t start = window_start(&sequence->attrs.paged, past);
    store(sequence, &growing, start, past - start);
    for (int64_t first = 0, count; first < sequence->queries; first += count) {
        count = rig_below(rig, 2) ? 1 : 2 + rig_below(rig, 8);
        count = MIN(count, sequence->queries - first);
        store(sequence, &growing, past + first, count);
        run(kernel, rig_below(rig, 2) ? on->stream : rig->one_thread.stream,
            attend_call(sequence, &growing, apart, first, count));
    }

    const uint32_t *together_bits = together.data, *apart_bits = apart.data;
    int64_t row_elements = apart.strides[HEADS_TOKEN];
    for (int64_t i = 0; i < (sequence->queries - 1) * row_elements; i++)
        if (!isfinite(value_at(&together, i)) || together_bits[i] != apart_bits[i])
            ck_abort_msg("%s: token %" PRId64 " has %a in the whole call, and %a apart",
                         kernel->name, past + i / row_elements, value_at(&together, i),
                         value_at(&apart, i));
    ck_assert(!isfinite(value_at(&apart, shape_elements(&apart.shape) - 1)));
}

TEST(a_row_has_the_same_bits_in_any_call_and_on_any_threads)
{
    struct rig rig;
    rig_init(&rig, "paged_attention");

    for (size_t i = 0; i < COUNT_OF(geometries); i++) {
        /* Only the last token may notice that its value has overflowed. */
        struct made_sequence sequence = make_sequence(&rig, i);
        value_set(&sequence.v, shape_elements(&sequence.v.shape) - 1, INFINITY);

        check_variants(&rig, assert_rows_keep_their_bits, &sequence, i % 3 ? DT_F16 : DT_F32);
    }
    rig_fini(&rig);
}

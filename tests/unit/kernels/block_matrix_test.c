#include <inttypes.h>
#include <math.h>

#include "kernels/blocks/formats.h"
#include "kernels/blocks/matrix.h"
#include "tests/unit/kernels/rig.h"

/* Weights */

/* Blocks of about one size, so that none hides another's errors. */
static bool is_moderate(enum block_type type, const uint8_t *block)
{
    float weights[BLOCK_MAX_WEIGHTS];
    int64_t count = block_type_table[type].weights;
    blocks_dequantize(type, block, count, weights);

    float largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = isnan(weights[i]) ? INFINITY : fmaxf(largest, fabsf(weights[i]));
    return largest > 0.05 && largest < 20;
}

#define NO_FILLER (-1)

/* Random bytes, of which as many as can be are then replaced with any filler. */
static void make_block(struct rig *rig, enum block_type type, int filler, uint8_t *block)
{
    size_t size_bytes = block_type_table[type].size_bytes;
    do
        for (size_t i = 0; i < size_bytes; i++)
            block[i] = (uint8_t)random_next(&rig->random);
    while (!is_moderate(type, block));

    for (size_t i = 0; filler != NO_FILLER && i < size_bytes; i++) {
        uint8_t before = block[i];
        block[i] = (uint8_t)filler;
        if (!is_moderate(type, block))
            block[i] = before;
    }
}

static struct tensor make_matrix(struct rig *rig, const struct block_matrix *matrix, int filler)
{
    size_t block_bytes = block_type_table[matrix->type].size_bytes;
    size_t row_bytes = block_type_bytes(matrix->type, matrix->columns);
    size_t size_bytes = block_matrix_bytes(matrix);
    struct tensor packed = rig_output(rig, DT_U8, SHAPE((int64_t)size_bytes), DENSE);
    memset(packed.data, 0, size_bytes);

    uint8_t *row = arena_alloc(&rig->arena, row_bytes);
    ck_assert(row);
    for (int64_t i = 0; i < matrix->rows * matrix->count; i++) {
        for (size_t at = 0; at < row_bytes; at += block_bytes)
            make_block(rig, matrix->type, filler, row + at);
        block_matrix_store(matrix, packed.data, i, 1, row);
    }
    return packed;
}

/* At least `least`, and for floats no multiple of anything. */
static int64_t depth_for(enum block_type type, int64_t least)
{
    return ROUND_UP(least, block_type_table[type].weights);
}

/* Rounding it to 8 bits loses nothing, so products can be held to the bound of FP32. */
static struct tensor exact_input(struct rig *rig, struct shape shape, enum spacing spacing)
{
    struct tensor x = rig_input(rig, DT_F32, shape, spacing, 1);
    int64_t depth = shape.dims[shape.rank - 1];
    int64_t largest_at = 0;
    double scale = 0;
    for (int64_t i = 0; i < shape_elements(&shape); i++) {
        int64_t at = i % depth % 32;
        if (at == 0) {
            largest_at = rig_below(rig, 32);
            scale = ldexp(rig_below(rig, 2) ? 1 : -1, -(int)rig_below(rig, 3) - 6);
        }
        value_set(&x, i, scale * (at == largest_at ? 127 : (double)rig_below(rig, 255) - 127));
    }
    return x;
}

/* block_linear */

static struct call_draft linear_call(struct rig *rig, const union op_attrs *attrs, struct tensor w,
                                     int64_t rows, enum spacing spacing)
{
    return (struct call_draft){
        attrs,
        .in = {exact_input(rig, SHAPE(rows, attrs->blocks.columns), spacing), w},
        .out = {rig_output(rig, DT_F32, SHAPE(rows, attrs->blocks.rows), spacing)},
    };
}

TEST_EACH(block_linear_is_right_at_the_edges_of_panels_and_tiles, BLOCK_TYPE_COUNT)
{
    static const struct {
        int64_t rows, columns, depth;
    } sizes[] = {{1, 35, 300}, {2, 16, 1}, {3, 17, 129}, {7, 9, 70}, {12, 15, 33}, {101, 19, 31}};
    enum block_type type = (enum block_type)_i;
    struct rig rig;
    rig_init(&rig, "block_linear");

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        union op_attrs attrs = {
            .blocks = {sizes[i].columns, depth_for(type, sizes[i].depth), type, 1}};
        struct call_draft call =
            linear_call(&rig, &attrs, make_matrix(&rig, &attrs.blocks, NO_FILLER), sizes[i].rows,
                        i % 2 ? DENSE : PADDED);
        if (i % 3 != 1)
            call.in[2] = rig_input(&rig, DT_F32, SHAPE(sizes[i].columns), DENSE, 5);
        rig_check(&rig, &call, 1);
    }
    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

TEST(block_linear_takes_several_calls_of_any_size_and_spacing)
{
    const union op_attrs attrs = {.blocks = {150, 256, BLOCK_Q5_0, 1}};
    struct rig rig;
    rig_init(&rig, "block_linear");

    for (enum spacing spacing = 0; spacing < SPACING_COUNT; spacing++) {
        struct tensor w = make_matrix(&rig, &attrs.blocks, NO_FILLER);
        struct call_draft calls[3];
        for (int64_t i = 0; i < 3; i++)
            calls[i] = linear_call(&rig, &attrs, w, 9 * i, spacing);
        rig_check(&rig, calls, COUNT_OF(calls));
    }
    rig_fini(&rig);
}

TEST_EACH(the_largest_codes_times_the_largest_terms_do_not_overflow, BLOCK_TYPE_COUNT)
{
    static const int fillers[] = {0x00, 0x7f, 0x80, 0xff};
    const union op_attrs attrs = {.blocks = {3, 256, (enum block_type)_i, 1}};
    struct rig rig;
    rig_init(&rig, "block_linear");

    for (size_t i = 0; i < COUNT_OF(fillers); i++) {
        struct call_draft call =
            linear_call(&rig, &attrs, make_matrix(&rig, &attrs.blocks, fillers[i]), 2, DENSE);
        for (int64_t k = 0; k < 2 * 256; k++)
            value_set(&call.in[0], k, k < 256 ? 127 : -127);
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

/* These call the kernels themselves, to compare one result with another. */

typedef void kernel_check(struct rig *rig, struct stream *stream, const struct kernel *kernel,
                          struct call_draft call);

static void for_each_kernel(struct rig *rig, kernel_check *check, const struct call_draft *call)
{
    for (const struct rig_device *on = rig->devices; on < rig->devices + rig->device_count; on++)
        for (size_t i = 0; i < on->device->kernel_count; i++) {
            const struct kernel *kernel = &on->device->kernels[i];
            if (strcmp(kernel->op, rig->op) == 0 && kernel_is_usable(on->device, kernel))
                check(rig, on->stream, kernel, *call);
        }
}

/* The result for some of a call's rows, which are dense. */
static const float *run_rows(struct rig *rig, struct stream *stream, const struct kernel *kernel,
                             struct call_draft call, int64_t first, int64_t count)
{
    struct error err;
    call.in[0].data = (float *)call.in[0].data + first * call.attrs->blocks.columns;
    call.in[0].shape.dims[0] = count;
    call.out[0] = rig_output(rig, DT_F32, SHAPE(count, call.attrs->blocks.rows), DENSE);
    ASSERT_OK(
        kernel->run(&(struct launch){.stream = stream, .calls = CALL_OF(&call), .count = 1}, &err));
    return call.out[0].data;
}

static void check_same_bits(struct rig *rig, struct stream *stream, const struct kernel *kernel,
                            struct call_draft call)
{
    int64_t rows = call.in[0].shape.dims[0];
    int64_t columns = call.attrs->blocks.rows;
    const float *together = run_rows(rig, stream, kernel, call, 0, rows);

    for (int64_t first = 0, count = 1; first + count <= rows; first += count++) {
        const float *apart = run_rows(rig, rig->one_thread.stream, kernel, call, first, count);
        ck_assert_msg(memcmp(apart, together + first * columns,
                             (size_t)(count * columns) * sizeof *apart) == 0,
                      "%s: other bits in a batch of %" PRId64, kernel->name, count);
    }
}

static struct call_draft inexact_call(struct rig *rig, const union op_attrs *attrs, int64_t rows)
{
    return (struct call_draft){
        attrs,
        .in = {rig_input(rig, DT_F32, SHAPE(rows, attrs->blocks.columns), DENSE, 1),
               make_matrix(rig, &attrs->blocks, NO_FILLER),
               rig_input(rig, DT_F32, SHAPE(attrs->blocks.rows), DENSE, 1)},
    };
}

TEST_EACH(a_row_has_the_same_bits_in_any_batch_at_any_place, BLOCK_TYPE_COUNT)
{
    enum block_type type = (enum block_type)_i;
    const union op_attrs attrs = {.blocks = {19, depth_for(type, 150), type, 1}};
    struct rig rig;
    rig_init(&rig, "block_linear");
    struct call_draft call = inexact_call(&rig, &attrs, 55);
    for_each_kernel(&rig, check_same_bits, &call);
    rig_fini(&rig);
}

/* A full tile of these takes several passes, and a few rows take one. */
TEST_EACH(a_row_has_the_same_bits_however_many_passes_it_takes, 3)
{
    static const struct block_matrix matrices[] = {
        {3, 2001, BLOCK_F16, 1}, {3, 5024, BLOCK_Q8_0, 1}, {3, 5376, BLOCK_Q4_K, 1}};
    const union op_attrs attrs = {.blocks = matrices[_i]};
    struct rig rig;
    rig_init(&rig, "block_linear");
    struct call_draft call = inexact_call(&rig, &attrs, 48);
    for_each_kernel(&rig, check_same_bits, &call);
    rig_fini(&rig);
}

static double distance(const float *a, const float *b, int64_t count)
{
    double squares = 0;
    for (int64_t i = 0; i < count; i++)
        squares += pow(a[i] - b[i], 2);
    return sqrt(squares);
}

/* llama.cpp rounds x to Q8_0, or more coarsely. Two such roundings differ by chance. */
static void check_rounding(struct rig *rig, struct stream *stream, const struct kernel *kernel,
                           struct call_draft call)
{
    const struct kernel *reference = reference_kernel(rig->op);
    int64_t rows = call.in[0].shape.dims[0];
    const float *exact = run_rows(rig, stream, reference, call, 0, rows);
    const float *actual = run_rows(rig, stream, kernel, call, 0, rows);

    int64_t terms = shape_elements(&call.in[0].shape);
    void *blocks = arena_alloc(&rig->arena, block_type_bytes(BLOCK_Q8_0, terms));
    ck_assert(blocks);
    blocks_quantize_q8_0(call.in[0].data, terms, blocks);
    call.in[0] = rig_output(rig, DT_F32, call.in[0].shape, DENSE);
    blocks_dequantize(BLOCK_Q8_0, blocks, terms, call.in[0].data);
    const float *rounded = run_rows(rig, stream, reference, call, 0, rows);

    int64_t count = rows * call.attrs->blocks.rows;
    ck_assert_double_le(distance(actual, exact, count), 1.03 * distance(rounded, exact, count));
}

TEST_EACH(rounding_x_costs_no_more_than_rounding_it_to_q8_0, BLOCK_TYPE_COUNT)
{
    const union op_attrs attrs = {.blocks = {16, 256, (enum block_type)_i, 1}};
    struct rig rig;
    rig_init(&rig, "block_linear");
    struct call_draft call = inexact_call(&rig, &attrs, 24);
    for_each_kernel(&rig, check_rounding, &call);
    rig_fini(&rig);
}

static const double odd_values[] = {NAN, INFINITY, -INFINITY, 0, 1e-42, 1e-38, 1e30};

static void check_odd_rows(struct rig *rig, struct stream *stream, const struct kernel *kernel,
                           struct call_draft call)
{
    int64_t columns = call.attrs->blocks.rows;
    const float *y = run_rows(rig, stream, kernel, call, 0, COUNT_OF(odd_values));
    for (int64_t i = 0; i < (int64_t)COUNT_OF(odd_values) * columns; i++)
        if (!isfinite(y[i]) != !isfinite(odd_values[i / columns]))
            ck_abort_msg("%s: %g gives %g", kernel->name, odd_values[i / columns], y[i]);
}

TEST_EACH(a_result_is_finite_only_if_its_row_is, BLOCK_TYPE_COUNT)
{
    const union op_attrs attrs = {.blocks = {5, 256, (enum block_type)_i, 1}};
    struct rig rig;
    rig_init(&rig, "block_linear");
    struct call_draft call = inexact_call(&rig, &attrs, COUNT_OF(odd_values));

    /* A finite value fills a whole run, and so sets its scale. */
    for (int64_t row = 0; row < (int64_t)COUNT_OF(odd_values); row++) {
        bool is_finite = isfinite(odd_values[row]);
        for (int64_t k = 0; k < (is_finite ? 32 : 1); k++)
            value_set(&call.in[0], row * 256 + (is_finite ? k : rig_below(&rig, 256)),
                      odd_values[row]);
    }
    for_each_kernel(&rig, check_odd_rows, &call);
    rig_fini(&rig);
}

/* block_experts */

TEST_EACH(block_experts_multiplies_each_row_with_its_choice, 6)
{
    static const struct {
        struct block_matrix matrix;
        int64_t tokens, choices;
    } cases[] = {
        {{100, 512, BLOCK_Q4_K, 9}, 1, 3}, {{37, 64, BLOCK_Q8_0, 3}, 70, 4},
        {{50, 45, BLOCK_BF16, 20}, 11, 2}, {{16, 32, BLOCK_MXFP4, 1}, 5, 1},
        {{20, 32, BLOCK_Q4_0, 4}, 0, 2},   {{2, 1, BLOCK_F32, 5}, 4200, 4},
    };
    const union op_attrs attrs = {.blocks = cases[_i].matrix};
    int64_t tokens = cases[_i].tokens, choices = cases[_i].choices;
    struct rig rig;
    rig_init(&rig, "block_experts");

    for (int shares_x = 0; shares_x < 2; shares_x++) {
        enum spacing spacing = shares_x ? DENSE : PADDED;
        struct call_draft call = {
            &attrs,
            .in = {exact_input(&rig, SHAPE(tokens, shares_x ? 1 : choices, attrs.blocks.columns),
                               spacing),
                   make_matrix(&rig, &attrs.blocks, NO_FILLER),
                   rig_input(&rig, DT_I64, SHAPE(tokens, choices), rig_spacing(&rig), 0)},
            .out = {rig_output(&rig, DT_F32, SHAPE(tokens, choices, attrs.blocks.rows), spacing)},
        };

        /* Some name no expert: the neighbours of the range, and any bits. */
        for (int64_t i = 0; i < tokens * choices; i++)
            if (i % 17 != 16)
                value_set(&call.in[2], i, (double)rig_below(&rig, attrs.blocks.count + 2) - 1);
        rig_check(&rig, &call, 1);
    }
    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

/* block_gather */

TEST_EACH(block_gather_picks_rows_and_faults_at_the_first_bad_index, BLOCK_TYPE_COUNT)
{
    enum block_type type = (enum block_type)_i;
    const union op_attrs attrs = {.blocks = {19, depth_for(type, 300), type, 1}};
    struct rig rig;
    rig_init(&rig, "block_gather");
    rig.is_exact = true;

    struct tensor table = make_matrix(&rig, &attrs.blocks, NO_FILLER);
    enum dtype index_type = _i % 2 ? DT_I32 : DT_I64;
    struct call_draft calls[2];
    for (int64_t c = 0; c < 2; c++) {
        calls[c] = (struct call_draft){
            &attrs,
            .in = {table, rig_input(&rig, index_type, SHAPE(2, 12), rig_spacing(&rig), 0)},
            .out = {rig_output(&rig, DT_F32, SHAPE(2, 12, attrs.blocks.columns), PADDED)},
        };
        for (int64_t i = 0; i < 24; i++)
            value_set(&calls[c].in[1], i, (double)rig_below(&rig, 2 * 19) - 19);
    }
    value_set(&calls[1].in[1], 11, 19);
    value_set(&calls[1].in[1], 22, -20);

    rig_check(&rig, calls, COUNT_OF(calls));
    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

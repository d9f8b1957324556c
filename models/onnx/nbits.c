/* nbits.c: ONNX Runtime's MatMulNBits, whose weight is codes of a few bits in blocks with a scale.
 *
 * Where the file lets the input be rounded to bytes, the weight becomes a block matrix, which stays
 * as small and is multiplied in integers. Otherwise it is dequantized at load. */
#include <math.h>
#include <string.h>

#include "base/macros.h"
#include "graph/ir/fold.h"
#include "graph/ops/blocks.h"
#include "kernels/blocks/matrix.h"
#include "kernels/reference/walk.h"
#include "models/onnx/quantize.h"

#define INT8_ACCURACY_LEVEL 4
#define LEAST_BLOCK_SIZE 16

/* Of each block type that is used here. */
#define RUN_WEIGHTS 32

/* A block matrix has its scales, and up to 15 times those, in FP16. From the least on, that rounds
 * a row's weights far less than a product rounds its input. */
#define LEAST_ROW_SCALE 0x1p-15
#define LARGEST_SCALE 0x1p12

enum {
    INPUT,
    CODES,
    SCALES,
    ZEROS,
    GROUP_INDICES,
    BIAS
};

/* N rows of K weights. */
struct coded_weight {
    int64_t rows, columns, bits, block_size;
    int64_t blocks, code_bytes, zero_bytes; /* in a row */
    struct row codes, scales, zeros;        /* the last may be absent */
};

static struct row read_constant(struct import *import, int input, int64_t count, const char *what)
{
    struct graph *graph = import->graph;
    struct value *value = import->in[input];
    if (value_elements(value) != count)
        graph_fail(graph, ST_INVALID, "its attributes call for %lld %s, but %s has %lld",
                   (long long)count, what, value_name(value), (long long)value_elements(value));

    value = build_reshape(graph, value, &(struct dims){1, {dim_constant(import->dims, count)}});
    if (value->kind != VALUE_CONSTANT)
        graph_fail(graph, ST_UNSUPPORTED, "its %s must be constant", what);
    if (!graph_is_ok(graph))
        return (struct row){0};

    struct tensor numbers = value_tensor(value);
    return row_at(&numbers, 0);
}

static bool read_sizes(struct import *import, struct coded_weight *w)
{
    *w = (struct coded_weight){
        .rows = attribute_int(import, "N", 0),
        .columns = attribute_int(import, "K", 0),
        .bits = attribute_int(import, "bits", 4),
        .block_size = attribute_int(import, "block_size", 0),
    };
    if (w->bits != 2 && w->bits != 4 && w->bits != 8)
        graph_fail(import->graph, ST_UNSUPPORTED,
                   "attribute 'bits' is %lld, but only 2, 4 or 8 is supported", (long long)w->bits);
    else if (MIN(w->rows, w->columns) < 1 || MAX(w->rows, w->columns) > INT32_MAX)
        graph_fail(import->graph, ST_INVALID, "attributes 'K' and 'N' must be from 1 to 2^31 - 1");
    else if (w->block_size < LEAST_BLOCK_SIZE || w->block_size > INT32_MAX ||
             (w->block_size & (w->block_size - 1)))
        graph_fail(import->graph, ST_INVALID,
                   "attribute 'block_size' is %lld, but must be a power of 2 from %d on",
                   (long long)w->block_size, LEAST_BLOCK_SIZE);
    if (!graph_is_ok(import->graph))
        return false;

    w->blocks = DIV_CEIL(w->columns, w->block_size);
    w->code_bytes = w->blocks * w->block_size * w->bits / 8;
    w->zero_bytes = DIV_CEIL(w->blocks * w->bits, 8);
    return true;
}

static bool read_weight(struct import *import, struct coded_weight *w)
{
    struct graph *graph = import->graph;
    struct value *const *in = import->in;
    if (in[GROUP_INDICES])
        graph_fail(graph, ST_UNSUPPORTED, "its input g_idx is not supported");
    if (!dtype_is_float(in[INPUT]->dtype) || in[CODES]->dtype != DT_U8 ||
        in[SCALES]->dtype != in[INPUT]->dtype ||
        (in[ZEROS] && in[ZEROS]->dtype != DT_U8 && in[ZEROS]->dtype != in[INPUT]->dtype))
        graph_fail(graph, ST_INVALID,
                   "it takes floats, UINT8 codes, and scales of the first input's type");
    if (!read_sizes(import, w))
        return false;

    w->codes = read_constant(import, CODES, w->rows * w->code_bytes, "bytes of codes");
    w->scales = read_constant(import, SCALES, w->rows * w->blocks, "scales");
    if (in[ZEROS] && in[ZEROS]->dtype == DT_U8)
        w->zeros = read_constant(import, ZEROS, w->rows * w->zero_bytes, "bytes of zero points");
    else if (in[ZEROS])
        w->zeros = read_constant(import, ZEROS, w->rows * w->blocks, "zero points");

    if (graph_is_ok(graph) && !fold_afford(graph, w->rows * w->columns, 0))
        graph_fail(graph, ST_TOO_LARGE, "its weight is too large for the size of the file");
    return graph_is_ok(graph);
}

/* Field `index` of those that are packed from byte `first` on, low bits first. */
static unsigned field_at(const struct row *bytes, int64_t first, int64_t index, int64_t bits)
{
    int64_t bit = index * bits;
    unsigned byte = ((const uint8_t *)bytes->array)[(first + bit / 8) * bytes->stride];
    return byte >> bit % 8 & ((1U << bits) - 1);
}

static unsigned code_at(const struct coded_weight *w, int64_t row, int64_t k)
{
    return field_at(&w->codes, row * w->code_bytes, k, w->bits);
}

static float scale_at(const struct coded_weight *w, int64_t row, int64_t block)
{
    return (float)row_load(&w->scales, row * w->blocks + block);
}

static float zero_at(const struct coded_weight *w, int64_t row, int64_t block)
{
    if (w->zeros.dtype == DT_NONE)
        return (float)(1 << (w->bits - 1));
    if (w->zeros.dtype == DT_U8)
        return (float)field_at(&w->zeros, row * w->zero_bytes, block, w->bits);
    return (float)row_load(&w->zeros, row * w->blocks + block);
}

/* It is none of the file's weights, and so earns the graph no allowance. Takes the blob. */
static struct value *made_constant(struct graph *graph, enum dtype dtype, struct shape shape,
                                   struct blob *blob)
{
    struct dims dims = dims_from_shape(graph->dims, &shape);
    struct view view = view_dense(graph->dims, &dims);
    struct value *constant = graph_constant_view(graph, dtype, &view, blob);
    blob_release(&blob);
    return constant;
}

/* In floats */

static struct value *multiply_floats(struct import *import, const struct coded_weight *w)
{
    struct graph *graph = import->graph;
    enum dtype dtype = import->in[INPUT]->dtype;
    struct blob *blob = blob_create((size_t)(w->rows * w->columns) * dtype_size(dtype));
    if (!blob)
        return graph_fail(graph, ST_UNAVAILABLE, "out of memory");

    for (int64_t row = 0; row < w->rows; row++) {
        for (int64_t block = 0, k = 0; block < w->blocks; block++) {
            float scale = scale_at(w, row, block);
            float zero = zero_at(w, row, block);
            for (int64_t end = MIN(k + w->block_size, w->columns); k < end; k++)
                element_store_double(blob->data, dtype, row * w->columns + k,
                                     ((float)code_at(w, row, k) - zero) * scale);
        }
    }

    struct value *rows =
        made_constant(graph, dtype, (struct shape){2, {w->rows, w->columns}}, blob);
    struct value *y =
        multiply_as_numpy(graph, import->in[INPUT], build_swap_axes(graph, rows, 0, 1));
    return add_optional(graph, y, import->in[BIAS]);
}

/* In integers */

static bool fits_block_matrix(const struct coded_weight *w)
{
    if (w->columns % RUN_WEIGHTS != 0 || w->block_size < RUN_WEIGHTS ||
        (w->zeros.dtype != DT_NONE && (w->zeros.dtype != DT_U8 || w->bits == 8)))
        return false;

    for (int64_t row = 0; row < w->rows; row++) {
        float largest = 0;
        for (int64_t block = 0; block < w->blocks; block++)
            largest = fmaxf(largest, fabsf(scale_at(w, row, block)));
        if (largest > LARGEST_SCALE || (largest > 0 && largest < LEAST_ROW_SCALE))
            return false;
    }
    return true;
}

static enum block_type block_type_for(const struct coded_weight *w)
{
    if (w->bits == 8)
        return BLOCK_Q8_0;
    return w->bits == 4 && w->zeros.dtype == DT_NONE ? BLOCK_Q4_0 : BLOCK_Q4_1;
}

/* The weights of a row from `first` on, as one block of that type. Returns where the next goes. */
static uint8_t *write_run(uint8_t *to, const struct coded_weight *w, int64_t row, int64_t first)
{
    enum block_type type = block_type_for(w);
    uint16_t scale = f16_from_double(scale_at(w, row, first / w->block_size));
    uint16_t offset =
        f16_from_double(-zero_at(w, row, first / w->block_size) * f16_to_float(scale));
    to = mempcpy(to, &scale, sizeof scale);
    if (type == BLOCK_Q4_1)
        to = mempcpy(to, &offset, sizeof offset);

    for (int64_t k = first; type == BLOCK_Q8_0 && k < first + RUN_WEIGHTS; k++)
        *to++ = (uint8_t)(code_at(w, row, k) ^ 128);
    for (int64_t k = first; type != BLOCK_Q8_0 && k < first + RUN_WEIGHTS / 2; k++)
        *to++ = (uint8_t)(code_at(w, row, k) | code_at(w, row, k + RUN_WEIGHTS / 2) << 4);
    return to;
}

static struct value *multiply_blocks(struct import *import, const struct coded_weight *w)
{
    struct graph *graph = import->graph;
    struct block_weight weight = {.matrix = {w->rows, w->columns, block_type_for(w), 1}};
    size_t size_bytes = block_matrix_bytes(&weight.matrix);
    uint8_t *runs = graph_alloc(graph, block_type_bytes(weight.matrix.type, w->columns), 1);
    struct blob *blob = runs ? blob_create(size_bytes) : NULL;
    if (!blob)
        return graph_fail(graph, ST_UNAVAILABLE, "out of memory");

    memset(blob->data, 0, size_bytes);
    for (int64_t row = 0; row < w->rows; row++) {
        uint8_t *to = runs;
        for (int64_t first = 0; first < w->columns; first += RUN_WEIGHTS)
            to = write_run(to, w, row, first);
        block_matrix_store(&weight.matrix, blob->data, row, 1, runs);
    }
    weight.bytes = made_constant(graph, DT_U8, (struct shape){1, {(int64_t)size_bytes}}, blob);

    struct value *x = import->in[INPUT];
    struct value *bias = import->in[BIAS] ? build_cast(graph, import->in[BIAS], DT_F32) : NULL;
    return build_cast(graph, build_block_linear(graph, build_cast(graph, x, DT_F32), weight, bias),
                      x->dtype);
}

void import_matmul_nbits(struct import *import)
{
    bool may_round = attribute_int(import, "accuracy_level", 0) == INT8_ACCURACY_LEVEL;
    attribute_require(import, "weight_prepacked", 0);

    struct coded_weight w;
    if (!read_weight(import, &w))
        return;

    bool is_integer = may_round && is_placed_on_host(import) && fits_block_matrix(&w);
    import->out[0] = is_integer ? multiply_blocks(import, &w) : multiply_floats(import, &w);
}

/* ops_quantize.c: ONNX's ops that make, read and multiply quantized numbers. */
#include "graph/ops/quantized.h"
#include "models/onnx/quantize.h"

/* The most terms whose sum FP32 holds exactly, if each is a product of two bytes. */
#define EXACT_F32_TERMS ((1 << 24) / (255 * 255))

static struct value *as_f32(struct graph *graph, struct value *x)
{
    return x ? build_cast(graph, x, DT_F32) : NULL;
}

/* Rounds, shifts and saturates what has been divided by its scale. The result is still FP32. */
static struct value *to_steps(struct graph *graph, struct value *x, struct value *zero,
                              enum dtype dtype)
{
    if (!dtype_is_integer(dtype) || dtype_size(dtype) > 2)
        return graph_fail(graph, ST_UNSUPPORTED, "quantizing to %s is not supported",
                          dtype_name(dtype));

    int count = 1 << (8 * dtype_size(dtype));
    int lowest = dtype_table[dtype].kind == CLASS_SIGNED ? -count / 2 : 0;
    x = add_optional(graph, build_unary(graph, FN_ROUND, as_f32(graph, x)), as_f32(graph, zero));
    return clamp(graph, x, lowest, lowest + count - 1);
}

struct value *to_integers(struct graph *graph, struct value *x, struct value *zero,
                          enum dtype dtype)
{
    return build_cast(graph, to_steps(graph, x, zero, dtype), dtype);
}

static struct value *less_zero(struct graph *graph, struct value *x, struct value *zero,
                               enum dtype dtype)
{
    x = build_cast(graph, x, dtype);
    return zero ? build_binary(graph, FN_SUB, x, build_cast(graph, zero, dtype)) : x;
}

/* A scale or zero point of rank 0 if it is one for all, and else as it broadcasts from `axis` on.
 */
static struct value *line_up(struct graph *graph, struct value *parameter, int axis, int rank)
{
    if (!parameter)
        return NULL;
    if (value_elements(parameter) == 1)
        return build_reshape(graph, parameter, &(struct dims){0});
    return align_at(graph, parameter, axis, rank);
}

/* Input 1 or 2 of QuantizeLinear or DequantizeLinear, so that it broadcasts to input 0. */
static struct value *read_parameter(struct import *import, int input)
{
    struct graph *graph = import->graph;
    struct dim_table *dims = import->dims;
    const struct value *x = import->in[0];
    struct value *parameter = import->in[input];
    int64_t asked = attribute_int(import, "axis", 1);
    const struct dim *block = dim_constant(dims, attribute_int(import, "block_size", 0));
    if (!parameter || value_elements(parameter) == 1)
        return line_up(graph, parameter, 0, 0);

    int axis = import_axis(import, asked, x->shape.rank);
    const struct dim *size = dims_from_end(&x->shape, axis - x->shape.rank);
    if (block == &dim_zero) {
        require_vector(graph, x, parameter, size,
                       "it needs one scale and zero point for each position along the axis");
        return line_up(graph, parameter, axis, x->shape.rank);
    }

    parameter = repeat_axis(graph, parameter, axis, block, REPEAT_EACH);
    const struct dim *covered = dims_from_end(&parameter->shape, axis - x->shape.rank);
    graph_require(graph,
                  parameter->shape.rank == x->shape.rank ? dim_less_equal(dims, size, covered)
                                                         : &dim_zero,
                  x, import->in[input], "the blocks must cover the axis");
    return build_slice(graph, parameter, axis, &dim_zero, size, 1);
}

/* Quantizing a weight folds into a copy of it for each step, which the graph would keep until it is
 * compiled. Nothing can refer to those that came after source `first`, if the result is folded too.
 * Small constants stay, since the graph shares them. */
static struct value *without_leftovers(struct graph *graph, size_t first, struct value *result)
{
    for (size_t i = first; i < graph->source_count && result->kind == VALUE_CONSTANT; i++) {
        struct value *source = graph->sources[i];
        if (source->blob != result->blob && value_elements(source) > MAX_CONTENTS)
            blob_release(&source->blob);
    }
    return result;
}

static struct conversion conversion_of(struct import *import)
{
    int64_t axis = attribute_int(import, "axis", 1);
    bool is_blocked = attribute_int(import, "block_size", 0) != 0;
    return (struct conversion){
        import->in[0], import->in[1], import->in[2],
        .axis = is_blocked ? -1 : axis + (axis < 0 ? import->in[0]->shape.rank : 0)};
}

static void import_quantize(struct import *import)
{
    struct graph *graph = import->graph;
    size_t first = graph->source_count;
    struct value *scale = read_parameter(import, 1);
    struct value *zero = read_parameter(import, 2);
    enum dtype precision = attribute_dtype(import, "precision", scale->dtype);
    attribute_ignore(import, "saturate"); /* concerns only 8-bit floats */

    struct value *x = build_binary(graph, FN_DIV, build_cast(graph, import->in[0], precision),
                                   build_cast(graph, scale, precision));
    enum dtype dtype = attribute_dtype(import, "output_dtype", zero ? zero->dtype : DT_U8);
    import->out[0] = without_leftovers(graph, first, to_integers(graph, x, zero, dtype));
    if (import->out[0]->kind == VALUE_COMPUTED && precision == DT_F32)
        note_conversion(graph, import->out[0], conversion_of(import));
}

struct value *dequantize(struct graph *graph, struct quantized x)
{
    return build_binary(graph, FN_MUL, less_zero(graph, x.numbers, x.zero, DT_F32),
                        as_f32(graph, x.scale));
}

static void import_dequantize(struct import *import)
{
    struct graph *graph = import->graph;
    size_t first = graph->source_count;
    struct quantized x = {import->in[0], read_parameter(import, 1), read_parameter(import, 2)};
    enum dtype dtype = attribute_dtype(import, "output_dtype", import->in[1]->dtype);

    /* Right after a QuantizeLinear the numbers stay floats, so that the pair is one chain. */
    const struct node *cast = x.numbers->note ? value_function(x.numbers, FN_COPY) : NULL;
    if (cast)
        x.numbers = cast->in[0];

    import->out[0] =
        without_leftovers(graph, first, build_cast(graph, dequantize(graph, x), dtype));
    if (dtype == DT_F32)
        note_conversion(graph, import->out[0], conversion_of(import));
}

struct quantized quantize_dynamically(struct graph *graph, struct value *x)
{
    struct byte_grid grid = build_byte_grid(graph, x);
    struct value *steps = build_binary(graph, FN_DIV, x, grid.scale);
    return (struct quantized){to_integers(graph, steps, grid.zero, DT_U8), grid.scale, grid.zero};
}

static void import_dynamic_quantize(struct import *import)
{
    struct quantized y = quantize_dynamically(import->graph, import->in[0]);
    import->out[0] = y.numbers;
    import->out[1] = y.scale;
    import->out[2] = y.zero;
}

/* Products */

static struct value *multiply_integers(struct graph *graph, struct quantized a, struct quantized b)
{
    if (a.numbers->shape.rank < 2 || b.numbers->shape.rank < 2)
        return graph_fail(graph, ST_UNSUPPORTED, "integer products of vectors are not supported");
    return build_integer_matmul(graph, a.numbers, b.numbers, line_up(graph, a.zero, 0, 0),
                                line_up(graph, b.zero, 0, 0));
}

static struct value *scale_sums(struct graph *graph, struct value *sums, struct value *a_scale,
                                struct value *b_scale)
{
    struct value *scale =
        build_binary(graph, FN_MUL, as_f32(graph, a_scale), as_f32(graph, b_scale));
    return build_binary(graph, FN_MUL, as_f32(graph, sums), scale);
}

struct value *multiply_quantized(struct graph *graph, struct quantized a, struct quantized b)
{
    return scale_sums(graph, multiply_integers(graph, a, b), line_up(graph, a.scale, 0, 2),
                      line_up(graph, b.scale, 0, 0));
}

/* In floats that hold every sum exactly, and with the zero points taken off before the padding. */
static struct value *convolve_integers(struct import *import, struct quantized x,
                                       struct quantized w)
{
    struct graph *graph = import->graph;
    const struct dims *filters = &w.numbers->shape;
    enum dtype dtype =
        dims_product(import->dims, filters, 1, filters->rank)->high <= EXACT_F32_TERMS ? DT_F32
                                                                                       : DT_F64;
    if (dtype_size(x.numbers->dtype) > 1 || dtype_size(w.numbers->dtype) > 1 ||
        (x.zero && value_elements(x.zero) != 1))
        graph_fail(graph, ST_INVALID, "it takes bytes, and one zero point for its input");

    struct value *images = less_zero(graph, x.numbers, line_up(graph, x.zero, 0, 0), dtype);
    struct value *weights =
        less_zero(graph, w.numbers, line_up(graph, w.zero, 0, filters->rank), dtype);
    return build_cast(graph, import_convolution(import, images, weights, NULL), DT_I32);
}

enum product {
    MATMUL,
    CONV
};

static void import_integer_product(struct import *import)
{
    struct quantized a = {import->in[0], NULL, import->in[2]};
    struct quantized b = {import->in[1], NULL, import->in[3]};
    import->out[0] = import->variant == CONV ? convolve_integers(import, a, b)
                                             : multiply_integers(import->graph, a, b);
}

static void import_linear_product(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *const *in = import->in;
    struct quantized a = {in[0], in[1], in[2]};
    struct quantized b = {in[3], in[4], in[5]};

    struct value *y;
    if (import->variant == CONV) {
        int rank = in[0]->shape.rank;
        y = add_optional(graph, convolve_integers(import, a, b), line_up(graph, in[8], 1, rank));
        y = scale_sums(graph, y, line_up(graph, a.scale, 1, rank),
                       line_up(graph, b.scale, 1, rank));
    } else {
        y = multiply_quantized(graph, a, b);
    }

    if (value_elements(in[6]) != 1 || value_elements(in[7]) != 1)
        graph_fail(graph, ST_UNSUPPORTED, "its result must have one scale and one zero point");
    y = build_binary(graph, FN_DIV, y, as_f32(graph, line_up(graph, in[6], 0, 0)));
    import->out[0] = to_integers(graph, y, line_up(graph, in[7], 0, 0), in[7]->dtype);
}

const struct onnx_op onnx_quantize_ops[] = {
    {"ConvInteger", 2, 4, import_integer_product, CONV},
    {"DequantizeLinear", 2, 3, import_dequantize, 0},
    {"DynamicQuantizeLinear", 1, 1, import_dynamic_quantize, 0},
    {"MatMulInteger", 2, 4, import_integer_product, MATMUL},
    {"QLinearConv", 8, 9, import_linear_product, CONV},
    {"QLinearMatMul", 8, 8, import_linear_product, MATMUL},
    {"QuantizeLinear", 2, 3, import_quantize, 0},
    {0},
};

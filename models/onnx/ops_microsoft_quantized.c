/* ops_microsoft_quantized.c: the ops on bytes that ONNX Runtime's quantizer and optimizer write.
 *
 * Most are a standard op between a DequantizeLinear and a QuantizeLinear, and run as that. */
#include "models/onnx/quantize.h"
#include "models/onnx/windows.h"

/* The input at that place, and the scale and the zero point that follow it. */
static struct value *read_real(struct import *import, size_t input)
{
    struct value *const *in = import->in + input;
    if (!in[0] || !in[1])
        return graph_fail(import->graph, ST_INVALID, "its input %zu, or its scale, is missing",
                          input);
    return dequantize(import->graph, (struct quantized){in[0], in[1], in[2]});
}

/* `input` is the place of the result's scale. */
static void give_bytes(struct import *import, struct value *y, size_t input, enum dtype dtype)
{
    struct graph *graph = import->graph;
    struct value *scale = import->in[input], *zero = import->in[input + 1];
    if (!scale)
        graph_fail(graph, ST_INVALID, "its input %zu is missing", input);
    else
        import->out[0] = to_integers(graph, build_binary(graph, FN_DIV, y, scale), zero,
                                     zero ? zero->dtype : dtype);
}

static void import_binary(struct import *import)
{
    struct value *y = build_binary(import->graph, (enum function)import->variant,
                                   read_real(import, 0), read_real(import, 3));
    give_bytes(import, y, 6, import->in[0]->dtype);
}

/* QLinearNAME is NAME. */
static void import_unary_op(struct import *import)
{
    struct graph *graph = import->graph;
    const char *name = import->node->op_type + sizeof "QLinear" - 1;
    bool has_channels_last = attribute_int(import, "channels_last", 0);
    import->opset = attribute_int(import, "opset", import->opset);

    struct value *x = read_real(import, 0);
    x = has_channels_last ? channels_first(graph, x) : x;
    x = import_as(import, name, &x, 1);
    give_bytes(import, has_channels_last ? channels_last(graph, x) : x, 3, import->in[0]->dtype);
}

static void import_concat(struct import *import)
{
    size_t count = (import->in_count - 2) / 3;
    struct value **parts = graph_alloc(import->graph, count, sizeof *parts);
    if (import->in_count % 3 != 2)
        graph_fail(import->graph, ST_INVALID, "each part needs a scale and a zero point");
    if (!graph_is_ok(import->graph))
        return;

    for (size_t i = 0; i < count; i++)
        parts[i] = read_real(import, 2 + 3 * i);
    give_bytes(import, import_as(import, "Concat", parts, count), 0, DT_U8);
}

static void import_where(struct import *import)
{
    struct value *y =
        build_where(import->graph, import->in[0], read_real(import, 1), read_real(import, 4));
    give_bytes(import, y, 7, DT_U8);
}

/* The bias is in the units of the integer sums. Without a scale for it, the result is FP32. */
static void import_gemm(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *const *in = import->in;
    struct quantized a = {in[0], in[1], in[2]}, b = {in[3], in[4], in[5]};
    if (attribute_int(import, "transA", 0))
        a.numbers = move_axis(graph, a.numbers, 0, 1);
    if (attribute_int(import, "transB", 0))
        b.numbers = move_axis(graph, b.numbers, 0, 1);

    struct value *y = multiply_quantized(graph, a, b);
    if (in[6]) {
        struct value *unit = build_binary(graph, FN_MUL, a.scale, b.scale);
        y = build_binary(graph, FN_ADD, y,
                         dequantize(graph, (struct quantized){in[6], unit, NULL}));
    }

    import->out[0] = scale_by(graph, y, attribute_float(import, "alpha", 1));
    if (in[7])
        give_bytes(import, import->out[0], 7, in[0]->dtype);
}

/* A standard op whose image may have its channels last. */
static void import_on_pixels(struct import *import, const char *name, bool has_channels_last)
{
    struct graph *graph = import->graph;
    if (has_channels_last)
        import->in[0] = channels_first(graph, import->in[0]);
    struct value *y = import_as(import, name, import->in, import->in_count);
    import->out[0] = has_channels_last ? channels_last(graph, y) : y;
}

static void import_conv(struct import *import)
{
    import_on_pixels(import, "QLinearConv", attribute_int(import, "channels_last", 0));
}

static void import_max_pool(struct import *import)
{
    import_on_pixels(import, "MaxPool", true);
}

/* bitsandbytes' weights: two codes in a byte, the first in its high half, and a scale for each
 * block of the flattened [N,K] matrix. A code picks one of 16 numbers. */
static void import_matmul_bnb4(struct import *import)
{
    static const float tables[][16] = {
        {0, 1.0F / 192, 2.0F / 3, 1, 1.0F / 3, 0.5F, 1.0F / 6, 0.25F, -0.0F, -1.0F / 192, -2.0F / 3,
         -1, -1.0F / 3, -0.5F, -1.0F / 6, -0.25F},
        {-1, -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
         0.0795803F, 0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1},
    };
    struct graph *graph = import->graph;
    struct dim_table *dims = import->dims;
    int64_t type = attribute_int(import, "quant_type", -1);
    const struct dim *block = dim_constant(dims, attribute_int(import, "block_size", 0));
    struct dims shape = {2,
                         {dim_constant(dims, attribute_int(import, "N", 0)),
                          dim_constant(dims, attribute_int(import, "K", 0))}};
    attribute_require(import, "transB", 1);
    attribute_ignore(import, "training_mode");
    if ((type != 0 && type != 1) || import->in[1]->dtype != DT_U8 || block->low < 1) {
        graph_fail(graph, ST_INVALID, "it takes UINT8 codes in blocks, of 'quant_type' 0 or 1");
        return;
    }

    struct value *bytes = flatten_at(graph, import->in[1], import->in[1]->shape.rank);
    struct value *halves[] = {with_number(graph, FN_SHIFT_RIGHT, bytes, 4),
                              with_number(graph, FN_BIT_AND, bytes, 15)};
    struct value *codes = join_axes(graph, build_concat(graph, halves, 2, 1), 0, 2);
    struct value *scales = join_axes(graph, import->in[2], 0, import->in[2]->shape.rank);
    struct value *factors[] = {
        build_gather(graph, &op_gather,
                     copy_numbers(graph, DT_F32, tables[type], (struct shape){1, {16}}),
                     build_cast(graph, codes, DT_I32), 0),
        repeat_axis(graph, build_cast(graph, scales, DT_F32), 0, block, REPEAT_EACH)};

    const struct dim *count = dim_max(dims, dims_elements(dims, &shape), &dim_zero);
    for (int i = 0; i < 2; i++) {
        graph_require(graph, dim_less_equal(dims, count, dims_from_end(&factors[i]->shape, -1)),
                      import->in[1 + i], NULL, "it must cover all N by K weights");
        factors[i] = build_slice(graph, factors[i], 0, &dim_zero, count, 1);
    }

    struct value *w = build_binary(graph, FN_MUL, factors[0], factors[1]);
    w = build_cast(graph, build_reshape(graph, w, &shape), import->in[0]->dtype);
    import->out[0] = multiply_as_numpy(graph, import->in[0], move_axis(graph, w, 0, 1));
}

const struct onnx_op onnx_microsoft_quantized_ops[] = {
    {"DequantizeLinear", 2, 3, import_standard, 0},
    {"MatMulBnb4", 3, 3, import_matmul_bnb4, 0},
    {"NhwcMaxPool", 1, 1, import_max_pool, 0},
    {"QGemm", 6, 9, import_gemm, 0},
    {"QLinearAdd", 2, 8, import_binary, FN_ADD},
    {"QLinearAveragePool", 2, 5, import_unary_op, 0},
    {"QLinearConcat", 5, ANY_NUMBER, import_concat, 0},
    {"QLinearConv", 8, 9, import_conv, 0},
    {"QLinearGlobalAveragePool", 2, 5, import_unary_op, 0},
    {"QLinearLeakyRelu", 2, 5, import_unary_op, 0},
    {"QLinearMul", 2, 8, import_binary, FN_MUL},
    {"QLinearSigmoid", 2, 5, import_unary_op, 0},
    {"QLinearSoftmax", 2, 5, import_unary_op, 0},
    {"QLinearWhere", 9, 9, import_where, 0},
    {"QuantizeLinear", 2, 3, import_standard, 0},
    {0},
};

/* ops_layer.c: ONNX's matrix products. */
#include "models/onnx/import.h"

/* A vector counts as a matrix with one row on the left, and with one column on the right. */
static struct value *multiply(struct graph *graph, struct value *a, struct value *b)
{
    bool is_row = a->shape.rank == 1;
    bool is_column = b->shape.rank == 1;
    if (is_row)
        a = flatten_at(graph, a, 0);
    if (is_column)
        b = flatten_at(graph, b, 1);

    struct value *c = build_product(graph, &op_matmul, a, b, NULL, FN_COPY);
    if (!graph_is_ok(graph))
        return c;
    return drop_axes(graph, c, (unsigned)(is_row + 2 * is_column) << (c->shape.rank - 2));
}

static void import_matmul(struct import *import)
{
    import->out[0] = multiply(import->graph, import->in[0], import->in[1]);
}

static struct value *swap_if_asked(struct import *import, struct value *x, const char *attribute)
{
    int rank = x->shape.rank;
    bool is_swapped = attribute_int(import, attribute, 0) && rank >= 2;
    return is_swapped ? build_swap_axes(import->graph, x, rank - 2, rank - 1) : x;
}

struct value *import_scaled_product(struct import *import)
{
    struct value *a = swap_if_asked(import, import->in[0], "transA");
    struct value *b = swap_if_asked(import, import->in[1], "transB");
    return scale_by(import->graph, multiply(import->graph, a, b),
                    attribute_float(import, "alpha", 1));
}

static void import_gemm(struct import *import)
{
    struct graph *graph = import->graph;
    graph_require(graph, dim_constant(import->dims, import->in[1]->shape.rank == 2), import->in[1],
                  NULL, "it must have rank 2");

    double beta = attribute_float(import, "beta", 1);
    struct value *y = import_scaled_product(import);
    if (import->in[2] && beta != 0)
        y = build_binary(graph, FN_ADD, y, scale_by(graph, import->in[2], beta));
    import->out[0] = y;
}

const struct onnx_op onnx_product_ops[] = {
    {"Einsum", 1, ANY_NUMBER, import_einsum, 0},
    {"Gemm", 2, 3, import_gemm, 0},
    {"MatMul", 2, 2, import_matmul, 0},
    {0},
};

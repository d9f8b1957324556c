/* qdq.c: finds the products of bytes in a QDQ file, which writes each as a product of floats
 * between DequantizeLinear nodes.
 *
 * No pass can do that, since a weight's DequantizeLinear is folded as it is imported. So during the
 * import, a value that was converted has its conversion as its note. */
#include <math.h>

#include "base/macros.h"
#include "graph/ops/quantized.h"
#include "kernels/quantized.h"
#include "models/onnx/loader.h"
#include "models/onnx/quantize.h"

void note_conversion(struct graph *graph, struct value *result, struct conversion conversion)
{
    struct conversion *note = graph_alloc(graph, 1, sizeof *note);
    if (graph_is_ok(graph)) {
        *note = conversion;
        result->note = note;
    }
}

bool is_placed_on_host(const struct import *import)
{
    const struct device_set *devices = import->loader->config->devices;
    for (size_t i = 0; i < devices->count; i++)
        if (!devices->serving[i]->is_host)
            return false;
    return true;
}

/* NULL unless the value was dequantized from bytes. */
static struct conversion *bytes_behind(const struct value *value)
{
    struct conversion *made = value->dtype == DT_F32 ? value->note : NULL;
    bool is_byte = made && (made->from->dtype == DT_U8 || made->from->dtype == DT_I8);
    return is_byte && (!made->zero || made->zero->dtype == made->from->dtype) ? made : NULL;
}

/* For quantized_linear, whose bytes are unsigned. NULL unless it is one constant grid for all. */
static struct value *grid_of(struct graph *graph, struct conversion *x)
{
    double scale;
    double zero = 0;
    if (x->grid || !value_is_scalar(x->scale, &scale) || !isnormal((float)scale) ||
        (x->zero && !value_is_scalar(x->zero, &zero)))
        return x->grid;

    float numbers[GRID_NUMBERS] = {(float)scale,
                                   (float)zero + (x->from->dtype == DT_I8 ? 128.0F : 0)};
    return x->grid = copy_numbers(graph, DT_F32, numbers, (struct shape){1, {GRID_NUMBERS}});
}

/* One number for all columns or one for each, as FP32 [1,N]. */
static struct value *column_row(struct graph *graph, struct value *numbers, const struct dim *width)
{
    struct dims own = {2, {&dim_one, dims_elements(graph->dims, &numbers->shape)}};
    struct value *row = build_reshape(graph, build_cast(graph, numbers, DT_F32), &own);
    return build_expand(graph, row, &(struct dims){2, {&dim_one, width}});
}

/* NULL unless they are constant, and vary only along that axis of the weight. */
static struct value *columns_of(struct graph *graph, const struct conversion *w, int axis)
{
    struct value *zero = w->zero ? w->zero : graph_scalar(graph, DT_F32, 0);
    if (w->axis != axis && (value_elements(w->scale) != 1 || value_elements(zero) != 1))
        return NULL;

    const struct dim *width = w->from->shape.at[axis];
    struct value *rows[] = {[COLUMN_ZERO] = column_row(graph, zero, width),
                            [COLUMN_SCALE] = column_row(graph, w->scale, width)};
    struct value *columns = build_concat(graph, rows, COUNT_OF(rows), 0);
    return columns->kind == VALUE_CONSTANT ? columns : NULL;
}

/* The product rounds its input itself, so it can skip a QuantizeLinear to the same grid. */
static struct value *before_rounding(struct value *x)
{
    const struct conversion *last = x->note;
    const struct conversion *first = last->from->note;
    bool is_pair = first && first->scale == last->scale && first->zero == last->zero &&
                   first->from->dtype == DT_F32;
    return is_pair ? first->from : x;
}

struct value *multiply_dequantized(struct import *import, struct value *a, struct value *b,
                                   bool is_b_transposed)
{
    struct graph *graph = import->graph;
    struct conversion *x = bytes_behind(a);
    const struct conversion *w = bytes_behind(b);
    if (!x || !w || w->from->kind != VALUE_CONSTANT || w->from->shape.rank != 2 ||
        a->shape.rank == 0 || !is_placed_on_host(import))
        return NULL;

    struct value *weight = is_b_transposed ? build_swap_axes(graph, w->from, 0, 1) : w->from;
    const struct dim *depth = dims_from_end(&a->shape, -1);
    if (value_elements(weight) < 1 || depth != dims_from_end(&weight->shape, -2) ||
        depth->low > QUANTIZED_MAX_DEPTH)
        return NULL;

    struct value *grid = grid_of(graph, x);
    struct value *columns = grid ? columns_of(graph, w, is_b_transposed ? 0 : 1) : NULL;
    if (!columns)
        return NULL;
    return graph_add(graph, &(struct node){.op = &op_quantized_linear,
                                           NODE_INPUTS(before_rounding(a), weight, columns, grid)});
}

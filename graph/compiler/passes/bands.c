/* bands.c: finds the tensors that depend only on how far a column is from the diagonal. */
#include "base/macros.h"
#include "graph/compiler/passes/known.h"
#include "graph/compiler/passes/positions.h"
#include "graph/ir/fold.h"

static struct band shifted(struct dim_table *dims, struct band band, const struct dim *by)
{
    band.low = band.low ? dim_add(dims, band.low, by) : NULL;
    band.high = band.high ? dim_add(dims, band.high, by) : NULL;
    return band;
}

/* Comparisons */

static const struct dim *stride_from_end(const struct view *function, int axis)
{
    bool moves = dims_from_end(&function->shape, axis) != &dim_one;
    return moves ? function->strides[function->shape.rank + axis] : &dim_zero;
}

/* a - b = offset + per_row * row + per_column * column. An absent b is 0. */
struct difference {
    const struct dim *offset, *per_row, *per_column;
};

static bool read_difference(struct graph *graph, const struct value *a, const struct value *b,
                            struct difference *out)
{
    struct dim_table *dims = graph->dims;
    struct view sides[2] = {{.offset = &dim_zero}, {.offset = &dim_zero}};
    if (!read_positions(graph, a, &sides[0]) || (b && !read_positions(graph, b, &sides[1])))
        return false;

    for (int axis = -MAX_RANK; axis < -2; axis++)
        if (stride_from_end(&sides[0], axis) != stride_from_end(&sides[1], axis))
            return false;

    *out = (struct difference){
        dim_sub(dims, sides[0].offset, sides[1].offset),
        dim_sub(dims, stride_from_end(&sides[0], -2), stride_from_end(&sides[1], -2)),
        dim_sub(dims, stride_from_end(&sides[0], -1), stride_from_end(&sides[1], -1)),
    };
    return dim_add(dims, out->per_row, out->per_column) == &dim_zero &&
           (out->per_row == &dim_one || out->per_column == &dim_one);
}

/* The band in which the difference is from `low` to `high`. */
static struct band band_between(struct dim_table *dims, const struct difference *difference,
                                const struct dim *low, const struct dim *high)
{
    if (difference->per_column == &dim_one)
        return shifted(dims, (struct band){low, high, 1, 0},
                       dim_sub(dims, &dim_zero, difference->offset));

    struct band mirrored = {dim_sub(dims, &dim_zero, high),
                            low ? dim_sub(dims, &dim_zero, low) : NULL, 1, 0};
    return shifted(dims, mirrored, difference->offset);
}

/* abs(row - column) < width, or width < abs(row - column). */
static bool read_window(struct graph *graph, const struct node *node, int side, bool is_strict,
                        struct band *out)
{
    struct dim_table *dims = graph->dims;
    const struct node *distance = value_function(node->in[side], FN_ABS);
    const struct value *width = node->in[1 - side];
    struct difference difference;
    if (!distance || !width->contents || value_elements(width) != 1 ||
        !read_difference(graph, distance->in[0], NULL, &difference))
        return false;

    bool excludes_width = is_strict == (side == 0);
    const struct dim *reach = dim_sub(dims, width->contents[0], dim_constant(dims, excludes_width));
    *out = band_between(dims, &difference, dim_sub(dims, &dim_zero, reach), reach);
    out->inside = side == 0;
    out->outside = side != 0;
    return true;
}

static bool read_comparison(struct graph *graph, const struct value *value, struct band *out)
{
    const struct node *node = value->producer;
    bool is_strict = value_function(value, FN_LESS);
    if (!is_strict && !value_function(value, FN_LESS_EQUAL))
        return false;

    struct difference difference;
    if (!read_difference(graph, node->in[0], node->in[1], &difference))
        return read_window(graph, node, 0, is_strict, out) ||
               read_window(graph, node, 1, is_strict, out);

    *out = band_between(graph->dims, &difference, NULL, dim_constant(graph->dims, -is_strict));
    return true;
}

/* Constants */

static double element_at(const struct tensor *matrix, int64_t row, int64_t column)
{
    const int64_t *strides = &matrix->strides[matrix->shape.rank - 2];
    return element_load_double(matrix->data, matrix->dtype, row * strides[0] + column * strides[1]);
}

/* The band is taken to include the first element. */
static bool read_constant(struct graph *graph, const struct value *constant, struct band *out)
{
    struct tensor matrix = value_tensor(constant);
    int64_t rows = dims_from_end(&constant->shape, -2)->low;
    int64_t columns = dims_from_end(&constant->shape, -1)->low;
    if (rows < 2 || columns < 2 || value_elements(constant) != saturating_mul(rows, columns) ||
        !fold_afford(graph, 0, rows * columns))
        return false;

    double inside = element_at(&matrix, 0, 0);
    int64_t below = 1;
    int64_t above = 1;
    while (below < rows && element_at(&matrix, below, 0) == inside)
        below++;
    while (above < columns && element_at(&matrix, 0, above) == inside)
        above++;

    double outside =
        below < rows ? element_at(&matrix, rows - 1, 0) : element_at(&matrix, 0, columns - 1);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++)
            if (element_at(&matrix, i, j) != (i - j < below && j - i < above ? inside : outside))
                return false;

    *out = (struct band){below < rows ? dim_constant(graph->dims, 1 - below) : NULL,
                         above < columns ? dim_constant(graph->dims, above - 1) : NULL, inside,
                         outside};
    return true;
}

/* A slice moves the diagonal. Exporters take one along each of the two axes. */
static bool read_sliced_constant(struct graph *graph, const struct value *value, struct band *out)
{
    const struct dim *shift = &dim_zero;
    for (int i = 0; i < 2 && value_producer(value, &op_slice); i++) {
        const struct node *slice = value->producer;
        int64_t axis = slice->attrs.slice.axis - value->shape.rank;
        if (slice->attrs.slice.step != 1 || axis < -2)
            return false;

        shift = (axis == -2 ? dim_add : dim_sub)(graph->dims, shift, slice->in[1]->contents[0]);
        value = slice->in[0];
    }

    if (value->kind != VALUE_CONSTANT || !read_constant(graph, value, out))
        return false;
    *out = shifted(graph->dims, *out, shift);
    return true;
}

bool read_band(struct graph *graph, const struct value *value, struct band *out)
{
    return read_comparison(graph, value, out) || read_sliced_constant(graph, value, out);
}

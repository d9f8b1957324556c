/* matmul.c: matmul, linear, and their forms for bytes. */
#include <math.h>

#include "kernels/quantized.h"
#include "kernels/reference/reference.h"

/* y [N] = activation(x [K] @ w [K,N] + bias), where w is the matrix at `offset` in input 1. */
static void multiply_row(const struct call *call, const struct row *y, const struct row *x,
                         int64_t offset)
{
    const struct tensor *w = &call->in[1];
    int k_axis = w->shape.rank - 2;
    struct row bias = row_at(&call->in[2], 0);
    struct row column = {w->data, w->dtype, offset, w->strides[k_axis]};

    for (int64_t n = 0; n < w->shape.dims[k_axis + 1]; n++) {
        double sum = 0;
        for (int64_t k = 0; k < w->shape.dims[k_axis]; k++)
            sum += row_load(x, k) * row_load(&column, k);
        if (tensor_is_present(&call->in[2]))
            sum += row_load(&bias, n);

        row_store(y, n, apply_real(call->attrs->product.activation, sum, 0));
        column.offset += w->strides[k_axis + 1];
    }
}

struct tensor broadcast_batches(const struct tensor *operand, const struct tensor *result)
{
    struct shape shape = result->shape;
    shape.dims[shape.rank - 2] = operand->shape.dims[operand->shape.rank - 2];
    shape.dims[shape.rank - 1] = operand->shape.dims[operand->shape.rank - 1];
    return tensor_broadcast(operand, &shape);
}

/* Visits each row of the product, with its row of a and its matrix of b. */
static void walk_product(struct walk *walk, const struct call *call)
{
    const struct tensor *c = &call->out[0];
    struct tensor views[] = {*c, broadcast_batches(&call->in[0], c),
                             broadcast_batches(&call->in[1], c)};
    views[2].strides[c->shape.rank - 2] = 0; /* every row of a meets the same matrix of b */
    walk_along(walk, views, 3, c->shape.rank - 1);
}

void reference_matmul(const struct call *call)
{
    struct walk walk;
    for (walk_product(&walk, call); walk.left > 0; walk_next(&walk))
        multiply_row(call, &walk.row[0], &walk.row[1], walk.row[2].offset);
}

void reference_linear(const struct call *call)
{
    struct tensor views[] = {call->out[0], call->in[0]};

    struct walk walk;
    for (walk_along(&walk, views, 2, views[0].shape.rank - 1); walk.left > 0; walk_next(&walk))
        multiply_row(call, &walk.row[0], &walk.row[1], 0);
}

static int64_t zero_point(const struct tensor *zeros, int64_t i)
{
    struct row row = row_at(zeros, 0);
    return tensor_is_present(zeros) ? row_load_int(&row, i) : 0;
}

static int64_t load_byte(const struct row *row, int64_t i)
{
    int64_t index = row->offset + i * row->stride;
    return row->dtype == DT_I8 ? ((const int8_t *)row->array)[index]
                               : ((const uint8_t *)row->array)[index];
}

void reference_integer_matmul(const struct call *call)
{
    const struct tensor *b = &call->in[1];
    int k_axis = b->shape.rank - 2;
    int64_t rows = call->out[0].shape.dims[call->out[0].shape.rank - 2];

    struct walk walk;
    for (walk_product(&walk, call); walk.left > 0; walk_next(&walk)) {
        int64_t a_zero = zero_point(&call->in[2], (walk.rows - walk.left) % rows);
        struct row column = {b->data, b->dtype, walk.row[2].offset, b->strides[k_axis]};

        for (int64_t n = 0; n < walk.length; n++, column.offset += b->strides[k_axis + 1]) {
            int64_t b_zero = zero_point(&call->in[3], n);
            int64_t sum = 0;
            for (int64_t k = 0; k < b->shape.dims[k_axis]; k++)
                sum += (load_byte(&walk.row[1], k) - a_zero) * (load_byte(&column, k) - b_zero);
            row_store_int(&walk.row[0], n, sum);
        }
    }
}

double quantized_column(const struct tensor *columns, enum quantized_column which, int64_t n)
{
    int64_t rows = columns->shape.dims[0];
    if (which == COLUMN_BIAS ? !columns_have_bias(rows)
                             : which >= COLUMN_STEP && !columns_have_steps(rows))
        return 0;

    int64_t row = which == COLUMN_BIAS ? rows - 1 : which;
    return element_load_double(columns->data, columns->dtype,
                               row * columns->strides[0] + n * columns->strides[1]);
}

static float round_to_steps(const struct tensor *columns, int64_t n, float product)
{
    float step = (float)quantized_column(columns, COLUMN_STEP, n);
    double lowest = quantized_column(columns, COLUMN_LOWEST, n);
    double steps = apply_real(FN_MAX, rintf(product / step), lowest);
    return (float)apply_real(FN_MIN, steps, lowest + UINT8_MAX) * step;
}

static void multiply_quantized_row(const struct call *call, const struct row *y,
                                   const struct row *x)
{
    const struct tensor *w = &call->in[1];
    const struct tensor *columns = &call->in[2];
    struct row grid = row_at(&call->in[3], 0);
    float scale = (float)row_load(&grid, GRID_SCALE);
    double zero = row_load(&grid, GRID_ZERO);

    struct row column = {w->data, w->dtype, 0, w->strides[0]};
    for (int64_t n = 0; n < w->shape.dims[1]; n++, column.offset += w->strides[1]) {
        int64_t w_zero = (int64_t)quantized_column(columns, COLUMN_ZERO, n);
        int64_t sum = 0;
        for (int64_t k = 0; k < w->shape.dims[0]; k++) {
            double q = fmin(fmax(rintf((float)row_load(x, k) / scale) + zero, 0), UINT8_MAX);
            sum += (int64_t)(q - zero) * (load_byte(&column, k) - w_zero);
        }

        double both_scales = scale * quantized_column(columns, COLUMN_SCALE, n);
        double product = columns_have_steps(columns->shape.dims[0])
                             ? round_to_steps(columns, n, (float)(int32_t)sum * (float)both_scales)
                             : (int32_t)sum * both_scales;
        row_store(y, n,
                  apply_real(call->attrs->product.activation,
                             product + quantized_column(columns, COLUMN_BIAS, n), 0));
    }
}

void reference_quantized_linear(const struct call *call)
{
    struct tensor views[] = {call->out[0], call->in[0]};

    struct walk walk;
    for (walk_along(&walk, views, 2, views[0].shape.rank - 1); walk.left > 0; walk_next(&walk))
        multiply_quantized_row(call, &walk.row[0], &walk.row[1]);
}

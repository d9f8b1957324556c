/* determinant.c: Gaussian elimination, with the largest pivot of each column. */
#include <math.h>

#include "kernels/reference/reference.h"

/* Destroys the matrix. */
static double eliminate(double *a, int64_t n)
{
    double product = 1;
    for (int64_t k = 0; k < n; k++) {
        int64_t best = k;
        for (int64_t i = k + 1; i < n; i++)
            if (fabs(a[i * n + k]) > fabs(a[best * n + k]) || isnan(a[i * n + k]))
                best = i;
        for (int64_t j = k; j < n; j++) {
            double moved = a[best * n + j];
            a[best * n + j] = a[k * n + j];
            a[k * n + j] = moved;
        }

        double pivot = a[k * n + k];
        product *= best == k ? pivot : -pivot;
        for (int64_t i = k + 1; i < n && pivot != 0; i++) {
            double factor = a[i * n + k] / pivot;
            for (int64_t j = k + 1; j < n; j++)
                a[i * n + j] -= factor * a[k * n + j];
        }
    }
    return product;
}

void reference_determinant(const struct call *call)
{
    const struct tensor *x = &call->in[0], *y = &call->out[0];
    int64_t n = x->shape.dims[x->shape.rank - 1];
    double *room = call->out[1].data;

    for (int64_t matrix = 0; matrix < shape_elements(&y->shape); matrix++) {
        for (int64_t i = 0; i < n; i++) {
            struct row row = row_at(x, tensor_offset(x, x->shape.rank - 1, matrix * n + i));
            for (int64_t j = 0; j < n; j++)
                room[i * n + j] = row_load(&row, j);
        }
        element_store_double(y->data, y->dtype, tensor_offset(y, y->shape.rank, matrix),
                             eliminate(room, n));
    }
}

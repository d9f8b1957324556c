/* embedding_bag.c: one column at a time. */
#include "kernels/reference/reference.h"

void reference_embedding_bag(const struct call *call)
{
    const struct tensor *table = &call->in[0];
    struct row indices = row_at(&call->in[1], 0), weights = row_at(call_input(call, 2), 0);
    struct row y = row_at(&call->out[0], 0);

    for (int64_t column = 0; column < table->shape.dims[1]; column++) {
        double sum = 0;
        for (int64_t i = 0; i < call->in[1].shape.dims[1]; i++) {
            int64_t index = row_load_int(&indices, i);
            if (!resolve_index(call, &index, table->shape.dims[0]))
                continue;

            struct row picked = row_at(table, index * table->strides[0]);
            sum +=
                row_load(&picked, column) * (weights.dtype != DT_NONE ? row_load(&weights, i) : 1);
        }
        row_store(&y, column, sum);
    }
}

#include "base/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/macros.h"

enum status shape_check(const struct shape *shape, struct error *err)
{
    int64_t span = 1;
    for (int i = 0; i < shape->rank; i++) {
        if (shape->dims[i] < 0)
            return fail(err, ST_INVALID, "shape %s has a negative dimension",
                        shape_text(shape).text);
        span = saturating_mul(span, MAX(shape->dims[i], 1));
    }

    if (span > MAX_TENSOR_ELEMENTS)
        return fail(err, ST_INVALID, "shape %s overflows: a tensor has at most 2^48 elements",
                    shape_text(shape).text);
    return ST_OK;
}

int64_t shape_elements(const struct shape *shape)
{
    int64_t count = 1;
    for (int i = 0; i < shape->rank; i++)
        count *= shape->dims[i];
    return count;
}

bool shape_equal(const struct shape *a, const struct shape *b)
{
    return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) == 0;
}

struct shape_text shape_text(const struct shape *shape)
{
    struct shape_text result = {"["};
    size_t used = 1;
    for (int i = 0; i < shape->rank; i++)
        used += (size_t)snprintf(result.text + used, sizeof result.text - used, "%s%" PRId64,
                                 i > 0 ? "," : "", shape->dims[i]);
    result.text[used] = ']';
    return result;
}

struct tensor tensor_dense(void *data, enum dtype dtype, const struct shape *shape)
{
    struct tensor tensor = {.data = data, .dtype = dtype, .shape = *shape};

    int64_t stride = 1;
    for (int i = shape->rank - 1; i >= 0; i--) {
        tensor.strides[i] = stride;
        stride *= shape->dims[i];
    }
    tensor.size_bytes = (size_t)stride * dtype_size(dtype);
    return tensor;
}

bool tensor_is_dense(const struct tensor *tensor)
{
    int64_t stride = 1;
    for (int i = tensor->shape.rank - 1; i >= 0; i--) {
        if (tensor->shape.dims[i] != 1 && tensor->strides[i] != stride)
            return shape_elements(&tensor->shape) == 0;
        stride *= tensor->shape.dims[i];
    }
    return true;
}

struct tensor tensor_broadcast(const struct tensor *tensor, const struct shape *shape)
{
    struct tensor view = *tensor;
    view.shape = *shape;

    int added = shape->rank - tensor->shape.rank;
    for (int i = 0; i < shape->rank; i++) {
        bool repeats = i < added || tensor->shape.dims[i - added] == 1;
        view.strides[i] = repeats ? 0 : tensor->strides[i - added];
    }
    return view;
}

int64_t tensor_offset(const struct tensor *tensor, int axes, int64_t index)
{
    int64_t offset = 0;
    for (int i = axes - 1; i >= 0 && index > 0; i--) {
        offset += index % tensor->shape.dims[i] * tensor->strides[i];
        index /= tensor->shape.dims[i];
    }
    return offset;
}

struct byte_range tensor_extent(const struct tensor *tensor)
{
    int64_t first = 0;
    int64_t last = 0;
    for (int i = 0; i < tensor->shape.rank; i++) {
        if (tensor->shape.dims[i] == 0)
            return (struct byte_range){0, 0};

        int64_t reach = saturating_mul(tensor->shape.dims[i] - 1, tensor->strides[i]);
        if (reach < 0)
            first = saturating_add(first, reach);
        else
            last = saturating_add(last, reach);
    }

    int64_t size = (int64_t)dtype_size(tensor->dtype);
    return (struct byte_range){saturating_mul(first, size),
                               saturating_mul(saturating_add(last, 1), size)};
}

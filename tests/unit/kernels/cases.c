/* cases.c: the tensors that the rig's cases are made of. */
#include "tests/unit/kernels/rig.h"

/* AddressSanitizer is the better guard, since it sees reads too. */
#ifdef __SANITIZE_ADDRESS__
#define GUARD_BYTES ((size_t)0)
#else
#define GUARD_BYTES ((size_t)256)
#endif

#define NAN_BYTE 0xff
#define POISON_BYTE 0x7b

const enum dtype float_types[FLOAT_TYPE_COUNT] = {DT_F32, DT_F16, DT_BF16, DT_F64};

int64_t rig_below(struct rig *rig, int64_t limit)
{
    return (int64_t)(random_next(&rig->random) % (uint64_t)limit);
}

double value_at(const struct tensor *tensor, int64_t index)
{
    int64_t offset = tensor_offset(tensor, tensor->shape.rank, index);
    return element_load_double(tensor->data, tensor->dtype, offset);
}

void value_set(const struct tensor *tensor, int64_t index, double value)
{
    int64_t offset = tensor_offset(tensor, tensor->shape.rank, index);
    element_store_double(tensor->data, tensor->dtype, offset, value);
}

struct tensor swap_axes(struct tensor tensor, int first, int second)
{
    struct tensor result = tensor;
    result.shape.dims[first] = tensor.shape.dims[second];
    result.shape.dims[second] = tensor.shape.dims[first];
    result.strides[first] = tensor.strides[second];
    result.strides[second] = tensor.strides[first];
    return result;
}

static void choose_strides(struct tensor *tensor, enum spacing spacing)
{
    int rank = tensor->shape.rank;
    int64_t stride = spacing == SCATTERED ? 2 : 1;
    for (int i = rank - 1; i >= 0; i--) {
        bool is_swapped = spacing == TRANSPOSED && rank >= 2 && i >= rank - 2;
        int axis = is_swapped ? 2 * rank - 3 - i : i;

        tensor->strides[axis] = stride;
        stride *= tensor->shape.dims[axis];
        stride += spacing == PADDED || spacing == SCATTERED ? 3 : 0;
    }
    if (spacing == SCATTERED)
        tensor->strides[0] *= -1;
}

static struct tensor make_tensor(struct rig *rig, enum dtype dtype, struct shape shape,
                                 enum spacing spacing, int filler)
{
    struct tensor tensor = {.dtype = dtype, .shape = shape};
    choose_strides(&tensor, spacing);

    /* One byte more, so that even an empty tensor's address lies in its own block. */
    struct byte_range extent = tensor_extent(&tensor);
    size_t size_bytes = (size_t)(extent.end - extent.begin) + 2 * GUARD_BYTES;
    char *bytes = arena_alloc(&rig->arena, size_bytes + 1);
    rig->blocks = arena_grow(&rig->arena, rig->blocks, rig->block_count, sizeof *rig->blocks);
    ck_assert(bytes && rig->blocks);

    rig->blocks[rig->block_count++] = (struct rig_block){bytes, size_bytes};
    memset(bytes, filler, size_bytes);
    tensor.data = bytes + GUARD_BYTES - extent.begin;
    tensor.size_bytes = (size_t)extent.end;
    return tensor;
}

struct tensor rig_input(struct rig *rig, enum dtype dtype, struct shape shape, enum spacing spacing,
                        double scale)
{
    struct tensor tensor = make_tensor(rig, dtype, shape, spacing, NAN_BYTE);
    for (int64_t i = 0, count = shape_elements(&shape); i < count; i++) {
        if (dtype_is_float(dtype))
            value_set(&tensor, i, scale * random_signed(&rig->random));
        else if (dtype == DT_BOOL)
            value_set(&tensor, i, (double)rig_below(rig, 2));
        else
            element_store_int(tensor.data, dtype, tensor_offset(&tensor, shape.rank, i),
                              (int64_t)random_next(&rig->random));
    }
    return tensor;
}

struct tensor rig_output(struct rig *rig, enum dtype dtype, struct shape shape,
                         enum spacing spacing)
{
    return make_tensor(rig, dtype, shape, spacing, POISON_BYTE);
}

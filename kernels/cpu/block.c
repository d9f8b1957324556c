#include "kernels/cpu/block.h"

#include <string.h>

#include "base/macros.h"
#include "kernels/cpu/drivers.h"

/* Strided elements are converted by way of a dense tile. */
#define TILE_ROWS 32
#define TILE_ELEMENTS (TILE_ROWS * MAX_PANEL_COLUMNS)

/* Shorter rows cost more in overhead than in moves, so such a block goes column by column. */
#define LEAST_ROW_LENGTH 8

bool accepts_anything(const struct call *signature)
{
    (void)signature;
    return true;
}

bool accepts_narrow_floats(const struct call *signature)
{
    return is_narrow_float(signature->out[0].dtype);
}

struct block block_of_tensor(const struct tensor *view, int64_t position)
{
    int axis = view->shape.rank - 2;
    int64_t offset = tensor_offset(view, axis, position) * (int64_t)dtype_size(view->dtype);
    return (struct block){view->data ? (char *)view->data + offset : NULL,
                          view->dtype,
                          view->shape.dims[axis],
                          view->shape.dims[axis + 1],
                          view->strides[axis],
                          view->strides[axis + 1]};
}

/* Inlined with a constant size, so that each element is one load and one store. */
static inline void move_elements(struct block to, struct block from, int64_t size_bytes)
{
    for (int64_t i = 0; i < to.rows; i++) {
        char *target = (char *)to.data + i * to.stride * size_bytes;
        const char *source = (const char *)from.data + i * from.stride * size_bytes;
        if (to.step == 1 && from.step == 1)
            memcpy(target, source, (size_t)(to.columns * size_bytes));
        else
            for (int64_t j = 0; j < to.columns; j++)
                memcpy(target + j * to.step * size_bytes, source + j * from.step * size_bytes,
                       (size_t)size_bytes);
    }
}

static void move_floats(const struct isa *isa, struct block to, struct block from)
{
    if (to.step == 1 && from.step == 0)
        for (int64_t i = 0; i < to.rows; i++)
            isa->fill(block_address(&to, i, 0), block_address(&from, i, 0), to.columns);
    else if (to.step == 1 && from.step != 1 && from.stride == 1)
        isa->transpose(to.data, to.stride, from.data, from.step, to.rows, to.columns);
    else if (from.step == 1 && to.step != 1 && to.stride == 1)
        isa->transpose(to.data, to.step, from.data, from.stride, to.columns, to.rows);
    else if (to.columns < LEAST_ROW_LENGTH && to.rows > to.columns)
        move_elements(block_transposed(to), block_transposed(from), sizeof(float));
    else
        move_elements(to, from, sizeof(float));
}

static void move_block(const struct isa *isa, struct block to, struct block from)
{
    size_t size_bytes = dtype_size(to.dtype);
    if (to.dtype == DT_F32)
        move_floats(isa, to, from);
    else if (size_bytes == 1)
        move_elements(to, from, 1);
    else if (size_bytes == 2)
        move_elements(to, from, 2);
    else if (size_bytes == 4)
        move_elements(to, from, 4);
    else if (size_bytes == 8)
        move_elements(to, from, 8);
    else
        move_elements(to, from, (int64_t)size_bytes);
}

/* Both have contiguous rows. */
static void convert_rows(const struct isa *isa, struct block to, struct block from)
{
    for (int64_t i = 0; i < to.rows; i++) {
        void *target = block_address(&to, i, 0);
        const void *source = block_address(&from, i, 0);
        if (to.dtype == DT_F32)
            isa->widen(target, source, from.dtype, to.columns);
        else
            isa->narrow(target, source, to.dtype, to.columns);
    }
}

/* A block of the other type that is a transpose is converted as it lies, since floats have a fast
 * transposition. Any other is first gathered, or last scattered. */
static void convert_tile(const struct isa *isa, struct block to, struct block from)
{
    uint64_t scratch[TILE_ELEMENTS];
    bool widens = to.dtype == DT_F32;
    struct block other = widens ? from : to;
    bool is_transpose = other.stride == 1 && other.rows > 1;
    struct block staged =
        is_transpose ? (struct block){scratch, DT_F32, to.rows, to.columns, 1, to.rows}
                     : (struct block){scratch, other.dtype, to.rows, to.columns, to.columns, 1};

    if (is_transpose && widens) {
        convert_rows(isa, block_transposed(staged), block_transposed(from));
        move_block(isa, to, staged);
    } else if (is_transpose) {
        move_block(isa, staged, from);
        convert_rows(isa, block_transposed(to), block_transposed(staged));
    } else if (widens) {
        move_block(isa, staged, from);
        convert_rows(isa, to, staged);
    } else {
        convert_rows(isa, staged, from);
        move_block(isa, to, staged);
    }
}

void block_copy(const struct isa *isa, struct block to, struct block from)
{
    if (to.data == from.data || to.columns == 0)
        return;
    if (block_is_dense(&to) && block_is_dense(&from)) {
        to = block_flattened(to);
        from = block_flattened(from);
    }
    if (to.dtype == from.dtype) {
        move_block(isa, to, from);
        return;
    }
    if (to.step == 1 && from.step == 1) {
        convert_rows(isa, to, from);
        return;
    }

    int64_t rows = MIN(to.rows, TILE_ROWS);
    for (int64_t i = 0; i < to.rows; i += rows)
        for (int64_t j = 0, columns = TILE_ELEMENTS / rows; j < to.columns; j += columns)
            convert_tile(isa, block_part(to, i, j, rows, columns),
                         block_part(from, i, j, rows, columns));
}

void block_map(const struct isa *isa, struct block block, enum function function, const float *b,
               float factor)
{
    if (!b && block_is_dense(&block))
        block = block_flattened(block);
    for (int64_t i = 0; i < block.rows; i++) {
        float *row = block_address(&block, i, 0);
        isa->map(&(struct row_map){function, row, row, b, factor}, block.columns);
    }
}

struct row row_widened(const struct isa *isa, const struct tensor *vector, float *floats)
{
    if (!tensor_is_present(vector))
        return (struct row){0};

    struct row from = row_at(vector, 0);
    struct row to = {floats, DT_F32, 0, 1};
    int64_t length = vector->shape.dims[0];
    block_copy(isa, block_of_row(&to, 0, length), block_of_row(&from, 0, length));
    return to;
}

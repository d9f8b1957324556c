/* block.h: between tensors of any type and strides, and the contiguous f32 rows that
 * micro-kernels take. Data that is already in that form is used where it lies. */
#pragma once

#include "base/macros.h"
#include "kernels/cpu/isa.h"
#include "kernels/reference/walk.h"

static inline bool is_narrow_float(enum dtype dtype)
{
    return dtype_is_float(dtype) && dtype != DT_F64;
}

/* A matrix: element (i, j) is at data[i * stride + j * step]. */
struct block {
    void *data;
    enum dtype dtype;
    int64_t rows, columns;
    int64_t stride, step;
};

static inline struct block block_of_floats(float *data, int64_t rows, int64_t columns,
                                           int64_t stride)
{
    return (struct block){data, DT_F32, rows, columns, stride, 1};
}

/* The view's last two axes, at a position in a row-major walk of the others. */
struct block block_of_tensor(const struct tensor *view, int64_t position);

/* `length` elements of a row from `first` on. */
static inline struct block block_of_row(const struct row *row, int64_t first, int64_t length)
{
    return (struct block){row_address(row, first), row->dtype, 1, length, 0, row->stride};
}

static inline void *block_address(const struct block *block, int64_t row, int64_t column)
{
    int64_t offset = row * block->stride + column * block->step;
    return (char *)block->data + offset * (int64_t)dtype_size(block->dtype);
}

/* At most `rows` by `columns`, from (row, column) on. */
static inline struct block block_part(struct block block, int64_t row, int64_t column, int64_t rows,
                                      int64_t columns)
{
    block.data = block_address(&block, row, column);
    block.rows = MIN(rows, block.rows - row);
    block.columns = MIN(columns, block.columns - column);
    return block;
}

static inline struct block block_transposed(struct block block)
{
    return (struct block){block.data, block.dtype, block.columns,
                          block.rows, block.step,  block.stride};
}

static inline bool block_has_float_rows(const struct block *block)
{
    return block->dtype == DT_F32 && (block->step == 1 || block->columns == 1);
}

static inline bool block_is_dense(const struct block *block)
{
    return block->step == 1 && (block->stride == block->columns || block->rows == 1);
}

/* A dense block as one row. */
static inline struct block block_flattened(struct block block)
{
    return (struct block){block.data, block.dtype, 1, block.rows * block.columns, 0, 1};
}

/* Copies between blocks of one size. Unless both have the same type, it is from any type to FP32
 * with contiguous rows, or from that to one that `narrow` has. Does nothing if they start at one
 * address. */
void block_copy(const struct isa *isa, struct block to, struct block from);

/* The block itself if it has contiguous f32 rows, and otherwise a dense block in `scratch`. */
static inline struct block block_stage(struct block block, float *scratch)
{
    return block_has_float_rows(&block)
               ? block
               : block_of_floats(scratch, block.rows, block.columns, block.columns);
}

/* The same, holding the block's elements. */
static inline struct block block_read(const struct isa *isa, struct block block, float *scratch)
{
    struct block staged = block_stage(block, scratch);
    if (staged.data != block.data)
        block_copy(isa, staged, block);
    return staged;
}

/* Part of a row as floats, or NULL if the row is of an absent tensor. */
static inline const float *row_read(const struct isa *isa, const struct row *row, int64_t first,
                                    int64_t length, float *scratch)
{
    if (row->dtype == DT_NONE)
        return NULL;
    return block_read(isa, block_of_row(row, first, length), scratch).data;
}

/* Each of the block's contiguous f32 rows becomes function(factor * row, b), as in `row_map`. */
void block_map(const struct isa *isa, struct block block, enum function function, const float *b,
               float factor);

/* A copy in `floats` of a tensor of rank 1, or an absent row if the tensor is absent. */
struct row row_widened(const struct isa *isa, const struct tensor *vector, float *floats);

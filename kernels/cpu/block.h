/* block.h: between tensors of any narrow float type and strides, and the contiguous f32 rows that
 * micro-kernels take. Data that is already in that form is used where it lies. */
#pragma once

#include "kernels/cpu/isa.h"
#include "kernels/reference/walk.h"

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

/* At most `rows` by `columns`, from (row, column) on. */
struct block block_part(struct block block, int64_t row, int64_t column, int64_t rows,
                        int64_t columns);

static inline struct block block_transposed(struct block block)
{
    return (struct block){block.data, block.dtype, block.columns,
                          block.rows, block.step,  block.stride};
}

static inline bool block_has_float_rows(const struct block *block)
{
    return block->dtype == DT_F32 && (block->step == 1 || block->columns == 1);
}

/* Copies between blocks of one size, of which one is FP32 with contiguous rows unless both have the
 * same type. Does nothing if they start at the same address. */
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

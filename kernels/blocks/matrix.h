/* matrix.h: the layout of a block matrix, in which a language model's weights stay resident.
 *
 * The layout is the same for every instruction set, so a loader packs rows as it reads them, and no
 * kernel needs a copy of its own. One matrix can then serve as both the embedding and the head, and
 * can be in several graphs. Packing loses nothing, and takes about the room that the file does.
 *
 * A matrix is a run of panels, each of PANEL_ROWS rows, and the last is padded with zeros. A panel
 * holds its rows' first blocks, then their second, and so on. Those blocks keep GGUF's format, but
 * are interleaved in pieces: the piece of `size` bytes at `offset` in the block of row r lies at
 *
 *     PANEL_ROWS * offset + r * size
 *
 * A piece is a float, a block's scale, or else a word of 4 bytes. So one load gives a vector with
 * the same piece of a different row in each lane, and a product needs no sum across lanes.
 *
 * One thing differs from the file. Q5_0 and Q5_1 keep the fifth bit of weight 4g + b in bit 8b + g
 * of their word, so that one shift brings four weights' bits to their bytes. */
#pragma once

#include "kernels/ops.h"

#define PANEL_ROWS 16

static inline size_t block_panel_bytes(const struct block_matrix *matrix)
{
    return PANEL_ROWS * block_type_bytes(matrix->type, matrix->columns);
}

/* Of one of the `count` matrices. */
static inline int64_t block_panel_count(const struct block_matrix *matrix)
{
    return (matrix->rows + PANEL_ROWS - 1) / PANEL_ROWS;
}

/* Of all `count` matrices. */
size_t block_matrix_bytes(const struct block_matrix *matrix);

/* Packs `row_count` rows, given end to end as a GGUF file has them, from row `first` on. The rows
 * of several matrices are numbered through. `packed` is aligned to a cache line, and starts zeroed.
 */
void block_matrix_store(const struct block_matrix *matrix, void *packed, int64_t first,
                        int64_t row_count, const void *rows);

/* Dequantizes one row, or `count` of its weights from `first` on, which make whole blocks. */
void block_matrix_load(const struct block_matrix *matrix, const void *packed, int64_t row,
                       float *out);
void block_matrix_load_part(const struct block_matrix *matrix, const void *packed, int64_t row,
                            int64_t first, int64_t count, float *out);

/* From blocks as a GGUF file has them, at any alignment, and to them. `count` makes whole blocks.
 */
void blocks_dequantize(enum block_type type, const void *blocks, int64_t count, float *out);
void blocks_quantize_q8_0(const float *weights, int64_t count, void *out);

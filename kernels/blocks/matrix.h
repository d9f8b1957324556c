/* matrix.h: the layout of a block matrix, in which a language model's weights stay resident.
 *
 * The layout is the same for every instruction set, so a loader packs rows as it reads them, and no
 * kernel needs a copy of its own. One matrix can then serve as both the embedding and the head, and
 * can be in several graphs. Packing loses nothing, and takes about the room that the file does. */
#pragma once

#include "kernels/ops.h"

/* Of all `count` matrices. */
size_t block_matrix_bytes(const struct block_matrix *matrix);

/* Packs `row_count` rows, given end to end as a GGUF file has them, from row `first` on. The rows
 * of several matrices are numbered through. `packed` is aligned to a cache line, and starts zeroed.
 */
void block_matrix_store(const struct block_matrix *matrix, void *packed, int64_t first,
                        int64_t row_count, const void *rows);

/* Dequantizes one row. */
void block_matrix_load(const struct block_matrix *matrix, const void *packed, int64_t row,
                       float *out);

/* From blocks as a GGUF file has them, at any alignment, and to them. `count` makes whole blocks.
 */
void blocks_dequantize(enum block_type type, const void *blocks, int64_t count, float *out);
void blocks_quantize_q8_0(const float *weights, int64_t count, void *out);

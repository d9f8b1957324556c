/* gemm_pack.c: turns a weight into the panels that gemm.c reads. */
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/gemm.h"

_Static_assert(MAX_LANES * sizeof(float) <= PACKING_SLACK_BYTES,
               "the last row of a narrow panel is read on to the end of a vector");

size_t gemm_packed_bytes(const struct block *b)
{
    return (size_t)(b->rows * b->columns) * dtype_size(b->dtype) + PACKING_SLACK_BYTES;
}

static void clear_slack(const struct block *b)
{
    memset((char *)b->data + gemm_packed_bytes(b) - PACKING_SLACK_BYTES, 0, PACKING_SLACK_BYTES);
}

void gemm_pack(const struct isa *isa, const struct block *b, int64_t first, struct block rows)
{
    /* Few rows at a time, so that a row-major b is read nearly in order. */
    const int64_t height = rows.step == 1 ? 16 : 384;

    for (int64_t k = 0; k < rows.rows; k += height) {
        for (int64_t column = 0; column < b->columns; column += isa->panel_columns) {
            struct block part = block_part(rows, k, column, height, isa->panel_columns);
            struct block panel = gemm_packed_panel(isa, b, column);
            block_copy(isa, block_part(panel, first + k, 0, part.rows, part.columns), part);
        }
    }
    clear_slack(b);
}

static bool is_stored_by_columns(const struct block *b)
{
    struct block transposed = block_transposed(*b);
    return block_is_dense(&transposed);
}

bool gemm_can_pack_in_place(const struct block *b)
{
    return block_is_dense(b) || is_stored_by_columns(b);
}

/* Each panel lies where it belongs already, and is only transposed. */
static void pack_columns(const struct isa *isa, const struct block *b, void *spare)
{
    for (int64_t column = 0; column < b->columns; column += isa->panel_columns) {
        struct block panel = gemm_packed_panel(isa, b, column);
        memcpy(spare, panel.data, (size_t)(panel.rows * panel.columns) * dtype_size(b->dtype));
        block_copy(isa, panel,
                   (struct block){spare, b->dtype, panel.rows, panel.columns, 1, panel.rows});
    }
}

/* Transposes a matrix whose elements are `cell_bytes` long, along the cycles of that permutation.
 * `is_placed` has a zeroed bit for each cell. */
static void transpose_cells(char *cells, size_t rows, size_t columns, size_t cell_bytes,
                            uint8_t *is_placed)
{
    for (size_t start = 0; start < rows * columns; start++) {
        if (is_placed[start / 8] >> start % 8 & 1)
            continue;

        char first[MAX_PANEL_COLUMNS * sizeof(float)];
        memcpy(first, cells + start * cell_bytes, cell_bytes);

        size_t to = start;
        do {
            size_t from = to % rows * columns + to / rows;
            memcpy(cells + to * cell_bytes, from == start ? first : cells + from * cell_bytes,
                   cell_bytes);
            is_placed[to / 8] |= (uint8_t)(1 << to % 8);
            to = from;
        } while (to != start);
    }
}

/* The columns of a narrow last panel move to the end. What is left is a matrix of panels' rows. */
static void pack_rows(const struct isa *isa, const struct block *b, char *spare, uint8_t *is_placed)
{
    char *data = b->data;
    size_t rows = (size_t)b->rows;
    size_t row_bytes = (size_t)b->columns * dtype_size(b->dtype);
    size_t cell_bytes = (size_t)isa->panel_columns * dtype_size(b->dtype);
    size_t narrow_bytes = row_bytes % cell_bytes;
    size_t whole_bytes = row_bytes - narrow_bytes;

    for (size_t k = 0; k < rows && narrow_bytes > 0; k++) {
        memcpy(spare + k * narrow_bytes, data + k * row_bytes + whole_bytes, narrow_bytes);
        memmove(data + k * whole_bytes, data + k * row_bytes, whole_bytes);
    }
    memcpy(data + rows * whole_bytes, spare, rows * narrow_bytes);
    transpose_cells(data, rows, whole_bytes / cell_bytes, cell_bytes, is_placed);
}

bool gemm_pack_in_place(const struct isa *isa, const struct block *b)
{
    size_t panel_bytes =
        (size_t)(b->rows * MIN(b->columns, isa->panel_columns)) * dtype_size(b->dtype);
    size_t cells = (size_t)(b->rows * (b->columns / isa->panel_columns));
    char *spare = calloc(panel_bytes + cells / 8 + 1, 1);
    if (!spare)
        return false;

    if (block_is_dense(b))
        pack_rows(isa, b, spare, (uint8_t *)spare + panel_bytes);
    else
        pack_columns(isa, b, spare);
    clear_slack(b);
    free(spare);
    return true;
}

/* convert_blocks.c: converts weights from its standard input to its standard output.
 *
 *     convert-blocks TYPE ROWS COLUMNS COUNT   packs GGUF's rows, and loads each as FP32
 *     convert-blocks quantize                  FP32 to Q8_0 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "kernels/blocks/formats.h"
#include "kernels/blocks/matrix.h"

static int quantize(void)
{
    float weights[32];
    while (fread(weights, sizeof weights, 1, stdin) == 1) {
        struct q8_0 block;
        blocks_quantize_q8_0(weights, 32, &block);
        fwrite(&block, sizeof block, 1, stdout);
    }
    return 0;
}

static int pack_and_load(const struct block_matrix *matrix)
{
    int64_t rows = matrix->rows * matrix->count;
    size_t row_bytes = block_type_bytes(matrix->type, matrix->columns);
    char *stored = malloc((size_t)rows * row_bytes);
    char *packed = calloc(1, block_matrix_bytes(matrix));
    float *row = calloc((size_t)matrix->columns, sizeof *row);
    bool is_ok =
        stored && packed && row && fread(stored, row_bytes, (size_t)rows, stdin) == (size_t)rows;

    /* A few rows at a time, as a loader does. */
    for (int64_t first = 0; is_ok && first < rows; first += 7)
        block_matrix_store(matrix, packed, first, MIN(rows - first, 7),
                           stored + (size_t)first * row_bytes);
    for (int64_t i = 0; is_ok && i < rows; i++) {
        block_matrix_load(matrix, packed, i, row);
        fwrite(row, sizeof *row, (size_t)matrix->columns, stdout);
    }

    free(row);
    free(packed);
    free(stored);
    return !is_ok;
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "quantize") == 0)
        return quantize();

    for (enum block_type type = 0; argc == 5 && type < BLOCK_TYPE_COUNT; type++)
        if (strcmp(argv[1], block_type_table[type].name) == 0)
            return pack_and_load(&(struct block_matrix){strtol(argv[2], NULL, 10),
                                                        strtol(argv[3], NULL, 10), type,
                                                        (int32_t)strtol(argv[4], NULL, 10)});
    return 2;
}

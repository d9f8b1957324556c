#include "kernels/blocks/matrix.h"

#include <string.h>

#include "kernels/blocks/formats.h"

/* How a block is cut into pieces: words from `begin` to `end`, and smaller pieces around them. */
static const struct pieces {
    size_t small_bytes, begin, end;
    bool has_fifth_bits; /* in its first word */
} pieces_of[BLOCK_TYPE_COUNT] = {
#define WORDS_FROM(format, field) offsetof(struct format, field), sizeof(struct format)
#define WORDS_UP_TO(format, field) 0, offsetof(struct format, field)
    [BLOCK_F32] = {2, 0, 4},
    [BLOCK_F16] = {2},
    [BLOCK_BF16] = {2},
    [BLOCK_Q4_0] = {2, WORDS_FROM(q4_0, nibbles)},
    [BLOCK_Q4_1] = {2, WORDS_FROM(q4_1, nibbles)},
    [BLOCK_Q5_0] = {2, WORDS_FROM(q5_0, fifth_bits), true},
    [BLOCK_Q5_1] = {2, WORDS_FROM(q5_1, fifth_bits), true},
    [BLOCK_Q8_0] = {2, WORDS_FROM(q8_0, codes)},
    [BLOCK_IQ4_NL] = {2, WORDS_FROM(iq4_nl, nibbles)},
    [BLOCK_MXFP4] = {1, WORDS_FROM(mxfp4, nibbles)},
    [BLOCK_Q2_K] = {2, WORDS_UP_TO(q2_k, scale)},
    [BLOCK_Q3_K] = {2, WORDS_UP_TO(q3_k, scale)},
    [BLOCK_Q4_K] = {2, WORDS_FROM(q4_k, factors)},
    [BLOCK_Q5_K] = {2, WORDS_FROM(q5_k, factors)},
    [BLOCK_Q6_K] = {2, WORDS_UP_TO(q6_k, scale)},
    [BLOCK_IQ4_XS] = {2, WORDS_FROM(iq4_xs, low_factors)},
};

size_t block_matrix_bytes(const struct block_matrix *matrix)
{
    return (size_t)(matrix->count * block_panel_count(matrix)) * block_panel_bytes(matrix);
}

/* Where a row is: its panel's first byte, and its place in that panel. */
struct panel_row {
    size_t panel_offset, lane;
};

static struct panel_row find_row(const struct block_matrix *matrix, int64_t row)
{
    int64_t within = row % matrix->rows;
    int64_t panel = row / matrix->rows * block_panel_count(matrix) + within / PANEL_ROWS;
    return (struct panel_row){(size_t)panel * block_panel_bytes(matrix),
                              (size_t)(within % PANEL_ROWS)};
}

/* Copies the pieces of `size` bytes in [begin, end) of a row's bytes, to its panel or back. */
static inline void move_pieces(uint8_t *to, const uint8_t *from, bool is_packing, size_t lane,
                               size_t begin, size_t end, size_t size)
{
    for (size_t offset = begin; offset < end; offset += size) {
        size_t in_panel = PANEL_ROWS * offset + lane * size;
        memcpy(to + (is_packing ? in_panel : offset), from + (is_packing ? offset : in_panel),
               size);
    }
}

/* The same for whole blocks. Each size is a constant, so that no piece costs a call. */
static inline __attribute__((always_inline)) void move_blocks(enum block_type type, uint8_t *to,
                                                              const uint8_t *from, bool is_packing,
                                                              size_t lane, size_t size_bytes)
{
    const struct pieces pieces = pieces_of[type];
    size_t block_bytes = block_type_table[type].size_bytes;
    if (pieces.end == 0) {
        move_pieces(to, from, is_packing, lane, 0, size_bytes, 2);
        return;
    }

    for (size_t at = 0; at < size_bytes; at += block_bytes) {
        if (pieces.small_bytes == 1)
            move_pieces(to, from, is_packing, lane, at, at + pieces.begin, 1);
        else
            move_pieces(to, from, is_packing, lane, at, at + pieces.begin, 2);
        move_pieces(to, from, is_packing, lane, at + pieces.begin, at + pieces.end, 4);
        move_pieces(to, from, is_packing, lane, at + pieces.end, at + block_bytes, 2);
    }
}

/* Each bit of the mask trades places with the one `distance` above it. */
static uint32_t swap_bits(uint32_t word, uint32_t mask, int distance)
{
    uint32_t differences = (word ^ word >> distance) & mask;
    return word ^ differences ^ differences << distance;
}

/* Moves bit 4g + b to 8b + g, or back, in `count` words that are `stride` bytes apart. That rotates
 * the five digits of a bit's position, and each swap here exchanges two of them. */
static void transpose_bits(uint8_t *words, size_t count, size_t stride, bool is_packing)
{
    static const struct {
        uint32_t mask;
        int distance;
    } swaps[] = {{0x22222222, 1}, {0x0a0a0a0a, 3}, {0x00cc00cc, 6}, {0x0000f0f0, 12}};

    for (; count > 0; count--, words += stride) {
        uint32_t word;
        memcpy(&word, words, sizeof word);
        for (int i = 0; i < 4; i++) {
            int step = is_packing ? i : 3 - i;
            word = swap_bits(word, swaps[step].mask, swaps[step].distance);
        }
        memcpy(words, &word, sizeof word);
    }
}

void block_matrix_store(const struct block_matrix *matrix, void *packed, int64_t first,
                        int64_t row_count, const void *rows)
{
    const struct pieces *pieces = &pieces_of[matrix->type];
    size_t block_bytes = block_type_table[matrix->type].size_bytes;
    size_t row_bytes = block_type_bytes(matrix->type, matrix->columns);

    const uint8_t *from = rows;
    for (int64_t i = 0; i < row_count; i++, from += row_bytes) {
        struct panel_row row = find_row(matrix, first + i);
        uint8_t *panel = (uint8_t *)packed + row.panel_offset;
        move_blocks(matrix->type, panel, from, true, row.lane, row_bytes);
        if (pieces->has_fifth_bits)
            transpose_bits(panel + PANEL_ROWS * pieces->begin + 4 * row.lane,
                           row_bytes / block_bytes, PANEL_ROWS * block_bytes, true);
    }
}

void block_matrix_load_part(const struct block_matrix *matrix, const void *packed, int64_t row,
                            int64_t first, int64_t count, float *out)
{
    enum block_type type = matrix->type;
    const struct pieces *pieces = &pieces_of[type];
    size_t block_bytes = block_type_table[type].size_bytes;
    struct panel_row place = find_row(matrix, row);
    const uint8_t *panel = (const uint8_t *)packed + place.panel_offset;

    uint8_t blocks[BLOCK_MAX_WEIGHTS * sizeof(float)];
    for (int64_t done = 0; done < count; done += BLOCK_MAX_WEIGHTS) {
        int64_t weights = count - done < BLOCK_MAX_WEIGHTS ? count - done : BLOCK_MAX_WEIGHTS;
        size_t size_bytes = block_type_bytes(type, weights);
        const uint8_t *from = panel + PANEL_ROWS * block_type_bytes(type, first + done);

        move_blocks(type, blocks, from, false, place.lane, size_bytes);
        if (pieces->has_fifth_bits)
            transpose_bits(blocks + pieces->begin, size_bytes / block_bytes, block_bytes, false);
        blocks_dequantize(type, blocks, weights, out + done);
    }
}

void block_matrix_load(const struct block_matrix *matrix, const void *packed, int64_t row,
                       float *out)
{
    block_matrix_load_part(matrix, packed, row, 0, matrix->columns, out);
}

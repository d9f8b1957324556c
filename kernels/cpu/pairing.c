#include "kernels/cpu/pairing.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/table.h"
#include "kernels/cpu/gemm.h"

/* Staging a row costs as much as 8 columns, and a tile's start and end as much as 8 steps. */
#define LEAST_COLUMNS 128
#define LEAST_DEPTH 128

/* A weight is dense if in no column more than this share of the terms is negligible. */
#define NEGLIGIBLE_TERM 0x1p-10F
#define MOST_NEGLIGIBLE_SHARE 0.25

/* A panel with more zeros was pruned or quantized, and an output may owe nothing to a huge feature.
 * Training leaves next to none. */
#define MOST_ZERO_SHARE 0x1p-10

/* How much the factors may add to a column's error. In MiniLM's weights it is below 2. */
#define MOST_ERROR_GROWTH 4

/* Rows that are smaller are not scaled all the way up, so that each factor has an inverse. */
#define LEAST_EXPONENT (-120)

/* The floats in a vector that every processor has. */
#define SUMMING_LANES 4

/* How many rows of a 16-bit panel are widened at a time, to be measured. */
#define MEASURED_ROWS 32

bool pairing_suits(const struct block *b)
{
    return b->columns >= LEAST_COLUMNS && b->rows >= LEAST_DEPTH && b->rows % PAIRED_STEP == 0;
}

static size_t factor_bytes(const struct block *b)
{
    return ROUND_UP((size_t)b->rows * sizeof(float), CACHE_LINE_BYTES);
}

static size_t digest_bytes(const struct block *b)
{
    return ROUND_UP((size_t)b->columns * sizeof(uint64_t), CACHE_LINE_BYTES);
}

size_t pairing_bytes(const struct isa *isa, const struct block *b)
{
    int64_t panels = DIV_CEIL(b->rows, MAX_PAIRED_DEPTH) * DIV_CEIL(b->columns, isa->panel_columns);
    return 2 * factor_bytes(b) + digest_bytes(b) + (size_t)panels * sizeof(struct paired_panel);
}

/* Each row's mean size. */
static void measure_rows(const struct isa *isa, const struct block *b, float *sizes)
{
    float widened[MEASURED_ROWS * MAX_PANEL_COLUMNS];
    memset(sizes, 0, (size_t)b->rows * sizeof *sizes);
    for (int64_t column = 0; column < b->columns; column += isa->panel_columns) {
        struct block panel = gemm_packed_panel(isa, b, column);
        for (int64_t first = 0; first < panel.rows; first += MEASURED_ROWS) {
            struct block rows =
                block_read(isa, block_part(panel, first, 0, MEASURED_ROWS, panel.columns), widened);
            const float *term = rows.data;
            for (int64_t k = first; k < first + rows.rows; k++) {
                float sum = 0;
                for (int64_t j = 0; j < rows.columns; j++)
                    sum += fabsf(*term++);
                sizes[k] += sum / (float)b->columns;
            }
        }
    }
}

/* Turns the sizes into powers of two, with signs that follow no pattern of the data. */
static bool choose_factors(float *factors, int64_t count)
{
    uint32_t noise = 1;
    for (int64_t k = 0; k < count; k++) {
        if (!isfinite(factors[k]))
            return false;

        noise = noise * 1664525 + 1013904223;
        if (factors[k] > 0)
            factors[k] = power_of_two(MAX(exponent_of(factors[k]), LEAST_EXPONENT));
        if (noise >> 31)
            factors[k] = -factors[k];
    }
    return true;
}

/* What all the columns share, in one part of the sums. */
struct part {
    const float *inverses;           /* of the factors */
    float squares[MAX_PAIRED_DEPTH]; /* of the factors, as shares of their sum */
    int dead_features;
};

static void part_init(struct part *part, const float *factors, const float *inverses, int64_t count)
{
    double total = DBL_MIN;
    for (int64_t k = 0; k < count; k++)
        total += (double)factors[k] * factors[k];

    part->inverses = inverses;
    part->dead_features = 0;
    for (int64_t k = 0; k < count; k++) {
        part->squares[k] = (float)((double)factors[k] * factors[k] / total);
        part->dead_features += factors[k] == 0;
    }
}

/* Of a staged column. */
struct column_survey {
    int zeros, negligible;
    float squares, weighted_squares;
};

/* Each lane keeps its own sums, which lets the compiler use vectors. */
static struct column_survey survey_column(const float *terms, const struct part *part,
                                          int64_t count)
{
    int zeros[SUMMING_LANES] = {0}, negligible[SUMMING_LANES] = {0};
    float squares[SUMMING_LANES] = {0}, weighted_squares[SUMMING_LANES] = {0};
    for (int64_t k = 0; k < count; k += SUMMING_LANES) {
        for (int lane = 0; lane < SUMMING_LANES; lane++) {
            float term = terms[k + lane];
            zeros[lane] += term == 0;
            negligible[lane] += fabsf(term) < NEGLIGIBLE_TERM;
            squares[lane] += term * term;
            weighted_squares[lane] += term * term * part->squares[k + lane];
        }
    }

    /* Dead features do not count, since a's terms for them are staged as 0. */
    struct column_survey survey = {.zeros = -part->dead_features};
    for (int lane = 0; lane < SUMMING_LANES; lane++) {
        survey.zeros += zeros[lane];
        survey.negligible += negligible[lane];
        survey.squares += squares[lane];
        survey.weighted_squares += weighted_squares[lane];
    }
    return survey;
}

/* The factors follow the largest columns, and another may have its size where they are small. For
 * features of one size, its error follows |factors| |terms|, and its result |factors * terms|. */
static bool may_pair_column(struct column_survey survey, int64_t count)
{
    return survey.negligible <= MOST_NEGLIGIBLE_SHARE * (double)count &&
           survey.squares / (float)count <=
               MOST_ERROR_GROWTH * MOST_ERROR_GROWTH * survey.weighted_squares;
}

/* A column is staged as a row of a is, a vector's worth of them at a time. Its starts go
 * into its digest, which it then shares with any column that is equal but for sign and scale. */
static bool stage_panel(const struct isa *isa, struct block panel, const struct part *part,
                        struct paired_panel *out, uint64_t *digests)
{
    float terms[MAX_LANES][MAX_PAIRED_DEPTH], widened[MAX_PAIRED_DEPTH * MAX_LANES];
    int64_t zeros = 0;
    *out = (struct paired_panel){0};

    for (int64_t first = 0; first < panel.columns; first += isa->lanes) {
        struct block columns = block_transposed(
            block_read(isa, block_part(panel, 0, first, panel.rows, isa->lanes), widened));
        struct block staged = block_of_floats(terms[0], columns.rows, panel.rows, MAX_PAIRED_DEPTH);
        block_copy(isa, staged, columns);

        for (int64_t j = 0; j < columns.rows; j++) {
            struct paired_row column;
            isa->stage_pairs(&(struct pair_staging){1, panel.rows, terms[j], part->inverses, 0,
                                                    terms[j], &column});
            if (column.scale == 0)
                continue;

            struct column_survey survey = survey_column(terms[j], part, panel.rows);
            if (!may_pair_column(survey, panel.rows))
                return false;

            zeros += survey.zeros;
            digests[first + j] = hash_bytes(digests[first + j], column.start, sizeof column.start);
            out->scale[first + j] = column.scale;
            out->start[first + j] = column.start[first / isa->lanes % 2];
        }
    }
    return (double)zeros <= MOST_ZERO_SHARE * (double)(panel.rows * isa->panel_columns);
}

static bool stage_part(const struct pairing *pairing, const struct isa *isa, const struct block *b,
                       int64_t k, uint64_t *digests)
{
    struct part part;
    part_init(&part, pairing->factors + k, pairing->inverses + k, MIN(pairing->depth, b->rows - k));

    for (int64_t column = 0; column < b->columns; column += isa->panel_columns) {
        struct block panel = gemm_packed_panel(isa, b, column);
        if (!stage_panel(isa, block_part(panel, k, 0, pairing->depth, panel.columns), &part,
                         pairing_panel(pairing, isa, b, k, column), digests + column))
            return false;
    }
    return true;
}

static int compare_digests(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

/* A column of zeros has the digest 0, and gives the same result in any place. */
static bool has_equal_columns(uint64_t *digests, int64_t count)
{
    qsort(digests, (size_t)count, sizeof *digests, compare_digests);
    for (int64_t j = 1; j < count; j++)
        if (digests[j] != 0 && digests[j] == digests[j - 1])
            return true;
    return false;
}

static void scale_weight(const struct pairing *pairing, const struct isa *isa,
                         const struct block *b)
{
    for (int64_t column = 0; column < b->columns; column += isa->panel_columns) {
        struct block panel = gemm_packed_panel(isa, b, column);
        for (int64_t k = 0; k < b->rows; k += pairing->depth) {
            struct block part = block_part(panel, k, 0, pairing->depth, panel.columns);
            isa->scale_panel(part.data, part.data, DT_F32, part.rows, part.columns,
                             pairing->inverses + k, pairing_panel(pairing, isa, b, k, column));
        }
    }
}

bool pairing_init(struct pairing *pairing, const struct isa *isa, const struct block *b,
                  void *memory)
{
    float *factors = memory;
    float *inverses = (float *)((char *)factors + factor_bytes(b));
    uint64_t *digests = memset((char *)inverses + factor_bytes(b), 0, digest_bytes(b));
    *pairing =
        (struct pairing){gemm_part_depth(b->rows, MAX_PAIRED_DEPTH, PAIRED_STEP), factors, inverses,
                         (struct paired_panel *)((char *)digests + digest_bytes(b))};
    measure_rows(isa, b, factors);
    if (!choose_factors(factors, b->rows))
        return false;
    for (int64_t k = 0; k < b->rows; k++)
        inverses[k] = factors[k] != 0 ? 1 / factors[k] : 0;

    for (int64_t k = 0; k < b->rows; k += pairing->depth)
        if (!stage_part(pairing, isa, b, k, digests))
            return false;
    if (has_equal_columns(digests, b->columns))
        return false;

    if (b->dtype == DT_F32)
        scale_weight(pairing, isa, b);
    return true;
}

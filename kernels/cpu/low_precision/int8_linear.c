/* int8_linear.c: linear in bytes, with no calibration. Each column of the weight gets a scale at
 * load, and each row of the input when it is read.
 *
 * A few channels of a trained model are many times larger than the rest, and would take up the
 * whole range. Two things keep them from that:
 *   - Such a channel tends to have small weights. So each channel of x is multiplied by the root
 *     of its weights' size, and those weights are divided by it.
 *   - What still stands out of a row is set aside, and multiplied as a float.
 *
 * The scales also bound the length of each group of terms, as a vector. By Cauchy and Schwarz, a
 * group's sum of products then fits 16 bits, which makes AVX2 almost twice as fast. Every
 * instruction set uses the same scales, so a model's accuracy on one holds for all. */
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/low_precision/int8_isa.h"
#include "kernels/cpu/low_precision/panels.h"

/* A group of normal weights comes to about this length once its pairs are bounded. */
#define WEIGHT_LENGTH 200
#define INPUT_LENGTH (INT16_MAX / WEIGHT_LENGTH)

/* Rounding lengthens a group by up to sqrt(GROUP_TERMS) / 2. */
#define ROUNDING_LENGTH 3

/* An outlier's square is over this many times the mean, so a row has fewer than one in so many. */
#define OUTLIER_RATIO 64

/* A channel's weights count as at least this part of the mean size. */
#define LEAST_CHANNEL_SIZE (1.0F / 16)

/* How many columns of the weight are read at a time: a cache line of a row-major one. */
#define COLUMNS_PER_READ 16

struct int8_weight {
    struct panels panels;
    const struct int8_isa *int8;
    int64_t depth;   /* in whole spans */
    float factors[]; /* for each channel of x */
};

struct int8_staging {
    uint32_t words[STAGED_BYTES / sizeof(uint32_t)];
    float row[MOST_STAGED_DEPTH];
    int32_t places[MOST_STAGED_DEPTH / OUTLIER_RATIO];

    float scales[MOST_STAGED_ROWS];
    struct outlier outliers[STAGED_BYTES / OUTLIER_RATIO];
    int64_t outlier_count;
};
_Static_assert(sizeof(struct int8_staging) <= STAGING_BYTES, "it must fit");

bool int8_linear_accepts(const struct call *signature)
{
    int64_t depth = signature->in[1].shape.dims[0];
    return signature->attrs->product.precision == PRECISION_INT8 &&
           is_narrow_float(signature->out[0].dtype) && depth > 0 && depth <= MOST_STAGED_DEPTH;
}

/* Scales */

/* What 1 stands for. It is NaN unless the row is finite, and then so is all that it reaches. */
static float scale_of(struct extent extent, int group_length)
{
    float for_groups = sqrtf(extent.most_squares) / (float)(group_length - ROUNDING_LENGTH);
    return isnan(extent.all_squares) ? NAN : extent.largest * MAX(for_groups, 1.0F / INT8_MAX);
}

static float inverse_of(float scale)
{
    return scale > 0 ? 1 / scale : 0;
}

/* The weight */

/* Columns of the weight, each as a row of floats that zeros fill up to the depth. */
struct column_reader {
    const struct isa *isa;
    struct block columns;
    int64_t depth;
    float *rows;
};

/* `j` counts up from 0. */
static float *read_column(const struct column_reader *reader, int64_t j)
{
    if (j % COLUMNS_PER_READ == 0) {
        struct block part = block_part(reader->columns, j, 0, COLUMNS_PER_READ, reader->depth);
        block_copy(reader->isa,
                   block_of_floats(reader->rows, part.rows, part.columns, reader->depth), part);
    }
    return reader->rows + j % COLUMNS_PER_READ * reader->depth;
}

static void balance_channels(struct int8_weight *weight, const struct column_reader *reader)
{
    float *restrict sizes = weight->factors;
    for (int64_t j = 0; j < reader->columns.rows; j++) {
        const float *column = read_column(reader, j);
        for (int64_t k = 0; k < weight->depth; k++)
            sizes[k] += column[k] * column[k];
    }

    float mean = 0;
    for (int64_t k = 0; k < weight->depth; k++)
        mean += (sizes[k] = sqrtf(sizes[k])) / (float)reader->columns.columns;
    for (int64_t k = 0; k < weight->depth; k++)
        sizes[k] = isnormal(mean) ? sqrtf(MAX(sizes[k] / mean, LEAST_CHANNEL_SIZE)) : 1;
}

/* One instruction adds two products, and saturates. With inputs of up to 255 it cannot if the two
 * weights come to at most 128, to which rounding adds up to 1. */
static float scale_for_pairs(const float *column, int64_t depth)
{
    float largest = 0;
    for (const float *group = column; group < column + depth; group += GROUP_TERMS)
        for (int i = 0; i < LINE_WORDS; i++)
            largest = MAX(fabsf(group[i] + group[i + LINE_WORDS]), largest);
    return largest / INT8_MAX;
}

/* Stores a column's words in its panel, with the starts that cancel the offset of the inputs. */
static void store_column(const struct int8_weight *weight, struct scaled_panel panel,
                         int64_t within, const uint32_t *words)
{
    const struct int8_isa *int8 = weight->int8;
    int64_t terms = int8->scaled_terms;
    int8_t *to = panel.bytes + within * terms;

    for (int64_t span = 0; span < weight->depth / SPAN_TERMS; span++) {
        int32_t sums[4] = {0};
        for (int64_t i = 0; i < SPAN_TERMS / terms; i++, words++, to += int8->panel_columns * terms)
            for (int64_t t = 0; t < terms; t++)
                sums[t] += to[t] = (int8_t)(*words >> t * (terms == 4 ? 8 : 16));

        uint32_t first = (uint32_t)(-int8->input_offset * (sums[0] + sums[1]));
        uint32_t second = (uint32_t)(-int8->input_offset * (sums[2] + sums[3]));
        if (int8->has_short_sums)
            panel.starts[span * int8->panel_columns + within] = (first & UINT16_MAX) | second << 16;
        else
            panel.starts[within] += first + second;
    }
}

static void pack_columns(const struct int8_weight *weight, const struct column_reader *reader,
                         struct row bias, struct int8_staging *staging)
{
    const struct int8_isa *int8 = weight->int8;
    for (int64_t j = 0; j < reader->columns.rows; j++) {
        float *column = read_column(reader, j);
        reader->isa->map(&(struct row_map){FN_DIV, column, column, weight->factors, 1},
                         weight->depth);

        float scale =
            scale_of(int8->measure_row(column, column, NULL, weight->depth), WEIGHT_LENGTH);
        if (scale > 0)
            scale = fmaxf(scale, scale_for_pairs(column, weight->depth));
        int8->round_terms((struct staged_row){staging->words, 0, 1}, column, inverse_of(scale), 0,
                          weight->depth);

        int64_t within = j % int8->panel_columns;
        struct scaled_panel panel = scaled_panel_at(panel_of_column(&weight->panels, j),
                                                    int8->panel_columns, weight->depth);
        panel.scales[within] = scale;
        panel.bias[within] = bias.dtype == DT_NONE ? 0 : (float)row_load(&bias, j);
        store_column(weight, panel, within, staging->words);
    }
}

/* The input */

/* Moves the outliers of the row that is being staged to the list, and measures what is left. */
static struct extent set_aside(const struct int8_weight *weight, struct int8_staging *staging,
                               int32_t row, struct extent extent)
{
    float least_square = OUTLIER_RATIO * extent.all_squares / (float)weight->depth;
    if (!(least_square < 1 && extent.largest > 0))
        return extent;

    int64_t count =
        weight->int8->find_outliers(staging->places, weight->depth / OUTLIER_RATIO, staging->row,
                                    sqrtf(least_square) * extent.largest, weight->depth);
    for (const int32_t *k = staging->places; k < staging->places + count; k++) {
        staging->outliers[staging->outlier_count++] = (struct outlier){row, *k, staging->row[*k]};
        staging->row[*k] = 0;
    }
    return weight->int8->measure_row(staging->row, staging->row, NULL, weight->depth);
}

/* Row i of x as floats, in whole spans. */
static const float *read_row(const struct share *share, struct block x, int64_t i, float *scratch)
{
    const struct int8_weight *weight = share->state;
    struct block row = block_part(x, i, 0, 1, x.columns);
    if (x.columns == weight->depth)
        return block_read(share->isa, row, scratch).data;

    block_copy(share->isa, block_of_floats(scratch, 1, x.columns, x.columns), row);
    memset(scratch + x.columns, 0, (size_t)(weight->depth - x.columns) * sizeof *scratch);
    return scratch;
}

static void stage(const struct share *share, struct block x)
{
    const struct int8_weight *weight = share->state;
    const struct int8_isa *int8 = weight->int8;
    struct int8_staging *staging = share->scratch;
    float *row = staging->row;

    staging->outlier_count = 0;
    for (int32_t i = 0; i < x.rows; i++) {
        struct extent extent =
            int8->measure_row(row, read_row(share, x, i, row), weight->factors, weight->depth);
        staging->scales[i] = scale_of(set_aside(weight, staging, i, extent), INPUT_LENGTH);
        int8->round_terms((struct staged_row){staging->words, i, x.rows}, row,
                          inverse_of(staging->scales[i]), int8->input_offset, weight->depth);
    }
}

static void multiply(const struct share *share, void *panel, const struct lookahead *next,
                     struct block c)
{
    const struct int8_weight *weight = share->state;
    const struct int8_staging *staging = share->scratch;
    weight->int8->multiply_scaled(&(struct scaled_product){
        .m = c.rows,
        .n = c.columns,
        .depth = weight->depth,
        .a = staging->words,
        .a_scales = staging->scales,
        .outliers = staging->outliers,
        .outlier_count = staging->outlier_count,
        .b = scaled_panel_at(panel, weight->panels.width, weight->depth),
        .c = c.data,
        .c_stride = c.stride,
        .next = *next,
    });
}

static struct int8_weight *create_weight(const struct int8_isa *int8, int64_t depth,
                                         int64_t columns)
{
    struct panels draft = {
        .size_bytes = scaled_panel_bytes(int8->panel_columns, depth),
        .width = int8->panel_columns,
        .staged_row_bytes = depth * 4 / int8->scaled_terms,
        .term_cost = 0.3,
        .stage = stage,
        .multiply = multiply,
    };
    struct int8_weight *weight =
        panels_create(&draft, columns, sizeof *weight + (size_t)depth * sizeof(float));
    if (weight) {
        weight->int8 = int8;
        weight->depth = depth;
    }
    return weight;
}

enum status int8_linear_prepare(const struct int8_isa *int8, struct device *device,
                                const struct call *signature, void **state, struct error *err)
{
    struct block columns = block_transposed(block_of_tensor(&signature->in[1], 0));
    int64_t depth = ROUND_UP(columns.columns, SPAN_TERMS);
    struct column_reader reader = {cpu_isa(device), columns, depth,
                                   calloc((size_t)depth * COLUMNS_PER_READ, sizeof(float))};
    struct int8_staging *staging = malloc(sizeof *staging);
    struct int8_weight *weight =
        reader.rows && staging ? create_weight(int8, depth, columns.rows) : NULL;

    if (weight) {
        balance_channels(weight, &reader);
        pack_columns(weight, &reader, row_at(&signature->in[2], 0), staging);
        *state = weight;
    }
    free(reader.rows);
    free(staging);
    return weight ? ST_OK : fail_no_memory(err);
}

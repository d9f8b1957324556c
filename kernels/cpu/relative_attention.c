/* relative_attention.c: flash attention with DeBERTa's two terms for distances. A unit is a band of
 * one head's queries, and all is transposed as in attention.c.
 *
 * A block of keys lies at only so many distances from the band, and those are neighbouring rows of
 * the tables. So each term is a small product with those rows, from which every pair of a query and
 * a key picks its own number:
 *
 *     by_query [rows, queries] = distance_keys    [rows, D] @ (scale * q)'
 *     by_key   [rows, keys]    = distance_queries [rows, D] @ (scale * k)'
 *
 * That takes no memory beyond the thread's scratch, whatever the text's length. */
#include "kernels/cpu/block.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/stream.h"

/* Both are whole panels in every instruction set. */
#define BAND_QUERIES (4 * MAX_PANEL_COLUMNS)
#define BLOCK_KEYS (2 * MAX_PANEL_COLUMNS)

#define LEAST_PANEL_COLUMNS 8
#define MOST_HEAD_SIZE 128

/* A panel of keys meets no more rows than this in a band. */
#define BY_KEY_ROWS (BAND_QUERIES + MAX_PANEL_COLUMNS)

struct relative_scratch {
    float scores[BLOCK_KEYS * MAX_PANEL_COLUMNS];
    float by_query[(BLOCK_KEYS + MAX_PANEL_COLUMNS) * MAX_PANEL_COLUMNS];
    float by_key[BY_KEY_ROWS * BLOCK_KEYS]; /* one matrix for each panel of keys */
    float key_panel[MOST_HEAD_SIZE * MAX_PANEL_COLUMNS];
    float queries[MOST_HEAD_SIZE * BAND_QUERIES], sums[MOST_HEAD_SIZE * BAND_QUERIES];
    float k[BLOCK_KEYS * (MOST_HEAD_SIZE + LINE_FLOATS)];
    float v[BLOCK_KEYS * (MOST_HEAD_SIZE + LINE_FLOATS)];

    /* The tables' row for query i of the band and key j of the block is at i + BLOCK_KEYS - j. */
    int32_t rows[BAND_QUERIES + BLOCK_KEYS];
};
_Static_assert(sizeof(struct relative_scratch) <= SCRATCH_BYTES, "the blocks must fit");

struct query_band {
    const struct isa *isa;
    const struct call *call;
    struct relative_scratch *scratch;
    int64_t first, count;                         /* of its queries */
    struct block distance_keys, distance_queries; /* `data` is NULL if one is absent */
    struct online_softmax panels[BAND_QUERIES / LEAST_PANEL_COLUMNS];
};

static bool accepts(const struct call *signature)
{
    int64_t size = signature->in[0].shape.dims[3];
    bool fits = signature->out[0].dtype == DT_F32 && size != DYNAMIC && size <= MOST_HEAD_SIZE;
    for (int i = 4; i < signature->in_count; i++)
        fits &= !tensor_is_present(&signature->in[i]) || signature->in[i].strides[2] == 1;
    return fits;
}

static struct workload measure(const struct share *whole)
{
    const int64_t *q = whole->call->in[0].shape.dims;
    int64_t bands = DIV_CEIL(q[2], BAND_QUERIES);
    double scores = (double)q[2] * (double)q[2] / (double)bands;
    return (struct workload){q[0] * q[1] * bands,
                             .unit_cost = scores * (4 * (double)q[3] + 2 * ELEMENT_COST)};
}

/* Makes the scaled transpose of up to a panel of rows. Lanes past the last one hold zeros. */
static struct online_softmax load_panel(const struct query_band *band, struct block rows,
                                        float *panel)
{
    const struct isa *isa = band->isa;
    struct online_softmax state = {ROUND_UP(rows.rows, isa->lanes), .scaled_queries = panel};
    if (rows.rows < state.queries)
        memset(panel, 0, (size_t)(rows.columns * isa->panel_columns) * sizeof *panel);
    block_copy(isa, block_of_floats(panel, rows.columns, rows.rows, isa->panel_columns),
               block_transposed(rows));

    float scales[MAX_PANEL_COLUMNS];
    for (int i = 0; i < MAX_PANEL_COLUMNS; i++) {
        scales[i] = (float)band->call->attrs->attention.scale;
        state.largest[i] = -INFINITY;
    }
    isa->scale_queries(panel, rows.columns, scales, state.queries);
    return state;
}

static struct key_block as_keys(struct block rows)
{
    return (struct key_block){rows.data, rows.rows, rows.columns, .stride = rows.stride};
}

/* Multiplies the table's rows from `first` to `last` with a panel. */
static void multiply_rows(const struct isa *isa, struct block table, int64_t first, int64_t last,
                          const struct online_softmax *panel, float *product)
{
    int64_t count = last - first + 1;
    if (!table.data) {
        memset(product, 0, (size_t)(count * isa->panel_columns) * sizeof *product);
        return;
    }

    struct online_softmax state = {panel->queries, panel->scaled_queries, .scores = product};
    struct key_block rows = as_keys(block_part(table, first, 0, count, table.columns));
    isa->score_keys(&state, &rows);
}

static void find_rows(const struct query_band *band, int64_t first_key)
{
    const struct tensor *rows = &band->call->in[3];
    int64_t farthest = rows->shape.dims[0] / 2;
    for (int64_t at = 0; at < band->count + BLOCK_KEYS; at++) {
        int64_t distance = band->first - first_key + at - BLOCK_KEYS;
        int64_t place = farthest + MAX(-farthest, MIN(distance, farthest));
        band->scratch->rows[at] = ((const int32_t *)rows->data)[place * rows->strides[0]];
    }
}

/* The rows for key j of the block, one for each query of the band. */
static const int32_t *rows_of_key(const struct query_band *band, int64_t j)
{
    return band->scratch->rows + BLOCK_KEYS - j;
}

static void multiply_keys(const struct query_band *band, struct block k)
{
    int64_t width = band->isa->panel_columns;
    for (int64_t j = 0; j < k.rows; j += width) {
        struct block keys = block_part(k, j, 0, width, k.columns);
        struct online_softmax panel = load_panel(band, keys, band->scratch->key_panel);
        multiply_rows(band->isa, band->distance_queries, rows_of_key(band, j + keys.rows - 1)[0],
                      rows_of_key(band, j)[band->count - 1], &panel,
                      band->scratch->by_key + j * BY_KEY_ROWS);
    }
}

/* Starts the scores of the panel that begins with query `first` of the band, as both terms. */
static void pick_terms(const struct query_band *band, int64_t first, int64_t keys)
{
    struct relative_scratch *scratch = band->scratch;
    int64_t width = band->isa->panel_columns;
    int64_t count = MIN(width, band->count - first);
    int64_t query_base = rows_of_key(band, keys - 1)[first];
    multiply_rows(band->isa, band->distance_keys, query_base,
                  rows_of_key(band, 0)[first + count - 1], &band->panels[first / width],
                  scratch->by_query);
    if (count < width)
        memset(scratch->scores, 0, (size_t)(keys * width) * sizeof *scratch->scores);

    for (int64_t start = 0; start < keys; start += width) {
        int64_t end = MIN(start + width, keys);
        int64_t key_base = rows_of_key(band, end - 1)[0];
        for (int64_t j = start; j < end; j++) {
            const int32_t *rows = rows_of_key(band, j) + first;
            const float *by_key = scratch->by_key + start * BY_KEY_ROWS + (j - start);
            float *scores = scratch->scores + j * width;
            for (int64_t i = 0; i < count; i++)
                scores[i] = scratch->by_query[(rows[i] - query_base) * width + i] +
                            by_key[(rows[i] - key_base) * width];
        }
    }
}

/* Where they lie, the rows are far apart, and crowd a few sets of the cache. */
static struct block copy_keys(const struct isa *isa, struct block all, int64_t first,
                              float *scratch)
{
    struct block rows = block_part(all, first, 0, BLOCK_KEYS, all.columns);
    struct block copy =
        block_of_floats(scratch, rows.rows, rows.columns, rows.columns + LINE_FLOATS);
    block_copy(isa, copy, rows);
    return copy;
}

static void take_in(struct query_band *band, struct block k, struct block v)
{
    const struct isa *isa = band->isa;
    struct key_block keys = as_keys(k), values = as_keys(v);
    keys.adds_to_scores = true;
    multiply_keys(band, k);

    for (int64_t first = 0; first < band->count; first += isa->panel_columns) {
        struct online_softmax *panel = &band->panels[first / isa->panel_columns];
        pick_terms(band, first, k.rows);
        isa->score_keys(panel, &keys);
        isa->weigh_scores(panel, k.rows);
        isa->add_values(panel, &values);
    }
}

static void store_panel(const struct isa *isa, const struct online_softmax *panel, struct block out)
{
    float factors[MAX_PANEL_COLUMNS] = {0};
    for (int64_t i = 0; i < out.rows; i++)
        factors[i] = (float)(1 / panel->total[i]);
    isa->scale_queries(panel->sums, out.columns, factors, panel->queries);
    block_copy(isa, block_transposed(out),
               block_of_floats(panel->sums, out.columns, out.rows, isa->panel_columns));
}

static void compute_band(struct query_band *band, int64_t head)
{
    const struct isa *isa = band->isa;
    const struct call *call = band->call;
    struct relative_scratch *scratch = band->scratch;
    struct block q = block_of_tensor(&call->in[0], head), k = block_of_tensor(&call->in[1], head);
    struct block v = block_of_tensor(&call->in[2], head), out = block_of_tensor(call->out, head);
    int64_t width = isa->panel_columns, size = q.columns;

    for (int64_t i = 0; i < band->count; i += width) {
        struct online_softmax *panel = &band->panels[i / width];
        *panel = load_panel(band, block_part(q, band->first + i, 0, width, size),
                            scratch->queries + i * size);
        panel->scores = scratch->scores;
        panel->sums = scratch->sums + i * size;
    }

    for (int64_t key = 0; key < k.rows; key += BLOCK_KEYS) {
        find_rows(band, key);
        take_in(band, copy_keys(isa, k, key, scratch->k), copy_keys(isa, v, key, scratch->v));
    }

    for (int64_t i = 0; i < band->count; i += width)
        store_panel(isa, &band->panels[i / width],
                    block_part(out, band->first + i, 0, width, size));
}

static struct block table_of(const struct call *call, int input, int64_t head)
{
    const struct tensor *table = call_input(call, input);
    return tensor_is_present(table) ? block_of_tensor(table, head % table->shape.dims[0])
                                    : (struct block){0};
}

static void compute(const struct share *share)
{
    int64_t length = share->call->in[0].shape.dims[2];
    int64_t bands = DIV_CEIL(length, BAND_QUERIES);

    struct query_band band;
    band.isa = share->isa;
    band.call = share->call;
    band.scratch = share->scratch;
    for (int64_t unit = share->begin; unit < share->end; unit++) {
        band.first = unit % bands * BAND_QUERIES;
        band.count = MIN(length - band.first, BAND_QUERIES);
        band.distance_keys = table_of(share->call, 4, unit / bands);
        band.distance_queries = table_of(share->call, 5, unit / bands);
        compute_band(&band, unit / bands);
    }
}

static enum status run(const struct launch *launch, struct error *err)
{
    const struct isa *isa = cpu_isa(launch->stream->device);
    return stream_run(&(struct driver){measure, compute}, isa, launch, err);
}

const struct kernel relative_attention_kernel = {"relative_attention", "flash", .accepts = accepts,
                                                 .run = run};

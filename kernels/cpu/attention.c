/* attention.c: flash attention. A unit is one panel of one head's queries.
 *
 * Everything is computed transposed, with a query in each lane of a vector:
 *
 *     scores [keys, queries] = k [keys, D] @ (scale * q)' + bias'
 *     sums   [Dv, queries]  += v' [Dv, keys] @ weights [keys, queries]
 *
 * So k and v need no packing, the softmax never reduces across lanes, and only q and the result
 * are transposed, once each. Keys come in blocks, and those that no query of the panel sees are
 * skipped. A band of panels takes each block in turn, while it is in the cache. */
#include <assert.h>
#include <math.h>
#include <string.h>

#include "kernels/cpu/block.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/low_precision/bf16_attention.h"
#include "kernels/cpu/stream.h"
#include "kernels/philox.h"
#include "kernels/reference/reference.h"

/* Their scores (24 KiB at most) stay in L1. */
#define BLOCK_KEYS 128

/* A band's queries and sums stay in L2, beside a block of k and one of v. */
#define BAND_ELEMENTS (32 * 1024)
#define MOST_PANELS 16

/* Where they lie, the rows of k and v are often 4 KiB or more apart, and crowd a few sets of the
 * cache. So a block is copied if this many panels will read it, with a line between its rows. */
#define LEAST_PANELS_FOR_COPY 4
#define COPY_ELEMENTS (BLOCK_KEYS * (ATTENTION_MAX_HEAD_SIZE + LINE_FLOATS))

struct attention_scratch {
    float scores[BLOCK_KEYS * MAX_PANEL_COLUMNS];
    float key_bias[BLOCK_KEYS];
    float band[BAND_ELEMENTS];
    float k[COPY_ELEMENTS], v[COPY_ELEMENTS];
};
_Static_assert(sizeof(struct attention_scratch) <= SCRATCH_BYTES, "the blocks must fit");
_Static_assert(BAND_ELEMENTS >= 2 * ATTENTION_MAX_HEAD_SIZE * MAX_PANEL_COLUMNS, "and a panel");

struct head {
    const struct isa *isa;
    const struct bf16_attention *bf16; /* NULL for products of floats */
    const struct call *call;
    const struct attention_attrs *attrs;
    struct attention_scratch *scratch;

    int64_t number;          /* b * Hq + h */
    int64_t queries;         /* Sq */
    struct block k, v, bias; /* the bias is [Sk, Sq], and may be absent */
};

struct query_panel {
    const struct head *head;
    int64_t first, count;  /* of its queries */
    struct key_range keys; /* that it is to take in */
    struct online_softmax softmax;
};

static struct workload measure(const struct share *whole)
{
    const int64_t *q = whole->call->in[0].shape.dims;
    const int64_t *v = whole->call->in[2].shape.dims;
    int64_t width = whole->isa->panel_columns;
    double score_cost = (double)(q[3] + v[3]) + ELEMENT_COST;
    return (struct workload){q[0] * q[1] * DIV_CEIL(q[2], width),
                             .unit_cost = (double)(MIN(q[2], width) * (v[2] + 1)) * score_cost};
}

static struct block by_query(const struct query_panel *panel, float *data, int64_t rows)
{
    return block_of_floats(data, rows, panel->count, panel->head->isa->panel_columns);
}

/* The panel's rows of q or of out, transposed. */
static struct block own_rows(const struct query_panel *panel, const struct tensor *view)
{
    struct block head = block_of_tensor(view, panel->head->number);
    return block_transposed(block_part(head, panel->first, 0, panel->count, head.columns));
}

static struct key_range keys_of(const struct query_panel *panel, int64_t query)
{
    return visible_keys(panel->head->attrs, panel->first + query, panel->head->queries,
                        panel->head->k.rows);
}

/* A copy of BF16 rows in `scratch`, seen as rows of pairs. */
static struct block read_pairs(const struct isa *isa, struct block rows, float *scratch)
{
    block_copy(isa, (struct block){scratch, DT_BF16, rows.rows, rows.columns, rows.columns, 1},
               rows);
    return block_of_floats(scratch, rows.rows, rows.columns / 2, rows.columns / 2);
}

/* Lanes past the last query hold zeros, and are computed but never stored. */
static void load_queries(const struct query_panel *panel)
{
    const struct head *head = panel->head;
    struct block q = own_rows(panel, &head->call->in[0]);
    if (head->bf16)
        q = block_transposed(read_pairs(head->isa, block_transposed(q), head->scratch->k));

    float *queries = panel->softmax.scaled_queries;
    if (panel->count < panel->softmax.queries)
        memset(queries, 0, (size_t)(q.rows * head->isa->panel_columns) * sizeof *queries);
    block_copy(head->isa, by_query(panel, queries, q.rows), q);
    if (head->bf16)
        return;

    float scales[MAX_PANEL_COLUMNS];
    for (int i = 0; i < MAX_PANEL_COLUMNS; i++)
        scales[i] = (float)head->attrs->scale;
    head->isa->scale_queries(queries, q.rows, scales, panel->softmax.queries);
}

static void compute_scores(const struct query_panel *panel, struct key_range keys,
                           struct key_block k)
{
    const struct head *head = panel->head;
    float *scores = panel->softmax.scores;
    k.scale = (float)head->attrs->scale;
    k.hiding_bias = head->bias.dtype != DT_NONE ? (float)head->attrs->hiding_bias : 0;

    if (head->bias.dtype != DT_NONE && head->bias.step == 0) {
        struct block column = block_part(head->bias, keys.begin, 0, k.count, 1);
        k.bias = block_read(head->isa, block_transposed(column), head->scratch->key_bias).data;
    } else if (head->bias.dtype != DT_NONE) {
        memset(scores, 0, (size_t)(k.count * head->isa->panel_columns) * sizeof *scores);
        block_copy(head->isa, by_query(panel, scores, k.count),
                   block_part(head->bias, keys.begin, panel->first, k.count, panel->count));
        k.adds_to_scores = true;
    }
    (head->bf16 ? head->bf16->score_keys : head->isa->score_keys)(&panel->softmax, &k);
}

static void hide_unseen_keys(const struct query_panel *panel, struct key_range keys)
{
    if (keys_of(panel, panel->count - 1).begin <= keys.begin && keys_of(panel, 0).end >= keys.end)
        return;

    int64_t width = panel->head->isa->panel_columns;
    float hidden =
        panel->head->attrs->hidden_score != 0 ? (float)panel->head->attrs->hidden_score : -INFINITY;
    for (int64_t i = 0; i < panel->count; i++) {
        struct key_range seen = keys_of(panel, i);
        for (int64_t j = keys.begin; j < MIN(seen.begin, keys.end); j++)
            panel->softmax.scores[(j - keys.begin) * width + i] = hidden;
        for (int64_t j = MAX(seen.end, keys.begin); j < keys.end; j++)
            panel->softmax.scores[(j - keys.begin) * width + i] = hidden;
    }
}

/* Writes keep[query, keys] as 0 or 1, `step` bytes apart. */
static void draw_keeps(const struct query_panel *panel, int64_t query, struct key_range keys,
                       uint8_t *keeps, int64_t step)
{
    const struct attention_attrs *attrs = panel->head->attrs;
    int64_t row = panel->head->number * panel->head->queries + panel->first + query;
    uint32_t threshold = dropout_threshold(attrs->dropout_p);

    struct philox_block draws = {{0}};
    for (int64_t j = keys.begin; j < keys.end; j++) {
        if (threshold > 0 && (j == keys.begin || j % 4 == 0))
            draws = dropout_draws(attrs->seed, attrs->offset, row, panel->head->k.rows, j);
        keeps[(j - keys.begin) * step] = draws.words[j % 4] >= threshold;
    }
}

static void drop_weights(const struct query_panel *panel, struct key_range keys)
{
    for (int64_t i = 0; i < panel->count; i++) {
        uint8_t keeps[BLOCK_KEYS] = {0};
        draw_keeps(panel, i, keys, keeps, 1);
        for (int64_t j = 0; j < keys.end - keys.begin; j++)
            panel->softmax.scores[j * panel->head->isa->panel_columns + i] *= (float)keeps[j];
    }
}

/* The rows of k or v for some keys, as floats or as pairs. */
struct key_rows {
    struct block rows;
    int64_t first_key, keys_per_row;
};

static struct block rows_of_keys(struct block all, struct key_range keys)
{
    return block_part(all, keys.begin, 0, keys.end - keys.begin, all.columns);
}

static struct block read_floats(const struct isa *isa, struct block rows, int64_t readers,
                                float *scratch)
{
    if (readers < LEAST_PANELS_FOR_COPY && block_has_float_rows(&rows))
        return rows;

    struct block copy =
        block_of_floats(scratch, rows.rows, rows.columns, rows.columns + LINE_FLOATS);
    block_copy(isa, copy, rows);
    return copy;
}

static struct key_rows read_keys(const struct head *head, struct key_range keys, int64_t readers)
{
    struct block k = rows_of_keys(head->k, keys);
    k = head->bf16 ? read_pairs(head->isa, k, head->scratch->k)
                   : read_floats(head->isa, k, readers, head->scratch->k);
    return (struct key_rows){k, keys.begin, 1};
}

static struct key_rows read_values(const struct head *head, struct key_range keys, int64_t readers)
{
    struct block v = rows_of_keys(head->v, keys);
    if (!head->bf16)
        return (struct key_rows){read_floats(head->isa, v, readers, head->scratch->v), keys.begin,
                                 1};

    struct block pairs =
        block_of_floats(head->scratch->v, DIV_CEIL(v.rows, 2), v.columns, v.columns + LINE_FLOATS);
    head->bf16->zip_rows(pairs.data, pairs.stride, v);
    return (struct key_rows){pairs, keys.begin, 2};
}

static struct key_block block_for(struct key_rows from, struct key_range keys)
{
    int64_t row = (keys.begin - from.first_key) / from.keys_per_row;
    return (struct key_block){block_address(&from.rows, row, 0), keys.end - keys.begin,
                              from.rows.columns, .stride = from.rows.stride};
}

static void take_in(struct query_panel *panel, struct key_range keys, struct key_rows k,
                    struct key_rows v)
{
    const struct isa *isa = panel->head->isa;
    compute_scores(panel, keys, block_for(k, keys));
    hide_unseen_keys(panel, keys);
    isa->weigh_scores(&panel->softmax, keys.end - keys.begin);
    if (panel->head->attrs->dropout_p > 0)
        drop_weights(panel, keys);

    struct key_block values = block_for(v, keys);
    (panel->head->bf16 ? panel->head->bf16->add_values : isa->add_values)(&panel->softmax, &values);
}

static struct key_range overlap(struct key_range a, struct key_range b)
{
    return (struct key_range){MAX(a.begin, b.begin), MIN(a.end, b.end)};
}

/* Blocks start at multiples of their size, so a panel's bits are the same in any band. */
static void attend(struct query_panel *band, int64_t count)
{
    const struct head *head = band->head;
    struct key_range all = {band[0].keys.begin, band[count - 1].keys.end};

    for (int64_t key = all.begin; key < all.end;) {
        struct key_range block = {key, MIN(ROUND_UP(key + 1, BLOCK_KEYS), all.end)};
        struct key_rows k = read_keys(head, block, count);
        struct key_rows v = read_values(head, block, count);

        for (struct query_panel *panel = band; panel < band + count; panel++) {
            struct key_range keys = overlap(block, panel->keys);
            if (keys.begin < keys.end)
                take_in(panel, keys, k, v);
        }
        key = block.end;
    }
}

/* Beside any higher score, a hidden key's weight is exactly 0. */
static bool hidden_keys_have_weight(const struct query_panel *panel)
{
    for (int64_t i = 0; panel->head->attrs->hidden_score != 0 && i < panel->count; i++)
        if (panel->softmax.largest[i] <= (float)panel->head->attrs->hidden_score)
            return true;
    return false;
}

static void store_out(const struct query_panel *panel)
{
    const struct online_softmax *softmax = &panel->softmax;
    int64_t width = panel->head->isa->panel_columns;
    if (!softmax->has_sums)
        memset(softmax->sums, 0, (size_t)(panel->head->v.columns * width) * sizeof(float));

    float factors[MAX_PANEL_COLUMNS] = {0};
    float if_empty = panel->head->attrs->empty_rows_are_nan && panel->head->k.rows > 0 ? NAN : 0;
    for (int64_t i = 0; i < panel->count; i++) {
        double divisor = softmax->total[i] * (1 - panel->head->attrs->dropout_p);
        factors[i] = divisor == 0 ? if_empty : (float)(1 / divisor);
    }

    panel->head->isa->scale_queries(softmax->sums, panel->head->v.columns, factors,
                                    softmax->queries);
    block_copy(panel->head->isa, own_rows(panel, &panel->head->call->out[0]),
               by_query(panel, softmax->sums, panel->head->v.columns));
}

static void store_lse(const struct query_panel *panel, const struct tensor *lse)
{
    struct row row = row_at(lse, tensor_offset(lse, 2, panel->head->number));
    for (int64_t i = 0; i < panel->count; i++)
        row_store(&row, panel->first + i, panel->softmax.largest[i] + log(panel->softmax.total[i]));
}

static void store_dropout_mask(const struct query_panel *panel, const struct tensor *mask)
{
    struct block head = block_of_tensor(mask, panel->head->number);
    for (int64_t i = 0; i < panel->count; i++)
        draw_keeps(panel, i, (struct key_range){0, head.columns},
                   block_part(head, panel->first + i, 0, 1, head.columns).data, head.step);
}

/* `memory` has room for its queries and its sums. */
static void start_panel(struct query_panel *panel, const struct head *head, int64_t first,
                        float *memory)
{
    int64_t width = head->isa->panel_columns;
    panel->head = head;
    panel->first = first;
    panel->count = MIN(width, head->queries - first);
    panel->keys = (struct key_range){keys_of(panel, 0).begin, keys_of(panel, panel->count - 1).end};

    /* A key has the same partner in any band, even if that is hidden. */
    if (head->bf16 && panel->keys.begin < panel->keys.end)
        panel->keys = (struct key_range){panel->keys.begin / 2 * 2,
                                         MIN(ROUND_UP(panel->keys.end, 2), head->k.rows)};

    struct online_softmax *softmax = &panel->softmax;
    softmax->queries = ROUND_UP(panel->count, head->isa->lanes);
    softmax->scaled_queries = memory;
    softmax->scores = head->scratch->scores;
    softmax->sums = memory + head->k.columns * width;
    softmax->has_sums = false;
    for (int i = 0; i < MAX_PANEL_COLUMNS; i++) {
        softmax->largest[i] = -INFINITY;
        softmax->total[i] = 0;
    }
    load_queries(panel);
}

static void finish_panel(struct query_panel *panel)
{
    if (hidden_keys_have_weight(panel)) {
        struct key_range seen = panel->keys;
        panel->keys = (struct key_range){0, seen.begin};
        attend(panel, 1);
        panel->keys = (struct key_range){seen.end, panel->head->k.rows};
        attend(panel, 1);
    }

    const struct tensor *out = panel->head->call->out;
    store_out(panel);
    if (tensor_is_present(&out[1]))
        store_lse(panel, &out[1]);
    if (tensor_is_present(&out[2]))
        store_dropout_mask(panel, &out[2]);
}

/* Computes up to `most` of the head's panels from `first` on, and returns how many. */
static int64_t compute_band(const struct head *head, int64_t first, int64_t most)
{
    int64_t width = head->isa->panel_columns;
    int64_t elements = (head->k.columns + head->v.columns) * width;
    int64_t count = MIN(MIN(most, MOST_PANELS), BAND_ELEMENTS / elements);
    assert(count > 0);

    struct query_panel band[MOST_PANELS];
    for (int64_t i = 0; i < count; i++)
        start_panel(&band[i], head, (first + i) * width, head->scratch->band + i * elements);
    attend(band, count);
    for (int64_t i = 0; i < count; i++)
        finish_panel(&band[i]);
    return count;
}

static void compute(const struct share *share)
{
    const struct call *call = share->call;
    const int64_t *q = call->in[0].shape.dims;
    const int64_t *k = call->in[1].shape.dims;
    const int64_t *v = call->in[2].shape.dims;
    struct tensor bias =
        tensor_broadcast(&call->in[3], &(struct shape){4, {q[0], q[1], q[2], k[2]}});
    int64_t panels = DIV_CEIL(q[2], share->isa->panel_columns);

    for (int64_t unit = share->begin; unit < share->end;) {
        int64_t number = unit / panels;
        struct head head = {share->isa,
                            share->state,
                            call,
                            &call->attrs->attention,
                            share->scratch,
                            number,
                            q[2],
                            block_of_tensor(&call->in[1], number / (q[1] / k[1])),
                            block_of_tensor(&call->in[2], number / (q[1] / v[1])),
                            block_transposed(block_of_tensor(&bias, number))};
        unit += compute_band(&head, unit % panels, MIN(panels - unit % panels, share->end - unit));
    }
}

enum status attention_run(const struct isa *isa, const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure, compute}, isa, launch, err);
}

void attention_run_in_bf16(const struct isa *isa, const struct bf16_attention *bf16,
                           const struct launch *launch)
{
    stream_run_with(&(struct driver){measure, compute}, isa, launch, bf16);
}

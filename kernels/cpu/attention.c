/* attention.c: flash attention. A unit is one panel of one head's queries.
 *
 * Everything is computed transposed, with a query in each lane of a vector:
 *
 *     scores [keys, queries] = k [keys, D] @ (scale * q)' + bias'
 *     sums   [Dv, queries]  += v' [Dv, keys] @ weights [keys, queries]
 *
 * So k and v need no packing, the softmax never reduces across lanes, and only q and the result
 * are transposed, once each. Keys come in blocks, and those that no query of the panel sees are
 * skipped. */
#include <math.h>
#include <string.h>

#include "kernels/cpu/block.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/stream.h"
#include "kernels/philox.h"
#include "kernels/reference/reference.h"

/* Their scores (24 KiB at most) stay in L1. */
#define BLOCK_KEYS 128

/* A head's k and v are copied if each is within this size, and enough panels will read them. Where
 * they lie, their rows are often 4 KiB or more apart, and crowd a few sets of the cache. */
#define HEAD_COPY_ELEMENTS (512 * 64)
#define HEAD_COPY_LEAST_PANELS 4

/* The first three matrices have a column for each query, and rows `panel_columns` apart. */
struct scratch {
    float scores[BLOCK_KEYS * MAX_PANEL_COLUMNS];
    float queries[ATTENTION_MAX_HEAD_SIZE * MAX_PANEL_COLUMNS];
    float sums[ATTENTION_MAX_HEAD_SIZE * MAX_PANEL_COLUMNS];
    float widened[BLOCK_KEYS * ATTENTION_MAX_HEAD_SIZE]; /* of k or v */
    float key_bias[BLOCK_KEYS];
    float k[HEAD_COPY_ELEMENTS], v[HEAD_COPY_ELEMENTS];
};
_Static_assert(sizeof(struct scratch) <= SCRATCH_BYTES, "the blocks must fit");

struct panel {
    const struct isa *isa;
    const struct call *call;
    const struct attention_attrs *attrs;
    struct scratch *scratch;

    int64_t head;            /* b * Hq + h */
    int64_t first, count;    /* of its queries */
    int64_t head_queries;    /* Sq */
    struct block k, v, bias; /* the head's; the bias is [Sk, Sq], and may be absent */
    struct online_softmax softmax;
};

static struct workload measure(const struct share *whole)
{
    const int64_t *q = whole->call->in[0].shape.dims;
    const int64_t *v = whole->call->in[2].shape.dims;
    int64_t width = whole->isa->panel_columns;
    double score_cost = (double)(q[3] + v[3]) + ELEMENT_COST;
    return (struct workload){q[0] * q[1] * DIV_CEIL(q[2], width),
                             (double)(MIN(q[2], width) * (v[2] + 1)) * score_cost};
}

static struct block by_query(const struct panel *panel, float *data, int64_t rows)
{
    return block_of_floats(data, rows, panel->count, panel->isa->panel_columns);
}

/* The panel's rows of q or of out, transposed. */
static struct block own_rows(const struct panel *panel, const struct tensor *view)
{
    struct block head = block_of_tensor(view, panel->head);
    return block_transposed(block_part(head, panel->first, 0, panel->count, head.columns));
}

static struct key_range keys_of(const struct panel *panel, int64_t query)
{
    return visible_keys(panel->attrs, panel->first + query, panel->head_queries, panel->k.rows);
}

/* Lanes past the last query hold zeros, and are computed but never stored. */
static void load_queries(const struct panel *panel)
{
    float *queries = panel->scratch->queries;
    int64_t rows = panel->k.columns;
    if (panel->count < panel->softmax.queries)
        memset(queries, 0, (size_t)(rows * panel->isa->panel_columns) * sizeof *queries);
    block_copy(panel->isa, by_query(panel, queries, rows), own_rows(panel, &panel->call->in[0]));

    float scales[MAX_PANEL_COLUMNS];
    for (int i = 0; i < MAX_PANEL_COLUMNS; i++)
        scales[i] = (float)panel->attrs->scale;
    panel->isa->scale_queries(queries, rows, scales, panel->softmax.queries);
}

static struct key_block read_keys(const struct panel *panel, struct block head,
                                  struct key_range keys)
{
    struct block part = block_part(head, keys.begin, 0, keys.end - keys.begin, head.columns);
    part = block_read(panel->isa, part, panel->scratch->widened);
    return (struct key_block){part.data, part.rows, part.columns, .stride = part.stride};
}

static void compute_scores(const struct panel *panel, struct key_range keys)
{
    float *scores = panel->scratch->scores;
    struct key_block block = read_keys(panel, panel->k, keys);

    if (panel->bias.dtype != DT_NONE && panel->bias.step == 0) {
        struct block column = block_part(panel->bias, keys.begin, 0, block.count, 1);
        block.bias =
            block_read(panel->isa, block_transposed(column), panel->scratch->key_bias).data;
    } else if (panel->bias.dtype != DT_NONE) {
        memset(scores, 0, (size_t)(block.count * panel->isa->panel_columns) * sizeof *scores);
        block_copy(panel->isa, by_query(panel, scores, block.count),
                   block_part(panel->bias, keys.begin, panel->first, block.count, panel->count));
        block.adds_to_scores = true;
    }
    panel->isa->score_keys(&panel->softmax, &block);
}

static void hide_unseen_keys(const struct panel *panel, struct key_range keys)
{
    if (keys_of(panel, panel->count - 1).begin <= keys.begin && keys_of(panel, 0).end >= keys.end)
        return;

    int64_t width = panel->isa->panel_columns;
    float hidden = panel->attrs->hidden_score != 0 ? (float)panel->attrs->hidden_score : -INFINITY;
    for (int64_t i = 0; i < panel->count; i++) {
        struct key_range seen = keys_of(panel, i);
        for (int64_t j = keys.begin; j < MIN(seen.begin, keys.end); j++)
            panel->scratch->scores[(j - keys.begin) * width + i] = hidden;
        for (int64_t j = MAX(seen.end, keys.begin); j < keys.end; j++)
            panel->scratch->scores[(j - keys.begin) * width + i] = hidden;
    }
}

/* Writes keep[query, keys] as 0 or 1, `step` bytes apart. */
static void draw_keeps(const struct panel *panel, int64_t query, struct key_range keys,
                       uint8_t *keeps, int64_t step)
{
    const struct attention_attrs *attrs = panel->attrs;
    int64_t row = panel->head * panel->head_queries + panel->first + query;
    uint32_t threshold = dropout_threshold(attrs->dropout_p);

    struct philox_block draws = {{0}};
    for (int64_t j = keys.begin; j < keys.end; j++) {
        if (threshold > 0 && (j == keys.begin || j % 4 == 0))
            draws = dropout_draws(attrs->seed, attrs->offset, row, panel->k.rows, j);
        keeps[(j - keys.begin) * step] = draws.words[j % 4] >= threshold;
    }
}

static void drop_weights(const struct panel *panel, struct key_range keys)
{
    for (int64_t i = 0; i < panel->count; i++) {
        uint8_t keeps[BLOCK_KEYS] = {0};
        draw_keeps(panel, i, keys, keeps, 1);
        for (int64_t j = 0; j < keys.end - keys.begin; j++)
            panel->scratch->scores[j * panel->isa->panel_columns + i] *= (float)keeps[j];
    }
}

static void attend_to(struct panel *panel, struct key_range keys)
{
    struct online_softmax *softmax = &panel->softmax;
    compute_scores(panel, keys);
    hide_unseen_keys(panel, keys);
    panel->isa->weigh_scores(softmax, keys.end - keys.begin);
    if (panel->attrs->dropout_p > 0)
        drop_weights(panel, keys);

    struct key_block values = read_keys(panel, panel->v, keys);
    panel->isa->add_values(softmax, &values);
}

static void attend_to_all(struct panel *panel, int64_t begin, int64_t end)
{
    for (int64_t key = begin; key < end; key += BLOCK_KEYS)
        attend_to(panel, (struct key_range){key, MIN(key + BLOCK_KEYS, end)});
}

/* Beside any higher score, a hidden key's weight is exactly 0. */
static bool hidden_keys_have_weight(const struct panel *panel)
{
    for (int64_t i = 0; panel->attrs->hidden_score != 0 && i < panel->count; i++)
        if (panel->softmax.largest[i] <= (float)panel->attrs->hidden_score)
            return true;
    return false;
}

static void store_out(const struct panel *panel)
{
    const struct online_softmax *softmax = &panel->softmax;
    int64_t width = panel->isa->panel_columns;
    if (!softmax->has_sums)
        memset(softmax->sums, 0, (size_t)(panel->v.columns * width) * sizeof(float));

    float factors[MAX_PANEL_COLUMNS] = {0};
    float if_empty = panel->attrs->empty_rows_are_nan && panel->k.rows > 0 ? NAN : 0;
    for (int64_t i = 0; i < panel->count; i++) {
        double divisor = softmax->total[i] * (1 - panel->attrs->dropout_p);
        factors[i] = divisor == 0 ? if_empty : (float)(1 / divisor);
    }

    panel->isa->scale_queries(softmax->sums, panel->v.columns, factors, softmax->queries);
    block_copy(panel->isa, own_rows(panel, &panel->call->out[0]),
               by_query(panel, softmax->sums, panel->v.columns));
}

static void store_lse(const struct panel *panel, const struct tensor *lse)
{
    struct row row = row_at(lse, tensor_offset(lse, 2, panel->head));
    for (int64_t i = 0; i < panel->count; i++)
        row_store(&row, panel->first + i, panel->softmax.largest[i] + log(panel->softmax.total[i]));
}

static void store_dropout_mask(const struct panel *panel, const struct tensor *mask)
{
    struct block head = block_of_tensor(mask, panel->head);
    for (int64_t i = 0; i < panel->count; i++)
        draw_keeps(panel, i, (struct key_range){0, head.columns},
                   block_part(head, panel->first + i, 0, 1, head.columns).data, head.step);
}

static void compute_panel(struct panel *panel)
{
    struct online_softmax *softmax = &panel->softmax;
    softmax->queries = ROUND_UP(panel->count, panel->isa->lanes);
    softmax->has_sums = false;
    for (int64_t i = 0; i < softmax->queries; i++) {
        softmax->largest[i] = -INFINITY;
        softmax->total[i] = 0;
    }
    load_queries(panel);

    struct key_range band = {keys_of(panel, 0).begin, keys_of(panel, panel->count - 1).end};
    attend_to_all(panel, band.begin, band.end);
    if (hidden_keys_have_weight(panel)) {
        attend_to_all(panel, 0, band.begin);
        attend_to_all(panel, band.end, panel->k.rows);
    }

    store_out(panel);
    if (tensor_is_present(&panel->call->out[1]))
        store_lse(panel, &panel->call->out[1]);
    if (tensor_is_present(&panel->call->out[2]))
        store_dropout_mask(panel, &panel->call->out[2]);
}

static struct block head_of(const struct panel *panel, const struct tensor *view, int64_t panels,
                            float *scratch)
{
    int64_t group = panel->call->in[0].shape.dims[1] / view->shape.dims[1];
    struct block head = block_of_tensor(view, panel->head / group);
    if (panels < HEAD_COPY_LEAST_PANELS || head.rows * head.columns > HEAD_COPY_ELEMENTS)
        return head;

    struct block copy = block_of_floats(scratch, head.rows, head.columns, head.columns);
    block_copy(panel->isa, copy, head);
    return copy;
}

static void compute(const struct share *share)
{
    const struct call *call = share->call;
    const int64_t *q = call->in[0].shape.dims;
    const int64_t *k = call->in[1].shape.dims;
    struct tensor bias =
        tensor_broadcast(&call->in[3], &(struct shape){4, {q[0], q[1], q[2], k[2]}});

    int64_t width = share->isa->panel_columns;
    int64_t panels = DIV_CEIL(q[2], width);
    struct scratch *scratch = share->scratch;
    struct panel panel = {share->isa,
                          call,
                          &call->attrs->attention,
                          scratch,
                          .head_queries = q[2],
                          .softmax = {.scaled_queries = scratch->queries,
                                      .scores = scratch->scores,
                                      .sums = scratch->sums}};

    for (int64_t unit = share->begin; unit < share->end; unit++) {
        panel.head = unit / panels;
        panel.first = unit % panels * width;
        panel.count = MIN(width, q[2] - panel.first);

        if (unit == share->begin || panel.first == 0) {
            int64_t readers = MIN(panels - unit % panels, share->end - unit);
            panel.k = head_of(&panel, &call->in[1], readers, scratch->k);
            panel.v = head_of(&panel, &call->in[2], readers, scratch->v);
            panel.bias = block_transposed(block_of_tensor(&bias, panel.head));
        }
        compute_panel(&panel);
    }
}

enum status attention_run(const struct isa *isa, const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure, compute}, isa, launch, err);
}

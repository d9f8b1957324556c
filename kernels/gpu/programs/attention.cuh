/* attention.cuh: tiled attention with an online softmax. A position is one head of one sequence.
 *
 * A block takes a tile of queries and walks over the tiles of keys that any of them sees. Eight
 * neighbouring lanes share a query. In any tile, each of them has four adjacent columns: four keys,
 * which are one Philox block, or four elements of the output. Heads wider than a tile pass through
 * shared memory in several parts. */
#pragma once

#include "kernels/gpu/programs/block.cuh"
#include "kernels/philox.h"

constexpr int lane_columns = 4;
constexpr int query_lanes = ATTENTION_TILE / lane_columns;
constexpr int head_parts = ATTENTION_MAX_HEAD_SIZE / ATTENTION_TILE;
static_assert(query_lanes * ATTENTION_TILE == BLOCK_THREADS && query_lanes <= SMALL_TEAM);

using attention_tile = float[ATTENTION_TILE][ATTENTION_TILE + 1];
using lane_values = float[lane_columns];

struct key_range {
    int64_t begin, end;
};

/* One thread's part in one query. Past the last query, a thread helps to load and sees no key. */
struct query {
    const gpu_task &task;
    int64_t position, top; /* the block's head, and its first query */
    int row, column;       /* in a tile */
    gpu_view views[SLOT_COUNT];
    key_range visible, scored;

    /* Over the keys so far. The weights in the two sums are exp(score - largest). */
    float largest, total;
    lane_values sums[head_parts];
};

/* The range is empty if it ends before it begins. Both ends rise with the query. */
DEVICE key_range visible_keys(const gpu_task &task, int64_t query)
{
    const attention_attrs &attrs = task.attrs.attention;
    int64_t diagonal = query + (attrs.causal == CAUSAL_BOTTOM_RIGHT ? task.columns - task.rows : 0);
    int64_t right = attrs.causal == CAUSAL_NONE ? attrs.window_right : 0;

    int64_t begin = attrs.window_left < 0 ? 0 : diagonal - attrs.window_left;
    int64_t end = right < 0 ? task.columns : diagonal + right + 1;
    return {begin < 0 ? 0 : begin, end < task.columns ? end : task.columns};
}

/* Those that score more than -inf for their place alone. */
DEVICE key_range scored_keys(const gpu_task &task, int64_t query)
{
    return task.attrs.attention.hidden_score != 0 ? key_range{0, task.columns}
                                                  : visible_keys(task, query);
}

DEVICE bool holds(const key_range &range, int64_t key)
{
    return range.begin <= key && key < range.end;
}

DEVICE void score_keys(lane_values &scores, const query &query, int64_t first_key,
                       attention_tile &q, attention_tile &k)
{
    const gpu_task &task = query.task;
    lane_values dots = {};
    for (int64_t part = 0; part < task.depth; part += ATTENTION_TILE) {
        load_tile(q, query.views[SLOT_IN0], task.rows, task.depth, query.top, part);
        load_tile(k, query.views[SLOT_IN1], task.columns, task.depth, first_key, part);
        __syncthreads();
        for (int d = 0; d < ATTENTION_TILE; d++) {
            UNROLL for (int j = 0; j < lane_columns; j++) dots[j] +=
                q[query.row][d] * k[query.column + j][d];
        }
        __syncthreads();
    }

    UNROLL for (int j = 0; j < lane_columns; j++)
    {
        int64_t key = first_key + query.column + j;
        scores[j] = holds(query.scored, key) ? (float)task.attrs.attention.hidden_score : -INFINITY;
        if (holds(query.visible, key)) {
            float bias = load_or(at(query.views[SLOT_IN3], query.top + query.row, key), 0.0F);
            scores[j] = fmaf((float)task.attrs.attention.scale, dots[j], bias);
        }
    }
}

/* Turns scores into weights, and rescales what has been summed if the largest score rises. */
DEVICE void weigh_keys(lane_values &scores, query &query)
{
    float largest = query.largest;
    UNROLL for (float score : scores) largest = fmaxf(largest, score);
    largest = fold_lanes(FN_MAX, largest, query_lanes);

    /* While no key has been seen, -inf - -inf would be NaN. */
    float origin = largest == -INFINITY ? 0 : largest;
    float total = 0;
    UNROLL for (float &score : scores)
    {
        score = expf(score - origin);
        total += score;
    }

    float decay = expf(query.largest - origin);
    query.largest = largest;
    query.total = query.total * decay + fold_lanes(FN_ADD, total, query_lanes);
    UNROLL for (lane_values &part : query.sums)
    {
        UNROLL for (float &sum : part) sum *= decay;
    }
}

/* Bit j says whether key `first + j` is kept. */
DEVICE unsigned kept_keys(const query &query, int64_t first)
{
    const gpu_task &task = query.task;
    const attention_attrs &attrs = task.attrs.attention;
    if (attrs.dropout_p == 0)
        return ~0U;

    int64_t number = query.position * task.rows + query.top + query.row;
    philox_block draws = dropout_draws(attrs.seed, attrs.offset, number, task.columns, first);
    unsigned kept = 0;
    UNROLL for (int j = 0; j < lane_columns; j++) kept |=
        (unsigned)(draws.words[j] >= dropout_threshold(attrs.dropout_p)) << j;
    return kept;
}

DEVICE void add_values(query &query, int64_t first_key, const attention_tile &weights,
                       attention_tile &v)
{
    const gpu_task &task = query.task;

    /* Hidden keys are skipped, not weighed by 0, since their values may be NaN. */
    auto within_tile = [&](int64_t key) {
        int64_t j = key - first_key;
        return (int)(j < 0 ? 0 : j < ATTENTION_TILE ? j : ATTENTION_TILE);
    };
    int begin = within_tile(query.scored.begin);
    int end = within_tile(query.scored.end);

    UNROLL for (int part = 0; part < head_parts; part++)
    {
        if (part * ATTENTION_TILE >= task.value_width)
            break;
        load_tile(v, query.views[SLOT_IN2], task.columns, task.value_width, first_key,
                  part * ATTENTION_TILE);
        __syncthreads();

        lane_values sums = {};
        for (int j = begin; j < end; j++) {
            UNROLL for (int d = 0; d < lane_columns; d++) sums[d] +=
                weights[query.row][j] * v[j][query.column + d];
        }
        UNROLL for (int d = 0; d < lane_columns; d++) query.sums[part][d] += sums[d];
        __syncthreads();
    }
}

DEVICE void attend_to_tile(query &query, int64_t first_key)
{
    /* The first holds queries and then weights, the second keys and then values. */
    __shared__ attention_tile left, right;

    lane_values weights;
    score_keys(weights, query, first_key, left, right);
    weigh_keys(weights, query);

    unsigned kept = kept_keys(query, first_key + query.column);
    UNROLL for (int j = 0; j < lane_columns; j++) left[query.row][query.column + j] =
        weights[j] * (float)(kept >> j & 1);
    add_values(query, first_key, left, right);
}

DEVICE void store_output(const query &query)
{
    const attention_attrs &attrs = query.task.attrs.attention;
    float divisor = query.total * (float)(1 - attrs.dropout_p);
    float if_empty = attrs.empty_rows_are_nan && query.task.columns > 0 ? NAN : 0;
    int64_t i = query.top + query.row;

    UNROLL for (int part = 0; part < head_parts; part++)
    {
        UNROLL for (int j = 0; j < lane_columns; j++)
        {
            int d = part * ATTENTION_TILE + query.column + j;
            if (d < query.task.value_width)
                store(at(query.views[SLOT_OUT], i, d),
                      query.total == 0 ? if_empty : query.sums[part][j] / divisor);
        }
    }

    if (is_present(query.views[SLOT_OUT1]) && query.column == 0)
        store(at(query.views[SLOT_OUT1], i), query.largest + logf(query.total));
}

/* The mask covers hidden keys too. */
DEVICE void store_dropout_mask(const query &query)
{
    int64_t keys = query.task.columns;
    for (int64_t first = query.column; first < keys; first += ATTENTION_TILE) {
        unsigned kept = kept_keys(query, first);
        for (int j = 0; j < lane_columns && first + j < keys; j++)
            store_bits(at(query.views[SLOT_OUT2], query.top + query.row, first + j), kept >> j & 1);
    }
}

DEVICE void attention(const block &block)
{
    const gpu_task &task = block.task;
    int64_t tiles = divide_up(task.rows, ATTENTION_TILE);
    int thread = (int)threadIdx.x;

    query query = {task,
                   block.number / tiles,
                   block.number % tiles * ATTENTION_TILE,
                   thread / query_lanes,
                   thread % query_lanes * lane_columns,
                   {},
                   {},
                   {},
                   -INFINITY,
                   0,
                   {}};
    locate(query.views, task, query.position);
    bool exists = query.top + query.row < task.rows;
    if (exists) {
        query.visible = visible_keys(task, query.top + query.row);
        query.scored = scored_keys(task, query.top + query.row);
    }

    int64_t begin = scored_keys(task, query.top).begin / ATTENTION_TILE * ATTENTION_TILE;
    int64_t end = scored_keys(task, query.top + ATTENTION_TILE - 1).end;
    for (int64_t first_key = begin; first_key < end; first_key += ATTENTION_TILE)
        attend_to_tile(query, first_key);

    if (exists)
        store_output(query);
    if (exists && is_present(query.views[SLOT_OUT2]))
        store_dropout_mask(query);
}

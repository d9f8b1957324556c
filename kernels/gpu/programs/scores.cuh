/* scores.cuh: what both programs for attention know of masks, weights and dropout.
 *
 * A position is one head of one sequence. A block takes a tile of its queries, and walks over the
 * tiles of keys that any of them sees, with an online softmax. Neighbouring lanes share a query. */
#pragma once

#include "kernels/gpu/programs/tiles.cuh"
#include "kernels/philox.h"

/* A block's queries. The last come first, since under a causal mask they take longest. */
struct query_tile {
    int64_t position, top;
};

template <int height> DEVICE query_tile find_queries(const block &block)
{
    uint32_t tiles = (uint32_t)divide_up(block.task.rows, height);
    uint32_t number = (uint32_t)block.number;
    return {number / tiles, (int64_t)(tiles - 1 - number % tiles) * height};
}

struct key_range {
    int64_t begin, end;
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

/* Tiles of keys, by number. */
struct tile_range {
    int begin, end;

    DEVICE bool holds(int tile) const
    {
        return begin <= tile && tile < end;
    }
};

/* Those in which any of the `count` queries from `top` on scores more than -inf for its place. */
template <int keys> DEVICE tile_range scored_tiles(const gpu_task &task, int64_t top, int count)
{
    count = clamp_to(task.rows - top, count);
    key_range range = {visible_keys(task, top).begin, visible_keys(task, top + count - 1).end};
    if (task.attrs.attention.hidden_score != 0)
        range = {0, task.columns};
    if (count == 0 || range.end <= range.begin)
        return {0, 0};
    return {(int)(range.begin / keys), (int)divide_up(range.end, keys)};
}

/* How one query scores some keys, which count from a thread's first. */
struct scorer {
    int begin, end, existing;
    float hidden;
    gpu_view bias;

    /* `biases` is the head's matrix. Past the last query, no key is visible. */
    DEVICE scorer(const gpu_task &task, const gpu_view &biases, int64_t query, int64_t first_key,
                  int keys)
    {
        key_range visible = visible_keys(task, query);
        begin = clamp_to(visible.begin - first_key, keys);
        end = query < task.rows ? clamp_to(visible.end - first_key, keys) : 0;
        existing = clamp_to(task.columns - first_key, keys);
        hidden = task.attrs.attention.hidden_score != 0 ? (float)task.attrs.attention.hidden_score
                                                        : -INFINITY;
        bias = at(biases, query, first_key);
    }

    DEVICE bool sees(int key) const
    {
        return begin <= key && key < end;
    }

    /* In these two, `key_of` gives the key of each dot product. */
    template <int count, class Numbering>
    DEVICE void hide(floats<count> &dots, Numbering key_of) const
    {
        UNROLL for (int j = 0; j < count; j++) dots[j] = sees(key_of(j)) ? dots[j] : -INFINITY;
    }

    template <int count, class Numbering>
    DEVICE void score(floats<count> &dots, float scale, dtype type, Numbering key_of) const
    {
        uint32_t biases[count] = {};
        if (is_present(bias)) {
            UNROLL for (int j = 0; j < count; j++)
            {
                if (sees(key_of(j)))
                    biases[j] = fetch_float(at(bias, key_of(j)).data, type == DT_F32 ? 4 : 2);
            }
        }

        UNROLL for (int j = 0; j < count; j++) dots[j] =
            sees(key_of(j))        ? fmaf(scale, dots[j], widen(biases[j], type))
            : key_of(j) < existing ? hidden
                                   : -INFINITY;
    }
};

/* One query's softmax over the keys so far, among `lanes` lanes. Scores count in some positive
 * `unit`, so that a weight is exp((score - largest) * unit). The total is this lane's alone. */
template <int lanes> struct running_softmax {
    float largest = -INFINITY, total = 0;

    /* Turns scores into weights, and gives the factor by which the earlier ones have shrunk. */
    template <int count> DEVICE float weigh(floats<count> &scores, float unit)
    {
        float before = largest;
        UNROLL for (float score : scores.at) largest = fmaxf(largest, score);
        largest = fold_lanes(largest, lanes, by_largest{});

        float origin = origin_for(largest);
        float rate = unit * log2_e;
        float sum = 0;
        UNROLL for (float &score : scores.at) sum += score = fast_exp2((score - origin) * rate);

        float decay = fast_exp2((before - origin) * rate);
        total = total * decay + sum;
        return decay;
    }

    /* Stores the query's lse, and gives what turns its weighted sums into its output. */
    DEVICE float finish(const gpu_task &task, int64_t position, int64_t query, float unit)
    {
        const attention_attrs &attrs = task.attrs.attention;
        float sum = fold_lanes(total, lanes, by_sum{});
        if (is_present(task.operands[SLOT_OUT1].first) && query < task.rows &&
            threadIdx.x % lanes == 0)
            *(float *)at(operand_at(task, SLOT_OUT1, position), query).data =
                largest * unit + logf(sum);

        if (sum == 0)
            return attrs.empty_rows_are_nan && task.columns > 0 ? NAN : 0;
        return 1 / (sum * (float)(1 - attrs.dropout_p));
    }
};

/* Bit j says whether key `first + j` is kept, where `first` is a multiple of 4. */
DEVICE unsigned kept_keys(const gpu_task &task, int64_t position, int64_t query, int64_t first)
{
    const attention_attrs &attrs = task.attrs.attention;
    philox_block draws =
        dropout_draws(attrs.seed, attrs.offset, position * task.rows + query, task.columns, first);

    unsigned kept = 0;
    UNROLL for (int j = 0; j < 4; j++) kept |=
        (unsigned)(draws.words[j] >= dropout_threshold(attrs.dropout_p)) << j;
    return kept;
}

template <int count> DEVICE void drop_weights(floats<count> &weights, unsigned kept)
{
    UNROLL for (int j = 0; j < count; j++) weights[j] *= (float)(kept >> j & 1);
}

/* If it is asked for. It covers hidden keys too. */
DEVICE void store_dropout_mask(const gpu_task &task, const query_tile &queries, int height)
{
    if (!is_present(task.operands[SLOT_OUT2].first))
        return;

    gpu_view mask = operand_at(task, SLOT_OUT2, queries.position);
    int64_t groups = divide_up(task.columns, 4);
    int64_t count = clamp_to(task.rows - queries.top, height) * groups;
    NO_UNROLL for (int64_t n = threadIdx.x; n < count; n += BLOCK_THREADS)
    {
        int64_t query = queries.top + n / groups;
        int64_t first = n % groups * 4;
        unsigned kept = kept_keys(task, queries.position, query, first);
        NO_UNROLL for (int j = 0; j < clamp_to(task.columns - first, 4); j++) *
            at(mask, query, first + j).data = kept >> j & 1;
    }
}

/* scores.cuh: what both programs for attention know of masks, weights and dropout.
 *
 * A position is one head of one sequence. A block takes a tile of its queries, and walks over the
 * tiles of keys that any of them sees, with an online softmax. Neighbouring lanes share a query. */
#pragma once

#include "kernels/gpu/ops/attention.h"
#include "kernels/gpu/programs/tiles.cuh"
#include "kernels/philox.h"

using attention_task = task_with<gpu_attention_args>;

/* A block's queries. The last come first, since under a causal mask they take longest. */
struct query_tile {
    uint32_t position;
    int top;
};

template <int height> DEVICE query_tile find_queries(const block &block)
{
    block_part place = find_part(block);
    return {place.whole, (block.task.parts - 1 - (int)place.part) * height};
}

/* Of keys, or of their tiles. It is empty if it ends before it begins. */
struct interval {
    int begin, end;

    DEVICE bool holds(int number) const
    {
        return begin <= number && number < end;
    }
};

/* Those that fill up a tile, past the last query, see and add what that one does. */
DEVICE int existing_query(const attention_task &task, int query)
{
    return lesser(query, (int)task.rows - 1);
}

/* Both ends rise with the query. */
DEVICE interval visible_keys(const attention_task &task, int query)
{
    query = existing_query(task, query);
    return {greater(query + task.scoring.band_begin, 0),
            greater(lesser(query + task.scoring.band_end, (int)task.columns), 0)};
}

/* The tiles that lie within some keys, and those that overlap them. */
template <unsigned keys> DEVICE interval tiles_within(int begin, int end)
{
    return {(int)(((unsigned)begin + keys - 1) / keys), (int)((unsigned)end / keys)};
}

template <unsigned keys> DEVICE interval tiles_over(int begin, int end)
{
    return {(int)((unsigned)begin / keys), (int)(((unsigned)end + keys - 1) / keys)};
}

/* Those in which any of the `count` queries from `top` on scores more than -inf for its place. */
template <int keys> DEVICE interval scored_tiles(const attention_task &task, int top, int count)
{
    if (task.scoring.hidden_score != -INFINITY)
        return tiles_over<keys>(0, (int)task.columns);
    return tiles_over<keys>(visible_keys(task, top).begin, visible_keys(task, top + count - 1).end);
}

/* Those in which they all see every key. */
template <int keys> DEVICE interval whole_tiles(const attention_task &task, int top, int count)
{
    return tiles_within<keys>(visible_keys(task, top + count - 1).begin,
                              visible_keys(task, top).end);
}

/* A thread's `count` keys in a tile: from the first on, `run` adjacent ones in every `pitch`. A set
 * of them is a word in which bit j stands for key j. */
template <int count, int run, int pitch> struct key_share {
    int first;

    static DEVICE int distance(int j)
    {
        return j / run * pitch + j % run;
    }

    DEVICE unsigned before(int key) const
    {
        auto span = (unsigned)lesser(greater(key - first, 0), distance(count));
        return (1U << (span / pitch * run + (unsigned)lesser((int)(span % pitch), run))) - 1;
    }

    /* Turns one query's dot products into scores. `biases` is its head's matrix. */
    DEVICE void score(floats<count> &dots, const attention_task &task, int query, gpu_view biases,
                      dtype type) const
    {
        uint32_t fetched[count] = {};
        if (is_present(biases)) {
            unsigned existing = before((int)task.columns);
            biases = at(biases, existing_query(task, query), first);
            UNROLL for (int j = 0; j < count; j++)
            {
                if (existing >> j & 1)
                    fetched[j] = fetch_float(biases.data, type == DT_F32 ? 4 : 2);
                biases = at(biases, distance(j + 1) - distance(j));
            }
        }

        float scale = task.scoring.scale;
        UNROLL for (int j = 0; j < count; j++)
        {
            float bias = widen(fetched[j], type);
            dots[j] = bias <= task.scoring.hiding_bias ? bias : fmaf(scale, dots[j], bias);
        }
    }

    DEVICE void hide(floats<count> &scores, const attention_task &task, int query,
                     float hidden) const
    {
        interval visible = visible_keys(task, query);
        unsigned seen = before(visible.end) & ~before(visible.begin);
        unsigned existing = before((int)task.columns);
        UNROLL for (int j = 0; j < count; j++) scores[j] = seen >> j & 1       ? scores[j]
                                                           : existing >> j & 1 ? hidden
                                                                               : -INFINITY;
    }
};

/* One query's softmax over the keys so far, among `lanes` lanes. A weight is
 * exp2((score - origin) * rate), for some positive rate. The total is this lane's alone. */
template <int lanes> struct running_softmax {
    float origin = -INFINITY, total = 0;

    template <int count> DEVICE float largest_with(const floats<count> &scores) const
    {
        float largest = origin;
        UNROLL for (int j = 0; j < count; j++) largest = fmaxf(largest, scores.at[j]);
        return largest;
    }

    /* Whether weigh() can take these scores as they are, with the offset origin * rate. Weights
     * then stay under 2^8, far from FP16's limit, and the offset's rounding costs under 2^-14. */
    template <int count> DEVICE bool can_stay(const floats<count> &scores, float rate) const
    {
        return (largest_with(scores) - origin) * rate <= 8 && fabsf(origin * rate) <= 1024;
    }

    /* Moves the origin up to the largest score, and subtracts it from them. Gives the factor by
     * which the earlier weights have shrunk. */
    template <int count> DEVICE float move(floats<count> &scores, float rate)
    {
        float before = origin;
        origin = fold_lanes(largest_with(scores), lanes, by_largest{});
        UNROLL for (int j = 0; j < count; j++) scores[j] -= origin_for(origin);

        float decay = fast_exp2((before - origin_for(origin)) * rate);
        total *= decay;
        return decay;
    }

    /* Turns scores into weights. */
    template <int count> DEVICE void weigh(floats<count> &scores, float rate, float offset)
    {
        float sum = 0;
        UNROLL for (int j = 0; j < count; j++) sum += scores[j] =
            fast_exp2(fmaf(scores[j], rate, -offset));
        total += sum;
    }

    /* Stores the query's lse, where scores count in `unit`s. Gives what turns its weighted sums
     * into its output. */
    DEVICE float finish(const attention_task &task, const gpu_view &lse, int query, float unit)
    {
        float sum = fold_lanes(total, lanes, by_sum{});
        if (is_present(lse) && query < task.rows && threadIdx.x % lanes == 0)
            *(float *)at(lse, query).data = origin * unit + logf(sum);

        if (sum == 0)
            return task.attention.empty_rows_are_nan && task.columns > 0 ? NAN : 0;
        return __fdividef(task.scoring.kept_factor, sum);
    }
};

DEVICE gpu_view find_lse(const attention_task &task, const query_tile &queries)
{
    return is_present(task.operands[SLOT_OUT1].first)
               ? operand_at(task, SLOT_OUT1, queries.position)
               : gpu_view{};
}

/* Bit j says whether key `first + j` is kept, where `first` is a multiple of 4. */
DEVICE unsigned kept_keys(const attention_task &task, int64_t position, int64_t query,
                          int64_t first)
{
    const attention_attrs &attrs = task.attention;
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
DEVICE void store_dropout_mask(const attention_task &task, const query_tile &queries, int height)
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

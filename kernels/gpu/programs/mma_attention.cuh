/* mma_attention.cuh: flash attention on the tensor cores of sm_80 and later, in FP16 or BF16.
 *
 * After Dao, "FlashAttention-2" (2023). A wave has strips of 16 queries, which stay in its
 * registers with their scores and sums. The sums of one matrix instruction lie as the left operand
 * of the next must, so scores become weights where they are.
 *
 * Shared memory has two stages, each a tile of keys and one of values. The next is copied while
 * this one is multiplied, at one barrier a tile. The queries come in, and the output leaves,
 * through the same memory, so that the device's is touched only in whole vectors. The task must
 * have vectors, and a head is padded with zeros to the program's size. */
#pragma once

#include "kernels/gpu/programs/scores.cuh"

constexpr int mma_lanes = 32;
constexpr int mma_waves = BLOCK_THREADS / mma_lanes;

/* The spare vector makes the pitch odd, so that the 8 rows of a matrix lie in different banks. */
template <int head_size> using head_row = vector[head_size / 8 + 1];

/* Calls `visit` with the row and vector of this thread's share of `height` rows. */
template <int height, int head_size, class Visitor> DEVICE void for_each_vector(Visitor visit)
{
    constexpr unsigned across = head_size / 8, down = BLOCK_THREADS / across;
    UNROLL for (unsigned top = 0; top < height; top += down)
    {
        if (height >= down || threadIdx.x / across < height)
            visit((int)(top + threadIdx.x / across), (int)(threadIdx.x % across));
    }
}

/* Starts to copy `height` rows of an input from `top` on, with zeros past its edges. */
template <int height, int head_size>
DEVICE void start_rows(head_row<head_size> *target, const gpu_task &task, gpu_slot slot, char *head,
                       int64_t top)
{
    gpu_view matrix = task.operands[slot].first;
    matrix.data = head + top * matrix.row_stride;
    int rows = clamp_to((slot == SLOT_IN0 ? task.rows : task.columns) - top, height);
    int width = (int)(slot == SLOT_IN2 ? task.value_width : task.depth);

    for_each_vector<height, head_size>([&](int row, int i) {
        bool exists = row < rows && i * 8 < width;
        start_copy(&target[row][i],
                   matrix.data + (exists ? row * matrix.row_stride + i * VECTOR_BYTES : 0), exists);
    });
}

/* One lane's part in its wave's queries. It has every eighth of them, and of each, two adjacent
 * columns in every eight. */
template <dtype type, int head_size, int strips, int keys> struct mma_wave {
    static constexpr int height = 16 * strips;
    static constexpr int rows = 2 * strips;
    using row = head_row<head_size>;
    using weights = floats<keys / 4>[rows];

    uint32_t q[strips][head_size / 16][4];
    floats<head_size / 4> sums[rows] = {};
    running_softmax<4> softmaxes[rows];

    static DEVICE int lane()
    {
        return (int)(threadIdx.x % mma_lanes);
    }

    /* Within the block's queries: the wave's first, and the lane's. */
    static DEVICE int top()
    {
        return (int)(threadIdx.x / mma_lanes) * height;
    }

    static DEVICE int query(int i)
    {
        return top() + i * 8 + lane() / 4;
    }

    static DEVICE int column(int j)
    {
        return j / 2 * 8 + lane() % 4 * 2 + j % 2;
    }

    DEVICE void take_queries(const row *queries)
    {
        UNROLL for (int strip = 0; strip < strips; strip++)
        {
            const vector *own = &queries[top() + strip * 16 + lane() % 16][lane() / 16];
            UNROLL for (int step = 0; step < head_size / 16; step++)
                load_matrices<false>(q[strip][step], own + 2 * step);
        }
    }

    /* Adds a @ b to columns 16n to 16n + 15 of one strip. */
    template <int count>
    static DEVICE void multiply(floats<count> *strip, int n, const uint32_t (&a)[4],
                                const uint32_t (&b)[4])
    {
        multiply_matrices<type>(&strip[0][4 * n], &strip[1][4 * n], a, &b[0]);
        multiply_matrices<type>(&strip[0][4 * n + 2], &strip[1][4 * n + 2], a, &b[2]);
    }

    DEVICE void multiply_keys(weights &dots, const row *k)
    {
        const row *own = k + lane() / 16 * 8 + lane() % 8;
        UNROLL for (int step = 0; step < head_size / 16; step++)
        {
            UNROLL for (int n = 0; n < keys / 16; n++)
            {
                uint32_t b[4];
                load_matrices<false>(b, &own[16 * n][2 * step + lane() / 8 % 2]);
                UNROLL for (int strip = 0; strip < strips; strip++)
                    multiply(&dots[2 * strip], n, q[strip][step], b);
            }
        }
    }

    DEVICE void weigh(weights &scores, float unit)
    {
        UNROLL for (int i = 0; i < rows; i++)
        {
            float decay = softmaxes[i].weigh(scores[i], unit);
            UNROLL for (float &sum : sums[i].at) sum *= decay;
        }
    }

    static DEVICE void drop(weights &all, const gpu_task &task, const query_tile &queries,
                            int64_t first_key)
    {
        UNROLL for (int i = 0; i < rows; i++)
        {
            unsigned kept = 0;
            NO_UNROLL for (int j = 0; j < keys / 4; j += 2)
            {
                unsigned four = kept_keys(task, queries.position, queries.top + query(i),
                                          first_key + column(j) / 4 * 4);
                kept |= (four >> column(j) % 4 & 3) << j;
            }
            drop_weights(all[i], kept);
        }
    }

    DEVICE void add_values(weights &all, const row *v)
    {
        UNROLL for (int step = 0; step < keys / 16; step++)
        {
            uint32_t a[strips][4];
            UNROLL for (int n = 0; n < strips * 4; n++)
            {
                const float *pair = &all[n / 4 * 2 + n % 2][4 * step + (n & 2)];
                a[n / 4][n % 4] = round_pair<type>(pair[0], pair[1]);
            }

            UNROLL for (int n = 0; n < head_size / 16; n++)
            {
                uint32_t b[4];
                load_matrices<true>(b, &v[16 * step + lane() % 16][2 * n + lane() / 16]);
                UNROLL for (int strip = 0; strip < strips; strip++)
                    multiply(&sums[2 * strip], n, a[strip], b);
            }
        }
    }

    DEVICE void finish(row *out, const gpu_task &task, const query_tile &queries, float unit)
    {
        UNROLL for (int i = 0; i < rows; i++)
        {
            float factor =
                softmaxes[i].finish(task, queries.position, queries.top + query(i), unit);
            UNROLL for (int n = 0; n < head_size / 8; n++) out[query(i)][n].words[lane() % 4] =
                round_pair<type>(sums[i][2 * n] * factor, sums[i][2 * n + 1] * factor);
        }
    }
};

/* A plain task has no bias, dropout or hidden score, and a positive scale. Its dot products serve
 * as scores, in units of the scale, so a tile whose keys all a wave's queries see needs no pass
 * over them. It has programs of its own, since a bias and dropout would cause spills. */
template <dtype type, int head_size, int strips, int keys, bool is_plain> struct mma_block {
    using wave_type = mma_wave<type, head_size, strips, keys>;
    using row = head_row<head_size>;
    static constexpr int height = mma_waves * wave_type::height;
    static constexpr int stage_rows = 2 * keys;
    static_assert(height <= 2 * stage_rows);

    const gpu_task &task;
    row *memory;
    query_tile queries;
    gpu_view inputs[4]; /* q, k, v, bias */
    tile_range tiles, wave_tiles, whole_tiles;
    float scale;
    wave_type wave;

    DEVICE mma_block(const block &block, row *shared)
        : task(block.task), memory(shared), queries(find_queries<height>(block)),
          scale((float)task.attrs.attention.scale)
    {
        locate(inputs, task, queries.position, SLOT_IN0);
        tiles = scored_tiles<keys>(task, queries.top, height);
    }

    DEVICE void find_wave_tiles()
    {
        int64_t top = queries.top + wave.top();
        wave_tiles = scored_tiles<keys>(task, top, wave.height);
        whole_tiles = {(int)divide_up(visible_keys(task, top + wave.height - 1).begin, keys),
                       (int)(visible_keys(task, top).end / keys)};
    }

    DEVICE float unit() const
    {
        return is_plain ? scale : 1;
    }

    DEVICE row *stage_of(int tile)
    {
        return memory + ((tile - tiles.begin) & 1) * stage_rows;
    }

    DEVICE void start_tile(int tile)
    {
        if (tile >= tiles.end)
            return;
        int64_t first = (int64_t)tile * keys;
        start_rows<keys, head_size>(stage_of(tile), task, SLOT_IN1, inputs[1].data, first);
        start_rows<keys, head_size>(stage_of(tile) + keys, task, SLOT_IN2, inputs[2].data, first);
    }

    /* The first tile comes with the queries if they leave it a stage. */
    DEVICE void begin()
    {
        row *staged = memory + 2 * stage_rows - height;
        start_rows<height, head_size>(staged, task, SLOT_IN0, inputs[0].data, queries.top);
        if (height <= stage_rows)
            start_tile(tiles.begin);
        find_wave_tiles();
        await_copies();
        __syncthreads();

        wave.take_queries(staged);
        if (height > stage_rows) {
            __syncthreads();
            start_tile(tiles.begin);
        }
    }

    DEVICE void score(typename wave_type::weights &dots, int64_t first_key)
    {
        auto key_of = [](int j) { return j / 2 * 8 + j % 2; };
        gpu_view biases = task.operands[SLOT_IN3].first;
        biases.data = inputs[3].data;

        UNROLL for (int i = 0; i < wave.rows; i++)
        {
            scorer scorer(task, biases, queries.top + wave.query(i), first_key + wave.column(0),
                          keys);
            if (is_plain)
                scorer.hide(dots[i], key_of);
            else
                scorer.score(dots[i], scale, type, key_of);
        }
    }

    DEVICE void attend(int tile)
    {
        int64_t first_key = (int64_t)tile * keys;
        typename wave_type::weights weights = {};
        wave.multiply_keys(weights, stage_of(tile));
        if (!is_plain || !whole_tiles.holds(tile))
            score(weights, first_key);

        wave.weigh(weights, unit());
        if (!is_plain && task.attrs.attention.dropout_p != 0)
            wave.drop(weights, task, queries, first_key);
        wave.add_values(weights, stage_of(tile) + keys);
    }

    DEVICE void store()
    {
        __syncthreads();
        wave.finish(memory, task, queries, unit());
        __syncthreads();

        gpu_view out = at(operand_at(task, SLOT_OUT, queries.position), queries.top, 0);
        int rows = clamp_to(task.rows - queries.top, height);
        int width = (int)task.value_width;

        for_each_vector<height, head_size>([&](int i, int n) {
            if (i < rows && n * 8 < width)
                vector_at(at(out, i, 0).data + n * VECTOR_BYTES) = memory[i][n];
        });
    }

    DEVICE void run()
    {
        begin();
        NO_UNROLL for (int tile = tiles.begin; tile < tiles.end; tile++)
        {
            await_copies();
            __syncthreads(); /* this tile is here, and every wave has left the other stage */
            start_tile(tile + 1);
            if (wave_tiles.holds(tile))
                attend(tile);
        }
        store();
    }
};

/* A block takes `height` queries. Two stages of tiles fit the 48 KiB that need no asking. */
template <int head_size, int height, bool is_plain> DEVICE void mma_attention(const block &block)
{
    constexpr int strips = height / (16 * mma_waves);
    constexpr int keys = head_size <= 64 ? 64 : 32;
    __shared__ head_row<head_size> memory[4 * keys];

    if (block.task.operands[SLOT_OUT].first.dtype == DT_F16)
        mma_block<DT_F16, head_size, strips, keys, is_plain>(block, memory).run();
    else
        mma_block<DT_BF16, head_size, strips, keys, is_plain>(block, memory).run();
    if (!is_plain)
        store_dropout_mask(block.task, find_queries<height>(block), height);
}

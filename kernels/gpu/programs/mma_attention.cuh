/* mma_attention.cuh: flash attention on the tensor cores of sm_80 and later, in FP16 or BF16.
 *
 * After Dao, "FlashAttention-2" (2023). A wave has strips of 16 queries, which stay in its
 * registers with their scores and sums. The sums of one matrix instruction lie as the left operand
 * of the next must, so scores become weights where they are.
 *
 * Shared memory has two stages, each a tile of keys and one of values. The next is copied while
 * this one is multiplied, at one barrier a tile. The queries come in, and the output leaves,
 * through the same memory, so that the device's is touched only in whole vectors. The task must
 * have vectors and row strides of 32 bits, and a head is padded with zeros to the program's size.
 */
#pragma once

#include "kernels/gpu/programs/scores.cuh"

constexpr int mma_lanes = 32;
constexpr int mma_waves = BLOCK_THREADS / mma_lanes;

/* Two stages of tiles fit the 48 KiB that need no asking. */
template <int head_size> constexpr int mma_tile_keys = head_size <= 64 ? 64 : 32;

/* The spare vector makes the pitch odd, so that the 8 rows of a matrix lie in different banks. */
template <int head_size> using head_row = vector[head_size / 8 + 1];

/* A thread's share of the rows of q, k, v or out: one vector in every `down` of them. */
template <int head_size> struct row_share {
    static constexpr int across = head_size / 8, down = BLOCK_THREADS / across;

    char *data; /* in the thread's first row */
    uint32_t stride;
    int rows; /* that exist, from that one on; none if the head is too narrow to have the vector */

    static DEVICE int row()
    {
        return (int)(threadIdx.x / across);
    }

    static DEVICE int column()
    {
        return (int)(threadIdx.x % across);
    }

    static DEVICE row_share of(const gpu_view &head, int64_t height, int64_t width)
    {
        auto stride = (uint32_t)head.row_stride;
        return {head.data + (uint64_t)(uint32_t)row() * stride + column() * VECTOR_BYTES, stride,
                column() * 8 < (int)width ? (int)height - row() : 0};
    }

    /* Of `height` rows from `top` on, calls `visit` with each vector in shared memory, its address
     * in the device's, and whether it exists there. */
    template <int height, class Visitor>
    DEVICE void for_each(head_row<head_size> *shared, int top, Visitor visit) const
    {
        UNROLL for (int i = 0; i < height; i += down)
        {
            if (height >= down || row() < height)
                visit(shared[row() + i][column()], data + (uint64_t)(uint32_t)(top + i) * stride,
                      top + i < rows);
        }
    }

    /* With zeros past the edges. */
    template <int height> DEVICE void start_copies(head_row<head_size> *target, int top) const
    {
        for_each<height>(target, top, [](vector &to, char *from, bool exists) {
            start_copy(&to, from, exists);
        });
    }
};

/* One lane's part in its wave's queries. It has every eighth of them, and of each, two adjacent
 * columns in every eight. */
template <dtype type, int head_size, int strips, int keys> struct mma_wave {
    static constexpr int height = 16 * strips;
    static constexpr int rows = 2 * strips;
    using row = head_row<head_size>;
    using weights = floats<keys / 4>[rows];
    using key_share = ::key_share<keys / 4, 2, 8>;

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

    static DEVICE key_share own_keys(int first_key)
    {
        return {first_key + lane() % 4 * 2};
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

    /* After the first tiles an origin seldom has to move, which saves half of the arithmetic. */
    DEVICE void weigh(weights &scores, float rate)
    {
        int staying = 0;
        float offsets[rows];
        UNROLL for (int i = 0; i < rows; i++)
        {
            staying += softmaxes[i].can_stay(scores[i], rate);
            offsets[i] = softmaxes[i].origin * rate;
        }

        if (in_any_lane(staying < rows)) {
            UNROLL for (int i = 0; i < rows; i++)
            {
                float decay = softmaxes[i].move(scores[i], rate);
                UNROLL for (float &sum : sums[i].at) sum *= decay;
                offsets[i] = 0;
            }
        }
        UNROLL for (int i = 0; i < rows; i++) softmaxes[i].weigh(scores[i], rate, offsets[i]);
    }

    static DEVICE void drop(weights &all, const attention_task &task, const query_tile &queries,
                            int first_key)
    {
        UNROLL for (int i = 0; i < rows; i++)
        {
            unsigned kept = 0;
            NO_UNROLL for (int j = 0; j < keys / 4; j += 2)
            {
                int key = own_keys(first_key).first + key_share::distance(j);
                unsigned four = kept_keys(task, queries.position, queries.top + query(i), key & ~3);
                kept |= (four >> (key & 3) & 3) << j;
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

    DEVICE void finish(row *out, const attention_task &task, const query_tile &queries, float unit)
    {
        gpu_view lse = find_lse(task, queries);
        UNROLL for (int i = 0; i < rows; i++)
        {
            float factor = softmaxes[i].finish(task, lse, queries.top + query(i), unit);
            UNROLL for (int n = 0; n < head_size / 8; n++) out[query(i)][n].words[lane() % 4] =
                round_pair<type>(sums[i][2 * n] * factor, sums[i][2 * n + 1] * factor);
        }
    }
};

/* A plain task has no bias, dropout or hidden score, and a positive scale. Its dot products serve
 * as scores, in units of the scale, so a slice whose keys all a wave's queries see needs no pass
 * over them. It has programs of its own, since a bias and dropout would cause spills. */
template <dtype type, int head_size, int strips, int slice_keys, bool is_plain> struct mma_block {
    using wave_type = mma_wave<type, head_size, strips, slice_keys>;
    using row = head_row<head_size>;
    using share = row_share<head_size>;
    static constexpr int height = mma_waves * wave_type::height;
    static constexpr int keys = mma_tile_keys<head_size>, slices = keys / slice_keys;
    static constexpr int stage_rows = 2 * keys;
    static_assert(height <= 2 * stage_rows);

    const attention_task &task;
    row *memory;
    query_tile queries;
    gpu_view views[5];                           /* out, q, k, v, bias */
    interval tiles, scored_slices, whole_slices; /* the last two are the wave's */
    float rate;
    wave_type wave;

    DEVICE mma_block(const block_of<attention_task> &block, row *shared)
        : task(block.task), memory(shared), queries(find_queries<height>(block)),
          rate(unit() * log2_e)
    {
        locate(views, task, queries.position);

        int top = queries.top + wave.top();
        tiles = scored_tiles<keys>(task, queries.top, height);
        scored_slices =
            top < task.rows ? scored_tiles<slice_keys>(task, top, wave.height) : interval{};
        whole_slices = whole_tiles<slice_keys>(task, top, wave.height);
    }

    DEVICE float unit() const
    {
        return is_plain ? task.scoring.scale : 1;
    }

    /* Of a view whose address alone is kept, for want of registers. */
    DEVICE gpu_view head_of(gpu_slot slot) const
    {
        gpu_view head = task.operands[slot].first;
        head.data = views[slot].data;
        return head;
    }

    DEVICE row *stage_of(int tile)
    {
        return memory + (tile & 1) * stage_rows;
    }

    DEVICE void start_tile(int tile)
    {
        if (tile >= tiles.end)
            return;
        share::of(head_of(SLOT_IN1), task.columns, task.depth)
            .template start_copies<keys>(stage_of(tile), tile * keys);
        share::of(head_of(SLOT_IN2), task.columns, task.value_width)
            .template start_copies<keys>(stage_of(tile) + keys, tile * keys);
    }

    /* The first tile comes with the queries if they leave it a stage. */
    DEVICE void begin()
    {
        row *staged = height <= stage_rows ? stage_of(tiles.begin + 1) : memory;
        share::of(views[SLOT_IN0], task.rows, task.depth)
            .template start_copies<height>(staged, queries.top);
        if (height <= stage_rows)
            start_tile(tiles.begin);
        await_copies();
        __syncthreads();

        wave.take_queries(staged);
        if (height > stage_rows) {
            __syncthreads();
            start_tile(tiles.begin);
        }
    }

    DEVICE void attend(int slice)
    {
        int first_key = slice * slice_keys;
        const row *k_rows = stage_of((int)((unsigned)slice / slices)) + (unsigned)first_key % keys;
        typename wave_type::weights weights = {};
        wave.multiply_keys(weights, k_rows);

        auto own_keys = wave.own_keys(first_key);
        if (!is_plain) {
            UNROLL for (int i = 0; i < wave.rows; i++) own_keys.score(
                weights[i], task, queries.top + wave.query(i), head_of(SLOT_IN3), type);
        }
        if (!whole_slices.holds(slice)) {
            float hidden = is_plain ? -INFINITY : task.scoring.hidden_score;
            UNROLL for (int i = 0; i < wave.rows; i++)
                own_keys.hide(weights[i], task, queries.top + wave.query(i), hidden);
        }

        wave.weigh(weights, rate);
        if (!is_plain && task.attention.dropout_p != 0)
            wave.drop(weights, task, queries, first_key);
        wave.add_values(weights, k_rows + keys);
    }

    DEVICE void store()
    {
        __syncthreads();
        wave.finish(memory, task, queries, unit());
        __syncthreads();

        share::of(head_of(SLOT_OUT), task.rows, task.value_width)
            .template for_each<height>(memory, queries.top,
                                       [](vector &from, char *to, bool exists) {
                                           if (exists)
                                               vector_at(to) = from;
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
            NO_UNROLL for (int slice = tile * slices; slice < (tile + 1) * slices; slice++)
            {
                if (scored_slices.holds(slice))
                    attend(slice);
            }
        }
        store();
    }
};

/* A block takes `height` queries. A wave takes a tile in slices, which it has the registers for. */
template <int head_size, int height, int slice_keys, bool is_plain>
DEVICE void mma_attention(const block_of<attention_task> &block)
{
    constexpr int strips = height / (16 * mma_waves);
    __shared__ head_row<head_size> memory[4 * mma_tile_keys<head_size>];

    if (block.task.operands[SLOT_OUT].first.dtype == DT_F16)
        mma_block<DT_F16, head_size, strips, slice_keys, is_plain>(block, memory).run();
    else
        mma_block<DT_BF16, head_size, strips, slice_keys, is_plain>(block, memory).run();
    if (!is_plain)
        store_dropout_mask(block.task, find_queries<height>(block), height);
}

DEFINE_PROGRAM(mma_32_program, attention_task, mma_attention<32, MMA_QUERIES, 32, false>, 2)
DEFINE_PROGRAM(mma_64_program, attention_task, mma_attention<64, MMA_QUERIES, 32, false>, 2)
DEFINE_PROGRAM(mma_128_program, attention_task, mma_attention<128, MMA_QUERIES, 32, false>)
DEFINE_PROGRAM(mma_plain_16_program, attention_task, mma_attention<16, MMA_QUERIES, 32, true>, 3)
DEFINE_PROGRAM(mma_plain_32_program, attention_task, mma_attention<32, MMA_QUERIES, 32, true>, 3)
DEFINE_PROGRAM(mma_plain_64_program, attention_task, mma_attention<64, MMA_QUERIES, 64, true>, 2)
DEFINE_PROGRAM(mma_plain_64_tall_program, attention_task,
               mma_attention<64, MMA_TALL_QUERIES, 64, true>)
DEFINE_PROGRAM(mma_plain_128_program, attention_task, mma_attention<128, MMA_QUERIES, 32, true>)

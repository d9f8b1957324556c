#include "kernels/cpu/low_precision/bf16_attention.h"

#ifdef __x86_64__
#define ISA_NEEDS (CPU_AVX2 | CPU_AVX512 | CPU_BF16)
#define ISA_TARGET __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,avx512bf16")))

/* As in isa_avx512.c, which does the rest. */
#define LANES 16
#define TILE_ROWS 8
#define TILE_VECTORS 3

#define vec_add_products vec_add_pairs
#define SCALES_SCORES

#include "kernels/cpu/low_precision/bf16_vectors.h"
#include "kernels/cpu/micro/attend.h"

/* Lane i becomes the pair of numbers i and `distance + i`, of those of a and then of b. */
VECTOR_INLINE vec zip_halves(__m512i a, __m512i b, uint32_t distance)
{
    const vec_bits lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    vec_bits order = lanes | (lanes + distance) << 16;
    return (vec)_mm512_permutex2var_epi16(a, (__m512i)order, b);
}

VECTOR_FUNCTION void zip_rows(float *to, int64_t to_stride, struct block from)
{
    for (int64_t i = 0; i < from.rows; i += 2, to += to_stride) {
        const uint16_t *even = (const uint16_t *)from.data + i * from.stride;
        bool has_odd = i + 1 < from.rows;
        for (int64_t at = 0; at < from.columns; at += LANES) {
            __mmask32 wanted = first_halves(MIN(from.columns - at, LANES));
            __m512i a = _mm512_maskz_loadu_epi16(wanted, even + at);
            __m512i b = _mm512_maskz_loadu_epi16(has_odd ? wanted : 0,
                                                 even + at + (has_odd ? from.stride : 0));
            vec_store(to + at, zip_halves(a, b, 2 * LANES), LANES);
        }
    }
}

/* Each two keys' weights become one row of pairs. */
VECTOR_INLINE void zip_weights(const struct online_softmax *state, int64_t keys)
{
    float *scores = state->scores;
    for (int64_t key = 0, queries = state->queries; key < keys; key += 2) {
        for (int64_t q = 0; q < queries; q += LANES) {
            const float *even = scores + key * PANEL_COLUMNS + q;
            vec odd = key + 1 < keys ? vec_load(even + PANEL_COLUMNS, LANES) : vec_all(0);
            __m512i both = vec_round_to_bf16(vec_load(even, LANES), odd);
            vec_store(scores + key / 2 * PANEL_COLUMNS + q, zip_halves(both, both, LANES), LANES);
        }
    }
}

VECTOR_FUNCTION void add_zipped_values(struct online_softmax *state, const struct key_block *values)
{
    struct key_block pairs = *values;
    pairs.count = DIV_CEIL(values->count, 2);
    zip_weights(state, values->count);
    add_values(state, &pairs);
}

static bool accepts(const struct call *signature)
{
    int64_t head_size = signature->in[0].shape.dims[3];
    return signature->out[0].dtype == DT_BF16 && head_size > 0 && head_size % 2 == 0 &&
           signature->in[2].strides[3] == 1;
}

static enum status run(const struct launch *launch, struct error *err)
{
    (void)err;
    static const struct bf16_attention bf16 = {zip_rows, score_keys, add_zipped_values};
    attention_run_in_bf16(&isa_avx512, &bf16, launch);
    return ST_OK;
}

const struct kernel bf16_attention_kernel = {"attention", "flash_bf16", ISA_NEEDS, accepts,
                                             .run = run};
#endif

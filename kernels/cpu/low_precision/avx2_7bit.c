/* avx2_7bit.c: quantized_linear on AVX2 for weights of 7 bits, which is what a quantizer's
 * "reduced range" gives. The instruction that multiplies bytes as they are cannot saturate on them.
 */
#include <stdlib.h>

#include "kernels/cpu/low_precision/int8_isa.h"

#ifdef __x86_64__
#define ISA_TARGET __attribute__((target("avx2,fma,f16c")))

/* 10 sums, 2 vectors of b, a broadcast, a product and the ones. */
#define LANES 8
#define TILE_VECTORS 2
#define DOT_TERMS 4
#define DOT_ROWS 5

/* Two products with 255 then come to at most 32,640. */
#define LARGEST_WEIGHT 64

#include "kernels/cpu/micro/avx2.h"

#include "kernels/cpu/drivers.h"
#include "kernels/cpu/low_precision/bytes.h"
#include "kernels/cpu/low_precision/panels.h"

VECTOR_INLINE vec_bits vec_load_terms(const int8_t *from)
{
    return (vec_bits)_mm256_loadu_si256((const void *)from);
}

VECTOR_INLINE vec_bits vec_dot(vec_bits sums, vec_bits a, vec_bits b)
{
    __m256i pairs = _mm256_maddubs_epi16((__m256i)a, (__m256i)b);
    return sums + (vec_bits)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}

static bool accepts(const struct call *signature)
{
    struct block w = block_of_tensor(&signature->in[1], 0);
    if (w.dtype != DT_I8)
        return false;

    /* A weight that is broadcast could have any size, so each stored number is read only once. */
    const int8_t *numbers = w.data;
    for (int64_t k = 0; k < (w.stride == 0 ? 1 : w.rows); k++)
        for (int64_t j = 0; j < (w.step == 0 ? 1 : w.columns); j++)
            if (abs(numbers[k * w.stride + j * w.step]) > LARGEST_WEIGHT)
                return false;
    return true;
}

static enum status prepare(struct device *device, const struct call *signature, void **state,
                           struct error *err)
{
    static const struct int8_isa int8 = {
        .panel_columns = PANEL_COLUMNS,
        .terms = DOT_TERMS,
        .stage_terms = stage_terms,
        .quantize_terms = quantize_terms,
        .multiply_bytes = multiply_bytes,
        .round_to_steps = round_to_steps,
    };
    return quantized_linear_prepare(&int8, device, signature, state, err);
}

const struct kernel avx2_7bit_linear = {
    "quantized_linear", "7bit_avx2",     CPU_AVX2,         accepts, prepare,
    panels_release,     WEIGHT_AND_BIAS, .run = panels_run};
#endif

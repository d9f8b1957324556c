/* dequantize.c: what the bytes of each block type mean, a block at a time. */
#include <math.h>
#include <string.h>

#include "base/dtype.h"
#include "base/macros.h"
#include "kernels/blocks/formats.h"
#include "kernels/blocks/matrix.h"

const int8_t iq4_codes[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                              1,    13,   25,  38,  53,  69,  89,  113};
const int8_t mxfp4_codes[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

static uint16_t load_16(const uint8_t *bytes)
{
    return (uint16_t)(bytes[0] | bytes[1] << 8);
}

static float load_f16(const uint8_t *bytes)
{
    return f16_to_float(load_16(bytes));
}

/* Number i of an array of numbers of `bits` bits. They fill the lowest bits of `width` bytes, then
 * the next bits of the same bytes, and when those are full, go on to the next `width` bytes. */
static inline int field(const uint8_t *bytes, int bits, int width, int i)
{
    int layer = i / width;
    int layers = 8 / bits;
    return bytes[layer / layers * width + i % width] >> (layer % layers * bits) & ((1 << bits) - 1);
}

/* Blocks of 32 */

static void dequantize_q4_0(const struct q4_0 *block, float *out)
{
    float scale = load_f16(block->scale);
    for (int i = 0; i < 32; i++)
        out[i] = scale * (float)(field(block->nibbles, 4, 16, i) - 8);
}

static void dequantize_q4_1(const struct q4_1 *block, float *out)
{
    float scale = load_f16(block->scale);
    float offset = load_f16(block->offset);
    for (int i = 0; i < 32; i++)
        out[i] = scale * (float)field(block->nibbles, 4, 16, i) + offset;
}

static int five_bits(const uint8_t *nibbles, const uint8_t *fifth_bits, int i)
{
    return field(nibbles, 4, 16, i) | field(fifth_bits, 1, 1, i) << 4;
}

static void dequantize_q5_0(const struct q5_0 *block, float *out)
{
    float scale = load_f16(block->scale);
    for (int i = 0; i < 32; i++)
        out[i] = scale * (float)(five_bits(block->nibbles, block->fifth_bits, i) - 16);
}

static void dequantize_q5_1(const struct q5_1 *block, float *out)
{
    float scale = load_f16(block->scale);
    float offset = load_f16(block->offset);
    for (int i = 0; i < 32; i++)
        out[i] = scale * (float)five_bits(block->nibbles, block->fifth_bits, i) + offset;
}

static void dequantize_q8_0(const struct q8_0 *block, float *out)
{
    float scale = load_f16(block->scale);
    for (int i = 0; i < 32; i++)
        out[i] = scale * (float)block->codes[i];
}

static void look_up(const uint8_t *nibbles, const int8_t *codes, float scale, float *out)
{
    for (int i = 0; i < 32; i++)
        out[i] = scale * (float)codes[field(nibbles, 4, 16, i)];
}

static void dequantize_iq4_nl(const struct iq4_nl *block, float *out)
{
    look_up(block->nibbles, iq4_codes, load_f16(block->scale), out);
}

static void dequantize_mxfp4(const struct mxfp4 *block, float *out)
{
    look_up(block->nibbles, mxfp4_codes, ldexpf(1, block->exponent - 128), out);
}

/* Blocks of 256 */

static void dequantize_q2_k(const struct q2_k *block, float *out)
{
    float scale = load_f16(block->scale);
    float offset = load_f16(block->offset);
    for (int i = 0; i < 256; i++) {
        int factors = block->factors[i / 16];
        out[i] = scale * (float)(factors & 15) * (float)field(block->bit_pairs, 2, 32, i) -
                 offset * (float)(factors >> 4);
    }
}

static void dequantize_q3_k(const struct q3_k *block, float *out)
{
    float scale = load_f16(block->scale);
    for (int i = 0; i < 256; i++) {
        int factor =
            field(block->low_factors, 4, 8, i / 16) | field(block->high_factors, 2, 4, i / 16) << 4;
        int code = field(block->bit_pairs, 2, 32, i) | field(block->third_bits, 1, 32, i) << 2;
        out[i] = scale * (float)(factor - 32) * (float)(code - 4);
    }
}

/* Q4_K and Q5_K have factors of 6 bits for the scale (0) and the offset (1). Those of the first
 * four parts fill the low bits of 8 bytes, whose top bits complete the others' nibbles. */
static float six_bit_factor(const uint8_t *factors, int which, int part)
{
    int byte = factors[4 * which + part % 4];
    if (part < 4)
        return (float)(byte & 63);
    return (float)((factors[4 + part] >> 4 * which & 15) | byte >> 6 << 4);
}

static void dequantize_q4_k(const struct q4_k *block, float *out)
{
    for (int part = 0; part < 8; part++) {
        float scale = load_f16(block->scale) * six_bit_factor(block->factors, 0, part);
        float offset = load_f16(block->offset) * six_bit_factor(block->factors, 1, part);
        for (int i = 32 * part; i < 32 * (part + 1); i++)
            out[i] = scale * (float)field(block->nibbles, 4, 32, i) - offset;
    }
}

static void dequantize_q5_k(const struct q5_k *block, float *out)
{
    for (int part = 0; part < 8; part++) {
        float scale = load_f16(block->scale) * six_bit_factor(block->factors, 0, part);
        float offset = load_f16(block->offset) * six_bit_factor(block->factors, 1, part);
        for (int i = 32 * part; i < 32 * (part + 1); i++) {
            int code = field(block->nibbles, 4, 32, i) | field(block->fifth_bits, 1, 32, i) << 4;
            out[i] = scale * (float)code - offset;
        }
    }
}

static void dequantize_q6_k(const struct q6_k *block, float *out)
{
    float scale = load_f16(block->scale);
    for (int i = 0; i < 256; i++) {
        int code = field(block->nibbles, 4, 64, i) | field(block->bit_pairs, 2, 32, i) << 4;
        int factor = (int)block->factors[i / 16];
        out[i] = scale * (float)factor * (float)(code - 32);
    }
}

static void dequantize_iq4_xs(const struct iq4_xs *block, float *out)
{
    const uint8_t *nibbles = block->nibbles;
    for (int part = 0; part < 8; part++, nibbles += 16, out += 32) {
        int factor = field(block->low_factors, 4, 1, part) | field(block->high_factors, 2, 1, part)
                                                                 << 4;
        look_up(nibbles, iq4_codes, load_f16(block->scale) * (float)(factor - 32), out);
    }
}

static void dequantize_block(enum block_type type, const void *block, float *out)
{
    /* clang-format off */
    switch (type) {
    case BLOCK_F32:    memcpy(out, block, sizeof *out); break;
    case BLOCK_F16:    *out = load_f16(block); break;
    case BLOCK_BF16:   *out = bf16_to_float(load_16(block)); break;
    case BLOCK_Q4_0:   dequantize_q4_0(block, out); break;
    case BLOCK_Q4_1:   dequantize_q4_1(block, out); break;
    case BLOCK_Q5_0:   dequantize_q5_0(block, out); break;
    case BLOCK_Q5_1:   dequantize_q5_1(block, out); break;
    case BLOCK_Q8_0:   dequantize_q8_0(block, out); break;
    case BLOCK_IQ4_NL: dequantize_iq4_nl(block, out); break;
    case BLOCK_MXFP4:  dequantize_mxfp4(block, out); break;
    case BLOCK_Q2_K:   dequantize_q2_k(block, out); break;
    case BLOCK_Q3_K:   dequantize_q3_k(block, out); break;
    case BLOCK_Q4_K:   dequantize_q4_k(block, out); break;
    case BLOCK_Q5_K:   dequantize_q5_k(block, out); break;
    case BLOCK_Q6_K:   dequantize_q6_k(block, out); break;
    case BLOCK_IQ4_XS: dequantize_iq4_xs(block, out); break;
    case BLOCK_TYPE_COUNT: break;
    }
    /* clang-format on */
}

void blocks_dequantize(enum block_type type, const void *blocks, int64_t count, float *out)
{
    const struct block_type_info *info = &block_type_table[type];
    const uint8_t *block = blocks;
    for (int64_t i = 0; i < count; i += info->weights, block += info->size_bytes)
        dequantize_block(type, block, out + i);
}

/* Quantizing */

/* NaN if any is: the bits of magnitudes are in their order, with NaN last. */
static float largest_magnitude(const float *weights)
{
    int32_t largest = 0;
    for (int i = 0; i < 32; i++) {
        int32_t bits;
        memcpy(&bits, &weights[i], sizeof bits);
        largest = MAX(largest, bits & INT32_MAX);
    }

    float magnitude;
    memcpy(&magnitude, &largest, sizeof magnitude);
    return magnitude;
}

/* As roundf(), in a form that compilers vectorize. */
static int8_t round_to_code(float value)
{
    const float just_under_half = 0x1.fffffep-2F;
    return (int8_t)(int32_t)(value + copysignf(just_under_half, value));
}

/* It gives the same bytes as GGUF's own tools. */
void blocks_quantize_q8_0(const float *weights, int64_t count, void *out)
{
    for (struct q8_0 *to = out; count > 0; count -= 32, weights += 32) {
        float scale = largest_magnitude(weights) / 127;
        uint16_t half = f16_from_double(scale);
        struct q8_0 block = {.scale = {(uint8_t)half, (uint8_t)(half >> 8)}};

        if (isnormal(scale)) {
            float inverse = 1 / scale;
            for (int i = 0; i < 32; i++)
                block.codes[i] = round_to_code(weights[i] * inverse);
        }
        *to++ = block;
    }
}

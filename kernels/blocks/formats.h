/* formats.h: the fields of GGUF's quantized blocks. They are all bytes, so a block may lie
 * anywhere.
 *
 * A weight is a small integer, its code, times a scale, and in some types plus an offset. The types
 * of 256 weights give each part of 16 or 32 a small factor, by which it multiplies the block's
 * scale. A field of two bytes is FP16 unless noted. dequantize.c says where each code lies. */
#pragma once

#include <stdint.h>

/* The most in any block. Every type's count divides it. */
#define BLOCK_MAX_WEIGHTS 256

struct q4_0 {
    uint8_t scale[2], nibbles[16];
};

struct q4_1 {
    uint8_t scale[2], offset[2], nibbles[16];
};

struct q5_0 {
    uint8_t scale[2], fifth_bits[4], nibbles[16];
};

struct q5_1 {
    uint8_t scale[2], offset[2], fifth_bits[4], nibbles[16];
};

struct q8_0 {
    uint8_t scale[2];
    int8_t codes[32];
};

struct iq4_nl {
    uint8_t scale[2], nibbles[16];
};

struct mxfp4 {
    uint8_t exponent, nibbles[16]; /* the scale is 2 to the power of exponent - 128 */
};

struct q2_k {
    uint8_t factors[16], bit_pairs[64], scale[2], offset[2];
};

struct q3_k {
    uint8_t third_bits[32], bit_pairs[64], low_factors[8], high_factors[4], scale[2];
};

struct q4_k {
    uint8_t scale[2], offset[2], factors[12], nibbles[128];
};

struct q5_k {
    uint8_t scale[2], offset[2], factors[12], fifth_bits[32], nibbles[128];
};

struct q6_k {
    uint8_t nibbles[128], bit_pairs[64];
    int8_t factors[16];
    uint8_t scale[2];
};

struct iq4_xs {
    uint8_t scale[2], high_factors[2] /* of 2 bits each */, low_factors[4], nibbles[128];
};

/* The codes that nibbles stand for in the two IQ4 types, and in MXFP4. */
extern const int8_t iq4_codes[16], mxfp4_codes[16];

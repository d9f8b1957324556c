/* unpack.h: brings a run of 32 weights of any quantized type to one form, for a strip of rows.
 *
 * Each function here is its namesake in kernels/blocks/dequantize.c with a row in each lane, and
 * four codes in a lane's bytes. It takes a block, and the number of a run within it. */
#pragma once

#include "kernels/blocks/formats.h"
#include "kernels/cpu/blocks/lanes.h"

#define RUN_TERMS 32
#define RUN_WORDS (RUN_TERMS / 4)

/* All that a product needs to know about a type, once it is unpacked. */
enum code_form {
    CODES_OF_4,      /* bits, unsigned, with an offset */
    CODES_OF_5,      /* likewise */
    CODES_IN_HALVES, /* up to 6 bits, and each 16 have their own scale and offset */
    CODES_SIGNED,    /* 8 bits, with no offset */
};

#define QUANTIZED_TYPE_LIST(X)                \
    /* name, format, runs in a block, form */ \
    X(Q4_0, q4_0, 1, CODES_OF_4)              \
    X(Q4_1, q4_1, 1, CODES_OF_4)              \
    X(Q5_0, q5_0, 1, CODES_OF_5)              \
    X(Q5_1, q5_1, 1, CODES_OF_5)              \
    X(Q8_0, q8_0, 1, CODES_SIGNED)            \
    X(IQ4_NL, iq4_nl, 1, CODES_SIGNED)        \
    X(MXFP4, mxfp4, 1, CODES_SIGNED)          \
    X(Q2_K, q2_k, 8, CODES_IN_HALVES)         \
    X(Q3_K, q3_k, 8, CODES_IN_HALVES)         \
    X(Q4_K, q4_k, 8, CODES_OF_4)              \
    X(Q5_K, q5_k, 8, CODES_OF_5)              \
    X(Q6_K, q6_k, 8, CODES_IN_HALVES)         \
    X(IQ4_XS, iq4_xs, 8, CODES_SIGNED)

/* A weight is code * scale + offset. */
struct weight_run {
    vec scales[2], offsets[2];
    vec_bits codes[2 * RUN_WORDS]; /* half of these are room to widen them in */
};

/* Replaces each byte, which is below 16, with that entry of the table. */
VECTOR_INLINE vec_bits vec_look_up(const int8_t table[16], vec_bits bytes);

#define AT(format, field) offsetof(struct format, field)

VECTOR_INLINE vec to_floats(vec_bits integers)
{
    return __builtin_convertvector((vec_mask)integers, vec);
}

/* Of each byte in a word of an array: the `bits` bits from `shift` on. */
VECTOR_INLINE vec_bits byte_fields(struct strip strip, size_t array, int word, int shift, int bits)
{
    return strip_word(strip, array + 4 * (size_t)word) >> shift & 0x01010101U * ((1U << bits) - 1);
}

/* The same, moved up to bit `place`. */
VECTOR_INLINE vec_bits high_fields(struct strip strip, size_t array, int word, int shift, int bits,
                                   int place)
{
    vec_bits words = strip_word(strip, array + 4 * (size_t)word);
    words = shift < place ? words << (place - shift) : words >> (shift - place);
    return words & (0x01010101U * ((1U << bits) - 1)) << place;
}

/* The `bits` bits from `shift` on of one byte of an array. */
VECTOR_INLINE vec_bits one_field(struct strip strip, size_t array, int byte, int shift, int bits)
{
    return strip_word(strip, array + (size_t)(byte & ~3)) >> (8 * (byte & 3) + shift) &
           ((1U << bits) - 1);
}

/* Blocks of 32 */

/* The run is in the low nibbles of 16 bytes, and then in the high ones. */
VECTOR_INLINE void unpack_nibbles(struct weight_run *w, struct strip strip, size_t nibbles)
{
    EACH(RUN_WORDS, w->codes[j] = byte_fields(strip, nibbles, j % 4, j / 4 * 4, 4));
}

VECTOR_INLINE void add_fifth_bits(struct weight_run *w, struct strip strip, size_t fifth_bits)
{
    EACH(RUN_WORDS, w->codes[j] |= high_fields(strip, fifth_bits, 0, j, 1, 4));
}

VECTOR_INLINE void look_up_codes(struct weight_run *w, const int8_t *table)
{
    EACH(RUN_WORDS, w->codes[j] = vec_look_up(table, w->codes[j]));
}

VECTOR_INLINE void set_scale(struct weight_run *w, int half, vec scale, vec offset)
{
    w->scales[half] = scale;
    w->offsets[half] = offset;
}

/* For a type whose code `zero` stands for 0. */
VECTOR_INLINE void set_centred_scale(struct weight_run *w, int half, vec scale, float zero)
{
    set_scale(w, half, scale, scale * -zero);
}

VECTOR_INLINE void unpack_q4_0(struct weight_run *w, struct strip strip, int run)
{
    (void)run;
    unpack_nibbles(w, strip, AT(q4_0, nibbles));
    set_centred_scale(w, 0, strip_f16(strip, AT(q4_0, scale)), 8);
}

VECTOR_INLINE void unpack_q4_1(struct weight_run *w, struct strip strip, int run)
{
    (void)run;
    unpack_nibbles(w, strip, AT(q4_1, nibbles));
    set_scale(w, 0, strip_f16(strip, AT(q4_1, scale)), strip_f16(strip, AT(q4_1, offset)));
}

VECTOR_INLINE void unpack_q5_0(struct weight_run *w, struct strip strip, int run)
{
    (void)run;
    unpack_nibbles(w, strip, AT(q5_0, nibbles));
    add_fifth_bits(w, strip, AT(q5_0, fifth_bits));
    set_centred_scale(w, 0, strip_f16(strip, AT(q5_0, scale)), 16);
}

VECTOR_INLINE void unpack_q5_1(struct weight_run *w, struct strip strip, int run)
{
    (void)run;
    unpack_nibbles(w, strip, AT(q5_1, nibbles));
    add_fifth_bits(w, strip, AT(q5_1, fifth_bits));
    set_scale(w, 0, strip_f16(strip, AT(q5_1, scale)), strip_f16(strip, AT(q5_1, offset)));
}

VECTOR_INLINE void unpack_q8_0(struct weight_run *w, struct strip strip, int run)
{
    (void)run;
    EACH(RUN_WORDS, w->codes[j] = byte_fields(strip, AT(q8_0, codes), j, 0, 8));
    w->scales[0] = strip_f16(strip, AT(q8_0, scale));
}

VECTOR_INLINE void unpack_iq4_nl(struct weight_run *w, struct strip strip, int run)
{
    (void)run;
    unpack_nibbles(w, strip, AT(iq4_nl, nibbles));
    look_up_codes(w, iq4_codes);
    w->scales[0] = strip_f16(strip, AT(iq4_nl, scale));
}

VECTOR_INLINE void unpack_mxfp4(struct weight_run *w, struct strip strip, int run)
{
    (void)run;
    unpack_nibbles(w, strip, AT(mxfp4, nibbles));
    look_up_codes(w, mxfp4_codes);

    /* The two least scales are subnormal. */
    vec_bits exponents = (vec_bits)vec_from_bytes(strip_piece(strip, AT(mxfp4, exponent), 1));
    w->scales[0] = vec_select((vec_mask)exponents < 2, (vec)((exponents + 1) << 21),
                              (vec)((exponents - 1) << 23));
}

/* Blocks of 256 */

VECTOR_INLINE void unpack_q2_k(struct weight_run *w, struct strip strip, int run)
{
    EACH(RUN_WORDS,
         w->codes[j] = byte_fields(strip, AT(q2_k, bit_pairs), run / 4 * 8 + j, run % 4 * 2, 2));

    for (int half = 0; half < 2; half++) {
        vec scale = to_floats(one_field(strip, AT(q2_k, factors), 2 * run + half, 0, 4));
        vec offset = to_floats(one_field(strip, AT(q2_k, factors), 2 * run + half, 4, 4));
        set_scale(w, half, scale * strip_f16(strip, AT(q2_k, scale)),
                  offset * -strip_f16(strip, AT(q2_k, offset)));
    }
}

VECTOR_INLINE void unpack_q3_k(struct weight_run *w, struct strip strip, int run)
{
    EACH(RUN_WORDS,
         w->codes[j] = byte_fields(strip, AT(q3_k, bit_pairs), run / 4 * 8 + j, run % 4 * 2, 2) |
                       high_fields(strip, AT(q3_k, third_bits), j, run, 1, 2));

    for (int half = 0; half < 2; half++) {
        int part = 2 * run + half;
        vec_bits factors = one_field(strip, AT(q3_k, low_factors), part % 8, part / 8 * 4, 4) |
                           one_field(strip, AT(q3_k, high_factors), part % 4, part / 4 * 2, 2) << 4;
        set_centred_scale(w, half, to_floats(factors - 32) * strip_f16(strip, AT(q3_k, scale)), 4);
    }
}

VECTOR_INLINE vec six_bit_factors(struct strip strip, int which, int run)
{
    size_t factors = AT(q4_k, factors);
    int byte = 4 * which + run % 4;
    return to_floats(run < 4 ? one_field(strip, factors, byte, 0, 6)
                             : one_field(strip, factors, 4 + run, 4 * which, 4) |
                                   one_field(strip, factors, byte, 6, 2) << 4);
}

/* Q5_K starts as Q4_K does. */
VECTOR_INLINE void unpack_k_nibbles(struct weight_run *w, struct strip strip, size_t nibbles,
                                    int run)
{
    EACH(RUN_WORDS, w->codes[j] = byte_fields(strip, nibbles, run / 2 * 8 + j, run % 2 * 4, 4));
    set_scale(w, 0, six_bit_factors(strip, 0, run) * strip_f16(strip, AT(q4_k, scale)),
              six_bit_factors(strip, 1, run) * -strip_f16(strip, AT(q4_k, offset)));
}

VECTOR_INLINE void unpack_q4_k(struct weight_run *w, struct strip strip, int run)
{
    unpack_k_nibbles(w, strip, AT(q4_k, nibbles), run);
}

VECTOR_INLINE void unpack_q5_k(struct weight_run *w, struct strip strip, int run)
{
    unpack_k_nibbles(w, strip, AT(q5_k, nibbles), run);
    EACH(RUN_WORDS, w->codes[j] |= high_fields(strip, AT(q5_k, fifth_bits), j, run, 1, 4));
}

VECTOR_INLINE void unpack_q6_k(struct weight_run *w, struct strip strip, int run)
{
    EACH(RUN_WORDS,
         w->codes[j] = byte_fields(strip, AT(q6_k, nibbles), run / 4 * 16 + run % 2 * 8 + j,
                                   run % 4 / 2 * 4, 4) |
                       high_fields(strip, AT(q6_k, bit_pairs), run / 4 * 8 + j, run % 4 * 2, 2, 4));

    for (int half = 0; half < 2; half++) {
        vec_bits word = strip_word(strip, AT(q6_k, factors) + (size_t)(run / 2 * 4));
        vec_mask factors = (vec_mask)(word << (24 - 8 * (run % 2 * 2 + half))) >> 24;
        set_centred_scale(w, half, to_floats((vec_bits)factors) * strip_f16(strip, AT(q6_k, scale)),
                          32);
    }
}

VECTOR_INLINE void unpack_iq4_xs(struct weight_run *w, struct strip strip, int run)
{
    unpack_nibbles(w, strip, AT(iq4_xs, nibbles) + 16 * (size_t)run);
    look_up_codes(w, iq4_codes);

    vec_bits high = vec_widen_halves(strip_half(strip, AT(iq4_xs, high_factors))) >> 2 * run & 3;
    vec_bits factors =
        one_field(strip, AT(iq4_xs, low_factors), run / 2, run % 2 * 4, 4) | high << 4;
    w->scales[0] = to_floats(factors - 32) * strip_f16(strip, AT(iq4_xs, scale));
}

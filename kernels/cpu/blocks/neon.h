/* neon.h: what both of AArch64's instruction sets do alike with block matrices. */
#pragma once

#define LANES 4

/* 24 sums or 12 fit the 32 registers, beside the weights and the terms. */
#define FLOAT_ROWS 6
#define CODE_ROWS 3

#define KEEP_IN_REGISTER(sums) __asm__("" : "+w"(sums))

#include "kernels/cpu/micro/neon.h"

#include "kernels/cpu/blocks/variant.h"

VECTOR_INLINE vec_bits vec_look_up(const int8_t table[16], vec_bits bytes)
{
    return (vec_bits)vqtbl1q_s8(vld1q_s8(table), (uint8x16_t)bytes);
}

VECTOR_INLINE vec_bits vec_widen_halves(vec_halves halves)
{
    return vmovl_u16(halves);
}

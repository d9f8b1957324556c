/* lanes.h: reads a panel with one of its rows in each lane. A vector's worth of rows is a strip. */
#pragma once

#include "base/macros.h"
#include "kernels/cpu/blocks/block_isa.h"
#include "kernels/cpu/micro/vector.h"

#define STRIPS (PANEL_ROWS / LANES)

/* How far ahead of their use weights are asked for. It is more than a panel's largest blocks take,
 * since some types have their scale at the end. */
#define PREFETCH_BYTES 4096

/* Each 16-bit number, in the low half of a lane. */
VECTOR_INLINE vec_bits vec_widen_halves(vec_halves halves);

/* What lies past a matrix's end is never read, and a prefetch cannot fault. */
VECTOR_INLINE void prefetch_weights(const uint8_t *now, size_t size_bytes)
{
    EACH((int)DIV_CEIL(size_bytes, CACHE_LINE_BYTES),
         __builtin_prefetch(now + PREFETCH_BYTES + (size_t)j * CACHE_LINE_BYTES));
}

/* The blocks of one strip. Offsets are those within one block, as a file has it. */
struct strip {
    const uint8_t *blocks;
    size_t first_lane;
};

VECTOR_INLINE struct strip strip_of(const uint8_t *blocks, int number)
{
    return (struct strip){blocks, (size_t)number * LANES};
}

VECTOR_INLINE const uint8_t *strip_piece(struct strip strip, size_t offset, size_t size)
{
    return strip.blocks + PANEL_ROWS * offset + strip.first_lane * size;
}

VECTOR_INLINE vec_bits strip_word(struct strip strip, size_t offset)
{
    vec_bits words;
    memcpy(&words, strip_piece(strip, offset, 4), sizeof words);
    return words;
}

VECTOR_INLINE vec_halves strip_half(struct strip strip, size_t offset)
{
    vec_halves halves;
    memcpy(&halves, strip_piece(strip, offset, 2), sizeof halves);
    return halves;
}

VECTOR_INLINE vec strip_f16(struct strip strip, size_t offset)
{
    return vec_from_f16(strip_half(strip, offset));
}

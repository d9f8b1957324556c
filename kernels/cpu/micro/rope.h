/* rope.h: the micro-kernel that turns a head. Both orders of pairs round alike. */
#pragma once

#include "base/macros.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/micro/vector.h"

/* Turns `count` pairs from pair i on, or a vector of them if there are as many. */
VECTOR_INLINE void rotate_halves(struct head_rotation head, int64_t i, int64_t count)
{
    vec cosines = vec_load(head.cosines + i, count), sines = vec_load(head.sines + i, count);
    vec a = vec_load(head.x + i, count), b = vec_load(head.x + head.pairs + i, count);
    vec_store(head.y + i, a * cosines - b * sines, count);
    vec_store(head.y + head.pairs + i, b * cosines + a * sines, count);
}

VECTOR_INLINE void rotate_vector(struct head_rotation head, int64_t at, int64_t count, vec cosines,
                                 vec sines)
{
    vec x = vec_load(head.x + at, count);
    vec_store(head.y + at, x * cosines + vec_swap(x, 1) * sines, count);
}

VECTOR_INLINE void rotate_neighbours(struct head_rotation head, int64_t i, int64_t count)
{
    vec cosines = vec_load(head.cosines + i, count), sines = vec_load(head.sines + i, count);
    rotate_vector(head, 2 * i, 2 * count, vec_zip_low(cosines, cosines),
                  vec_zip_low(-sines, sines));
    if (2 * count > LANES)
        rotate_vector(head, 2 * i + LANES, 2 * count - LANES, vec_zip_high(cosines, cosines),
                      vec_zip_high(-sines, sines));
}

VECTOR_FUNCTION void rotate(const struct head_rotation *rotation, int64_t length)
{
    const struct head_rotation head = *rotation;
    for (int64_t i = 0; i < head.pairs; i += LANES)
        if (head.is_interleaved)
            rotate_neighbours(head, i, head.pairs - i);
        else
            rotate_halves(head, i, head.pairs - i);

    for (int64_t i = 2 * head.pairs; i < length; i += LANES)
        vec_store(head.y + i, vec_load(head.x + i, length - i), length - i);
}

/* rms_norm.h: the micro-kernel that scales a row by its root mean square. */
#pragma once

#include "kernels/cpu/isa.h"
#include "kernels/cpu/micro/vector.h"

VECTOR_FUNCTION void normalize_rms(const struct row_norm *row, int64_t length)
{
    const struct row_norm norm = *row;

    vec squares[GROUP];
    int64_t at = 0;
    EACH(GROUP, squares[j] = vec_all(0));
    for (; at + GROUP * LANES <= length; at += GROUP * LANES) {
        vec x[GROUP];
        EACH(GROUP, x[j] = vec_load(norm.x + at + j * LANES, LANES));
        EACH(GROUP, squares[j] = vec_fma(x[j], x[j], squares[j]));
    }
    for (; at < length; at += LANES) {
        vec x = vec_load(norm.x + at, length - at);
        squares[0] = vec_fma(x, x, squares[0]);
    }
    float factor = 1 / sqrtf(vec_sum(group_sum(squares, GROUP)) / (float)length + norm.epsilon);

    for (int64_t i = 0; i < length; i += LANES) {
        vec normal = vec_load(norm.x + i, length - i) * factor;
        vec_store(norm.y + i, normal * vec_load(norm.scale + i, length - i), length - i);
    }
}

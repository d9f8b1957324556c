/* rows.h: the micro-kernels that pass over rows. kernels/cpu/isa.h says what each computes. */
#pragma once

#include <float.h>

#include "kernels/cpu/isa.h"
#include "kernels/cpu/micro/functions.h"

/* `function` is a constant, so that one case remains. */
VECTOR_INLINE vec vec_apply(enum function function, vec a, vec b)
{
    switch (function) {
    case FN_NEG:
        return -a;
    case FN_ABS:
        return vec_abs(a);
    case FN_RELU:
        return vec_max(vec_all(0), a + b);
    case FN_EXP:
        return vec_exp(a);
    case FN_ERF:
        return vec_erf(a);
    case FN_TANH:
        return vec_tanh(a + b);
    case FN_SIGMOID:
        return vec_sigmoid(a);
    case FN_GELU:
        return vec_gelu(a + b);
    case FN_GELU_TANH:
        return vec_gelu_tanh(a + b);
    case FN_SUB:
        return a - b;
    case FN_MUL:
        return a * b;
    case FN_DIV:
        return a / b;
    case FN_MIN:
        return -vec_max_or_nan(-a, -b);
    case FN_MAX:
        return vec_max_or_nan(a, b);
    case FN_ROUND:
        return vec_round(a);
    case FN_HARD_SWISH:
        return a * (vec_clamp(a + 3, 0, 6) * (1.0F / 6));
    case FN_SQRT:
        return vec_sqrt(a);
    default:
        return a + b;
    }
}

VECTOR_INLINE void map_vector(enum function function, struct row_map map, int64_t i, int64_t count)
{
    vec a = map.factor * vec_load(map.a + i, count);
    vec b = map.b ? vec_load(map.b + i, count) : vec_all(-0.0F);
    vec_store(map.y + i, vec_apply(function, a, b), count);
}

VECTOR_INLINE void map_with(enum function function, struct row_map map, int64_t length)
{
    int64_t i = 0;
    for (; i + LANES <= length; i += LANES)
        map_vector(function, map, i, LANES);
    if (i < length)
        map_vector(function, map, i, length - i);
}

VECTOR_FUNCTION void map(const struct row_map *map, int64_t length)
{
    _Static_assert(COUNT_OF(mapped_functions) <= 32, "or the choice is made for each vector");
    UNROLLED
    for (size_t i = 0; i < COUNT_OF(mapped_functions); i++)
        if (map->function == mapped_functions[i])
            map_with(mapped_functions[i], *map, length);
}

VECTOR_FUNCTION void choose(float *y, const float *condition, const float *a, const float *b,
                            int64_t length)
{
    for (int64_t i = 0; i < length; i += LANES) {
        vec_mask is_true = vec_load(condition + i, length - i) != 0;
        vec chosen = vec_select(is_true, vec_load(a + i, length - i), vec_load(b + i, length - i));
        vec_store(y + i, chosen, length - i);
    }
}

VECTOR_FUNCTION void accumulate(double *sums, const float *x, int64_t stride, int64_t rows,
                                int64_t columns)
{
    typedef double vec_wide __attribute__((vector_size(8 * LANES)));

    for (int64_t j = 0; j < columns; j += LANES) {
        vec_wide sum;
        memcpy(&sum, sums + j, sizeof sum);
        for (int64_t i = 0; i < rows; i++)
            sum += __builtin_convertvector(vec_load(x + i * stride + j, columns - j), vec_wide);
        memcpy(sums + j, &sum, sizeof sum);
    }
}

VECTOR_FUNCTION void normalize(const struct row_norm *row, int64_t length)
{
    const struct row_norm norm = *row;

    vec sums = vec_all(0);
    for (int64_t i = 0; i < length; i += LANES) {
        vec x = vec_load(norm.x + i, length - i);
        if (norm.residual)
            x += vec_load(norm.residual + i, length - i);
        vec_store(norm.y + i, x, length - i);
        sums += x;
    }
    float mean = vec_sum(sums) / (float)length;

    vec squares = vec_all(0);
    for (int64_t i = 0; i < length; i += LANES) {
        vec centred = vec_keep(vec_load(norm.y + i, length - i) - mean, length - i, 0);
        squares = vec_fma(centred, centred, squares);
    }
    float factor = 1 / sqrtf(vec_sum(squares) / (float)length + norm.epsilon);

    for (int64_t i = 0; i < length; i += LANES) {
        vec normal = (vec_load(norm.y + i, length - i) - mean) * factor;
        vec bias = norm.bias ? vec_load(norm.bias + i, length - i) : vec_all(0);
        vec_store(norm.y + i, vec_fma(normal, vec_load(norm.scale + i, length - i), bias),
                  length - i);
    }
}

VECTOR_FUNCTION float largest(const float *x, int64_t length)
{
    vec lanes = vec_all(-INFINITY);
    for (int64_t i = 0; i < length; i += LANES)
        lanes = vec_max(vec_keep(vec_load(x + i, length - i), length - i, -INFINITY), lanes);
    return vec_largest(lanes);
}

/* A running f32 sum of this many terms errs by 2e-6 at worst, which is when they are all equal. */
#define TERMS_PER_SUM 64

VECTOR_FUNCTION double exponentiate(float *y, const float *x, float largest, int64_t length)
{
    double total = 0;
    for (int64_t i = 0; i < length;) {
        vec sums = vec_all(0);
        for (int term = 0; term < TERMS_PER_SUM && i < length; term++, i += LANES) {
            vec weights = vec_exp_weight(vec_load(x + i, length - i) - largest);
            vec_store(y + i, weights, length - i);
            sums += vec_keep(weights, length - i, 0);
        }
        total += vec_sum(sums);
    }
    return total;
}

VECTOR_INLINE void scale_lanes(float *matrix, int64_t rows, vec factors)
{
    for (int64_t i = 0; i < rows; i++, matrix += PANEL_COLUMNS)
        vec_store(matrix, vec_load(matrix, LANES) * factors, LANES);
}

VECTOR_FUNCTION void scale_queries(float *matrix, int64_t rows, const float *factors,
                                   int64_t queries)
{
    for (int64_t q = 0; q < queries; q += LANES)
        scale_lanes(matrix + q, rows, vec_load(factors + q, LANES));
}

/* Each lane is a query, so no step reduces across lanes. */
VECTOR_FUNCTION void weigh_scores(struct online_softmax *state, float *scores, int64_t keys)
{
    for (int64_t q = 0; q < state->queries; q += LANES) {
        vec before = vec_load(state->largest + q, LANES);
        vec top = before;
        for (int64_t j = 0; j < keys; j++)
            top = vec_max(vec_load(scores + j * PANEL_COLUMNS + q, LANES), top);
        vec_store(state->largest + q, top, LANES);

        /* A query that has seen only -inf must get weights of 0, and not exp(-inf + inf). */
        top = vec_max(vec_all(-FLT_MAX), top);
        vec total = vec_all(0);
        for (float *at = scores + q; at < scores + keys * PANEL_COLUMNS; at += PANEL_COLUMNS) {
            vec weights = vec_exp_weight(vec_load(at, LANES) - top);
            vec_store(at, weights, LANES);
            total += weights;
        }

        vec correction = vec_exp_weight(before - top);
        for (int i = 0; i < LANES; i++)
            state->total[q + i] = state->total[q + i] * correction[i] + total[i];
        scale_lanes(state->sums + q, state->sum_rows, correction);
    }
}

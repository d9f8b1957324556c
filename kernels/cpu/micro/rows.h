/* rows.h: the micro-kernels that pass over rows. kernels/cpu/isa.h says what each computes. */
#pragma once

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
    case FN_SIN:
    case FN_COS:
        return vec_sine(a, function == FN_COS);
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
    int64_t at = 0;
    bool has_groups = (function == FN_GELU || function == FN_SIGMOID) && !map.b;
    for (; has_groups && at + GROUP * LANES <= length; at += GROUP * LANES) {
        vec x[GROUP];
        EACH(GROUP, x[j] = map.factor * vec_load(map.a + at + j * LANES, LANES));
        if (function == FN_GELU)
            group_gelu(x, GROUP);
        else
            group_sigmoid(x, GROUP);
        EACH(GROUP, vec_store(map.y + at + j * LANES, x[j], LANES));
    }
    for (; at + LANES <= length; at += LANES)
        map_vector(function, map, at, LANES);
    if (at < length)
        map_vector(function, map, at, length - at);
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

/* GCC keeps a vector that is wider than a register in memory, so doubles come in two halves. */
typedef double vec_doubles __attribute__((vector_size(sizeof(vec))));

VECTOR_INLINE vec_doubles half_as_doubles(vec floats, int half)
{
    vec_doubles doubles = {0};
    EACH(LANES / 2, doubles[j] = floats[half * LANES / 2 + j]);
    return doubles;
}

VECTOR_FUNCTION void accumulate(double *sums, const float *x, int64_t stride, int64_t rows,
                                int64_t columns)
{
    for (int64_t at = 0; at < columns; at += LANES) {
        vec_doubles halves[2];
        EACH(2, memcpy(&halves[j], sums + at + j * LANES / 2, sizeof *halves));
        for (int64_t row = 0; row < rows; row++) {
            vec terms = vec_load(x + row * stride + at, columns - at);
            halves[0] += half_as_doubles(terms, 0);
            halves[1] += half_as_doubles(terms, 1);
        }
        EACH(2, memcpy(sums + at + j * LANES / 2, &halves[j], sizeof *halves));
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
    vec tops[GROUP];
    EACH(GROUP, tops[j] = vec_all(-INFINITY));
    for (; length >= GROUP * LANES; length -= GROUP * LANES, x += GROUP * LANES)
        EACH(GROUP, tops[j] = vec_max(vec_load(x + j * LANES, LANES), tops[j]));

    vec top = vec_all(-INFINITY);
    for (int64_t i = 0; i < length; i += LANES)
        top = vec_max(vec_keep(vec_load(x + i, length - i), length - i, -INFINITY), top);
    EACH(GROUP, top = vec_max(tops[j], top));
    return vec_largest(top);
}

/* A running f32 sum of this many terms errs by 2e-6 at worst, which is when they are all equal. */
#define TERMS_PER_SUM 64

VECTOR_FUNCTION double exponentiate(float *y, const float *x, float largest, int64_t length)
{
    double total = 0;
    int64_t at = 0;
    while (at < length) {
        vec sums = vec_all(0);
        int terms = 0;
        for (; terms < TERMS_PER_SUM && at + GROUP * LANES <= length;
             terms++, at += GROUP * LANES) {
            vec weights[GROUP];
            EACH(GROUP, weights[j] = vec_load(x + at + j * LANES, LANES) - largest);
            group_exp_weight(weights, GROUP);
            EACH(GROUP, vec_store(y + at + j * LANES, weights[j], LANES));
            sums += group_sum(weights, GROUP);
        }
        for (; terms < TERMS_PER_SUM && at < length; terms++, at += LANES) {
            vec weights = vec_load(x + at, length - at) - largest;
            group_exp_weight(&weights, 1);
            vec_store(y + at, weights, length - at);
            sums += vec_keep(weights, length - at, 0);
        }
        total += vec_sum(sums);
    }
    return total;
}

/* A row's three passes wait for each other, so each is made over a few rows in turn. */
#define ROWS_PER_PASS 8

VECTOR_FUNCTION void softmax(const struct softmax_rows *rows)
{
    const struct softmax_rows s = *rows;
    for (int64_t first = 0; first < s.rows; first += ROWS_PER_PASS) {
        int64_t count = MIN(s.rows - first, ROWS_PER_PASS);
        const float *x = s.x + first * s.x_stride;
        float *y = s.y + first * s.y_stride;
        float tops[ROWS_PER_PASS], factors[ROWS_PER_PASS];

        for (int64_t i = 0; i < count; i++)
            tops[i] = largest(x + i * s.x_stride, s.length);
        for (int64_t i = 0; i < count; i++)
            factors[i] = (float)(1 / exponentiate(y + i * s.y_stride, x + i * s.x_stride, tops[i],
                                                  s.length));
        for (int64_t i = 0; i < count; i++, y += s.y_stride)
            map_with(FN_COPY, (struct row_map){.y = y, .a = y, .factor = factors[i]}, s.length);
    }
}

/* vector.h: the vectors that micro-kernels are written in, of LANES floats.
 *
 * Arithmetic and comparisons are C's operators, through the vector extension of GCC and Clang. The
 * file that includes this one defines LANES, the tile's size and ISA_TARGET before, and the
 * functions that are only declared here after. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#define VECTOR_FUNCTION static ISA_TARGET
#define VECTOR_INLINE static inline __attribute__((always_inline)) ISA_TARGET

/* Before a loop of at most 32 rounds, whose count is a constant once it is inlined. With
 * AddressSanitizer's checks, unrolled tiles would take minutes to compile. */
#if defined(__SANITIZE_ADDRESS__)
#define UNROLLED
#elif defined(__clang__)
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif

/* Runs a statement for each j up to a constant. */
#define EACH(count, statement)                     \
    do {                                           \
        UNROLLED for (int j = 0; j < (count); j++) \
        {                                          \
            statement;                             \
        }                                          \
    } while (0)

/* Runs a statement for each vector j of each row i of a tile, whose size is a constant. */
#define FOR_TILE(rows, vectors, statement)                                  \
    do {                                                                    \
        UNROLLED for (int i = 0; i < (rows); i++) EACH(vectors, statement); \
    } while (0)

/* A long chain of operations on one vector leaves the processor waiting. It does not look far
 * enough ahead to overlap several chains, so functions named group_ take each step on up to GROUP
 * vectors at once. Their count is a constant. */
#define GROUP (2 * TILE_VECTORS)

#define LOG_LANES __builtin_ctz(LANES)
#define PANEL_COLUMNS (TILE_VECTORS * LANES)

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t vec_mask __attribute__((vector_size(4 * LANES))); /* what a comparison gives */
typedef uint32_t vec_bits __attribute__((vector_size(4 * LANES)));
typedef uint16_t vec_halves __attribute__((vector_size(2 * LANES)));
typedef uint8_t vec_bytes __attribute__((vector_size(LANES)));

/* a * b + c, with one rounding where the machine can. */
VECTOR_INLINE vec vec_fma(vec a, vec b, vec c);

/* Both give b if either is NaN. */
VECTOR_INLINE vec vec_max(vec a, vec b);
VECTOR_INLINE vec vec_min(vec a, vec b);

VECTOR_INLINE vec vec_sqrt(vec value);

/* For 0 < count < LANES. The other lanes load as 0. */
VECTOR_INLINE vec vec_load_part(const float *from, int64_t count);
VECTOR_INLINE void vec_store_part(float *to, vec value, int64_t count);

/* The low or the high halves of a and b, interleaved: a[0], b[0], a[1], b[1], ... */
VECTOR_INLINE vec vec_zip_low(vec a, vec b);
VECTOR_INLINE vec vec_zip_high(vec a, vec b);

VECTOR_INLINE vec_mask vec_from_bytes(const uint8_t bytes[LANES]);
VECTOR_INLINE vec vec_from_f16(vec_halves halves);
VECTOR_INLINE vec_halves vec_to_f16(vec value);

/* For an instruction set of four lanes that cannot mask a load or a store. */
#ifdef LACKS_MASKS
VECTOR_INLINE vec vec_load_part(const float *from, int64_t count)
{
    float lanes[LANES - 1] = {0};
    UNROLLED
    for (int i = 0; i < LANES - 1; i++)
        if (i < count)
            memcpy(&lanes[i], from + i, sizeof *lanes);
    return (vec){lanes[0], lanes[1], lanes[2]};
}

VECTOR_INLINE void vec_store_part(float *to, vec value, int64_t count)
{
    UNROLLED
    for (int i = 0; i < LANES - 1; i++)
        if (i < count)
            memcpy(to + i, &(float){value[i]}, sizeof *to);
}
#endif

VECTOR_INLINE vec vec_all(float value)
{
    return value - (vec){0}; /* unlike adding 0, this keeps the sign of a zero */
}

VECTOR_INLINE vec_bits vec_all_bits(const void *from)
{
    uint32_t bits;
    memcpy(&bits, from, sizeof bits);
    return bits | (vec_bits){0};
}

VECTOR_INLINE vec vec_select(vec_mask mask, vec a, vec b)
{
    return (vec)((mask & (vec_mask)a) | (~mask & (vec_mask)b));
}

VECTOR_INLINE vec vec_abs(vec value)
{
    return (vec)((vec_mask)value & INT32_MAX);
}

/* NaN if either is. */
VECTOR_INLINE vec vec_max_or_nan(vec a, vec b)
{
    return vec_select(vec_abs(a) <= INFINITY, vec_max(a, b), a);
}

/* Passes NaN on. */
VECTOR_INLINE vec vec_clamp(vec value, float low, float high)
{
    return vec_min(vec_all(high), vec_max(vec_all(low), value));
}

VECTOR_INLINE vec_mask vec_first_lanes(int64_t count)
{
    vec_mask lanes = {0};
    UNROLLED
    for (int i = 0; i < LANES; i++)
        lanes[i] = i;
    return lanes < (int32_t)count;
}

/* The first `count` elements, or a whole vector if there are as many. Any alignment will do. */
VECTOR_INLINE vec vec_load(const float *from, int64_t count)
{
    if (count < LANES)
        return vec_load_part(from, count);

    vec value;
    memcpy(&value, from, sizeof value);
    return value;
}

VECTOR_INLINE void vec_store(float *to, vec value, int64_t count)
{
    if (count < LANES)
        vec_store_part(to, value, count);
    else
        memcpy(to, &value, sizeof value);
}

/* The first `count` lanes, with `filler` in the rest. */
VECTOR_INLINE vec vec_keep(vec value, int64_t count, float filler)
{
    return count < LANES ? vec_select(vec_first_lanes(count), value, vec_all(filler)) : value;
}

/* Each lane trades places with the one a constant power of two away. It compiles to a shuffle. */
VECTOR_INLINE vec vec_swap(vec value, int distance)
{
    vec swapped = value;
    EACH(LANES, swapped[j] = value[j ^ distance]);
    return swapped;
}

VECTOR_INLINE float vec_sum(vec value)
{
    EACH(LOG_LANES, value += vec_swap(value, 1 << j));
    return value[0];
}

VECTOR_INLINE float vec_largest(vec value)
{
    EACH(LOG_LANES, value = vec_max(vec_swap(value, 1 << j), value));
    return value[0];
}

VECTOR_INLINE vec group_sum(const vec *values, int count)
{
    vec sum = values[0];
    EACH(count - 1, sum += values[j + 1]);
    return sum;
}

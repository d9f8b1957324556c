/* philox.h: attention's dropout, from the counter-based generator Philox4x32-10.
 *
 * Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3" (2011). The header is C and also
 * compiles as device code, so that every back end drops the same positions. */
#pragma once

#include <stdint.h>

#if defined(__CUDACC__) || defined(__HIPCC__)
#define PHILOX_FUNCTION static inline __host__ __device__
#else
#define PHILOX_FUNCTION static inline
#endif

struct philox_block {
    uint32_t words[4];
};

PHILOX_FUNCTION struct philox_block philox(struct philox_block counter, uint64_t key)
{
    uint32_t key_low = (uint32_t)key;
    uint32_t key_high = (uint32_t)(key >> 32);

    for (int round = 0; round < 10; round++) {
        uint64_t first = UINT64_C(0xd2511f53) * counter.words[0];
        uint64_t second = UINT64_C(0xcd9e8d57) * counter.words[2];

        counter.words[0] = (uint32_t)(second >> 32) ^ counter.words[1] ^ key_low;
        counter.words[1] = (uint32_t)second;
        counter.words[2] = (uint32_t)(first >> 32) ^ counter.words[3] ^ key_high;
        counter.words[3] = (uint32_t)first;
        key_low += 0x9e3779b9;
        key_high += 0xbb67ae85;
    }
    return counter;
}

/* The draws for the aligned group of four keys that holds `key`, whose own is words[key % 4].
 * `row` is (b * Hq + h) * Sq + i, and `keys` is Sk. */
PHILOX_FUNCTION struct philox_block dropout_draws(uint64_t seed, uint64_t offset, int64_t row,
                                                  int64_t keys, int64_t key)
{
    uint64_t n = offset + (uint64_t)row * (uint64_t)((keys + 3) / 4) + (uint64_t)(key / 4);
    struct philox_block counter = {{(uint32_t)n, (uint32_t)(n >> 32), 0, 0}};
    return philox(counter, seed);
}

/* A position is kept if its draw is at least this. */
PHILOX_FUNCTION uint32_t dropout_threshold(double p)
{
    return (uint32_t)(p * 4294967296.0);
}

/* block_type.h: the ways in which a language model's weights are stored. These are GGUF's.
 *
 * A row of weights is a whole number of blocks. A quantized block holds small integers and their
 * scales, and a float is a block of one weight. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BLOCK_TYPE_LIST(X)                     \
    /* name, number in GGUF, weights, bytes */ \
    X(F32, 0, 1, 4)                            \
    X(F16, 1, 1, 2)                            \
    X(BF16, 30, 1, 2)                          \
    X(Q4_0, 2, 32, 18)                         \
    X(Q4_1, 3, 32, 20)                         \
    X(Q5_0, 6, 32, 22)                         \
    X(Q5_1, 7, 32, 24)                         \
    X(Q8_0, 8, 32, 34)                         \
    X(IQ4_NL, 20, 32, 18)                      \
    X(MXFP4, 39, 32, 17)                       \
    X(Q2_K, 10, 256, 84)                       \
    X(Q3_K, 11, 256, 110)                      \
    X(Q4_K, 12, 256, 144)                      \
    X(Q5_K, 13, 256, 176)                      \
    X(Q6_K, 14, 256, 210)                      \
    X(IQ4_XS, 23, 256, 136)

#define BLOCK_TYPE_ENUM(name, gguf, weights, bytes) BLOCK_##name,
enum block_type {
    BLOCK_TYPE_LIST(BLOCK_TYPE_ENUM) BLOCK_TYPE_COUNT,
};

struct block_type_info {
    const char *name;
    uint32_t gguf;
    int64_t weights;
    size_t size_bytes;
};

extern const struct block_type_info block_type_table[BLOCK_TYPE_COUNT];

static inline bool block_type_is_quantized(enum block_type type)
{
    return block_type_table[type].weights > 1;
}

/* Of so many weights, which make whole blocks. */
static inline size_t block_type_bytes(enum block_type type, int64_t weights)
{
    return (size_t)(weights / block_type_table[type].weights) * block_type_table[type].size_bytes;
}

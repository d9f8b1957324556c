/* tile_unit.h: AMX's instructions in plain C, as Intel's manual defines them. What would fault on a
 * processor aborts here. */
#pragma once

#include "tests/unit/kernels/modelled/intrinsics.h"

#ifdef __x86_64__
#include <stdbool.h>
#include <stdlib.h>

#define TILE_REGISTERS 8

typedef uint32_t model_words __attribute__((vector_size(sizeof(union lanes))));

static _Thread_local struct {
    bool is_configured;
    union lanes tiles[TILE_REGISTERS][16];
    int products_until_fault; /* if positive: that product leaves one sum wrong */
} unit;

/* Only whole tiles are modelled. */
static inline void model_configure(const void *config)
{
    uint8_t expected[64] = {1};
    for (int i = 0; i < TILE_REGISTERS; i++) {
        expected[16 + 2 * i] = sizeof(union lanes);
        expected[48 + i] = COUNT_OF(*unit.tiles);
    }
    if (memcmp(config, expected, sizeof expected) != 0)
        abort();

    memset(unit.tiles, 0, sizeof unit.tiles);
    unit.is_configured = true;
}

static inline union lanes *model_tile(int number)
{
    if (!unit.is_configured || number >= TILE_REGISTERS)
        abort();
    return unit.tiles[number];
}

static inline void model_tile_load(int tile, const void *from, int64_t stride_bytes)
{
    for (int row = 0; row < 16; row++)
        memcpy(&model_tile(tile)[row], (const char *)from + row * stride_bytes,
               sizeof(union lanes));
}

static inline void model_tile_store(int tile, void *to, int64_t stride_bytes)
{
    for (int row = 0; row < 16; row++)
        memcpy((char *)to + row * stride_bytes, &model_tile(tile)[row], sizeof(union lanes));
}

static inline void model_tile_bytes(union lanes *sums, const union lanes *a, const union lanes *b)
{
    for (int m = 0; m < 16; m++) {
        uint32_t parts[16 * 4] = {0};
        for (int k = 0; k < 16; k++) {
            const union lanes terms = {.integers = (__m512i)(a[m].u32[k] | (model_words){0})};
            for (int i = 0; i < 16 * 4; i++)
                parts[i] += (uint32_t)(terms.u8[i] * b[k].i8[i]);
        }
        for (int i = 0; i < 16 * 4; i++)
            sums[m].u32[i / 4] += parts[i];
    }
}

/* The even products and the odd ones are summed apart. A double holds each product exactly. */
static inline void model_tile_bf16(union lanes *sums, const union lanes *a, const union lanes *b)
{
    double right[16][32];
    for (int i = 0; i < 16 * 32; i++)
        right[i / 32][i % 32] = flushed(bf16_to_float(b[i / 32].u16[i % 32]));

    for (int m = 0; m < 16; m++) {
        float parts[2][16] = {0};
        for (int k = 0; k < 32; k++) {
            double left = flushed(bf16_to_float(a[m].u16[k]));
            for (int n = 0; n < 16; n++)
                parts[k % 2][n] =
                    flushed((float)(left * right[k / 2][2 * n + k % 2] + parts[k % 2][n]));
        }
        for (int n = 0; n < 16; n++)
            sums[m].f32[n] = flushed(sums[m].f32[n] + flushed(parts[0][n] + parts[1][n]));
    }
}

static inline void model_tile_product(int sums, int a, int b,
                                      void (*add)(union lanes *, const union lanes *,
                                                  const union lanes *))
{
    if (sums == a || sums == b || a == b)
        abort();
    add(model_tile(sums), model_tile(a), model_tile(b));

    if (unit.products_until_fault > 0 && --unit.products_until_fault == 0)
        model_tile(sums)[15].u32[15] ^= 1U << 22;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#undef _tile_dpbf16ps
#undef _tile_dpbusd
#undef _tile_loadd
#undef _tile_stored
#undef _tile_zero
#define _tile_dpbf16ps(sums, a, b) model_tile_product(sums, a, b, model_tile_bf16)
#define _tile_dpbusd(sums, a, b) model_tile_product(sums, a, b, model_tile_bytes)
#define _tile_loadconfig model_configure
#define _tile_loadd model_tile_load
#define _tile_release() (unit.is_configured = false)
#define _tile_stored model_tile_store
#define _tile_zero(tile) memset(model_tile(tile), 0, sizeof *unit.tiles)
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#endif

/* instructions.h: the functions of kernels/gpu/programs/instructions.cuh, from the PTX manual. C++.
 *
 * Layouts are written as the manual's formulas have them, under "Matrix Fragments for mma.m16n8k16
 * with floating point type" and "ldmatrix", and share nothing with the programs that rely on them.
 * Approximations are as bad as the manual allows, and a copy lands as late as it may. */
#pragma once

#include <float.h>
#include <math.h>
#include <string.h>

#include "kernels/gpu/task.h"
#include "tests/emulator/emulator.h"

inline int wave_width()
{
    return emulator_self.wave_width;
}

inline char *settled(char *address)
{
    return address;
}

/* Two units of the last place too small, unless it is a whole power. */
inline float fast_exp2(float x)
{
    float power = exp2f(x) * (x == floorf(x) ? 1 : 1 - 0x1p-23F);
    return power < FLT_MIN ? 0 : power;
}

constexpr bool has_tanh_instruction = true;

inline float rough_tanh(float x)
{
    return tanhf(x) * (1 - 0x1p-11F);
}

template <dtype type> inline uint32_t round_pair(float low, float high)
{
    auto round = type == DT_F16 ? f16_from_double : bf16_from_double;
    return round(low) | (uint32_t)round(high) << 16;
}

/* The host would forgive a misaligned access. */
template <class T> inline T *in_global_memory(T *address)
{
    if ((uintptr_t)address % alignof(T) != 0)
        emulator_fail("an access is misaligned");
    return address;
}

namespace emulated
{

constexpr unsigned warp_lanes = 32;
constexpr size_t row_bytes = 16;

struct pending_copies {
    struct {
        void *to;
        const void *from; /* NULL for zeros */
    } list[32];
    size_t count;
};

inline pending_copies copies[BLOCK_THREADS];

inline void check_row(const void *address)
{
    if ((uintptr_t)address % row_bytes != 0)
        emulator_fail("a row of 16 bytes is misaligned");
}

inline unsigned lane()
{
    if (emulator_self.wave_width != warp_lanes)
        emulator_fail("a matrix instruction needs waves of 32");
    return emulator_self.thread.x % warp_lanes;
}

/* Where a wave's lanes put their operands together. There are two, used in turn, since one lane
 * goes on to the next instruction before the others have read this one's. */
template <class Operands> inline Operands &next_table()
{
    static Operands tables[2];
    static bool turns[BLOCK_THREADS];
    bool &turn = turns[emulator_self.thread.x];
    turn = !turn;
    return tables[turn];
}

/* Element i of a fragment, from the low bits up. */
template <dtype type> inline float element(const uint32_t *fragment, unsigned i)
{
    uint16_t bits = (uint16_t)(fragment[i / 2] >> i % 2 * 16);
    return type == DT_F16 ? f16_to_float(bits) : bf16_to_float(bits);
}

/* Tensor cores truncate their sums: Fasi et al., "Numerical behavior of NVIDIA tensor cores". */
inline float round_towards_zero(double value)
{
    auto nearest = (float)value;
    return isfinite(nearest) && fabs((double)nearest) > fabs(value) ? nextafterf(nearest, 0)
                                                                    : nearest;
}

} // namespace emulated

inline bool in_any_lane(bool condition)
{
    auto &votes = emulated::next_table<bool[emulated::warp_lanes]>();
    votes[emulated::lane()] = condition;
    emulator_meet_wave();
    return memchr(votes, true, sizeof votes) != nullptr;
}

/* Until it lands, the target holds NaNs, which shows anyone who still reads it or does not wait. */
inline void start_copy(void *to, const void *from, bool exists)
{
    emulated::pending_copies &own = emulated::copies[emulator_self.thread.x];
    emulated::check_row(to);
    emulated::check_row(from);
    if (own.count == sizeof own.list / sizeof *own.list)
        emulator_fail("copies are started and never awaited");

    own.list[own.count++] = {to, exists ? from : nullptr};
    memset(to, 0xff, emulated::row_bytes);
}

inline void await_copies()
{
    emulated::pending_copies &own = emulated::copies[emulator_self.thread.x];
    for (size_t i = 0; i < own.count; i++) {
        if (own.list[i].from)
            memcpy(own.list[i].to, own.list[i].from, emulated::row_bytes);
        else
            memset(own.list[i].to, 0, emulated::row_bytes);
    }
    own.count = 0;
}

template <bool is_transposed> inline void load_matrices(uint32_t (&pairs)[4], const void *row)
{
    auto &matrices = emulated::next_table<uint16_t[4][8][8]>();
    unsigned lane = emulated::lane();
    emulated::check_row(row);
    memcpy(matrices[lane / 8][lane % 8], row, emulated::row_bytes);
    emulator_meet_wave();

    for (int m = 0; m < 4; m++) {
        auto at = [&](unsigned i, unsigned j) -> uint32_t {
            return is_transposed ? matrices[m][j][i] : matrices[m][i][j];
        };
        pairs[m] = at(lane / 4, lane % 4 * 2) | at(lane / 4, lane % 4 * 2 + 1) << 16;
    }
}

template <dtype type>
__attribute__((noinline)) inline void multiply_matrices(float *upper, float *lower,
                                                        const uint32_t (&a)[4], const uint32_t *b)
{
    struct operands {
        float a[16][16], b[16][8];
    };
    operands &whole = emulated::next_table<operands>();
    unsigned group = emulated::lane() >> 2;
    unsigned in_group = emulated::lane() % 4;

    for (unsigned i = 0; i < 8; i++) {
        unsigned row = i < 2 || (4 <= i && i < 6) ? group : group + 8;
        whole.a[row][in_group * 2 + (i & 1) + (i < 4 ? 0 : 8)] = emulated::element<type>(a, i);
    }
    for (unsigned i = 0; i < 4; i++)
        whole.b[in_group * 2 + (i & 1) + (i < 2 ? 0 : 8)][group] = emulated::element<type>(b, i);
    emulator_meet_wave();

    for (unsigned i = 0; i < 4; i++) {
        float &result = (i < 2 ? upper : lower)[i & 1];
        double sum = result;
        for (unsigned k = 0; k < 16; k++)
            sum += whole.a[i < 2 ? group : group + 8][k] * whole.b[k][in_group * 2 + (i & 1)];
        result = emulated::round_towards_zero(sum);
    }
}

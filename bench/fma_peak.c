#include "bench/fma_peak.h"

#include <math.h>
#include <stdbool.h>

#include "base/clock.h"

#define RUNS 300
#define ROUNDS 60000

/* Independent chains cover the latency of the FMA units: two on x86-64, and up to four on AArch64.
 * They are assembly because a compiler would drop or merge them. */
#ifdef __x86_64__
#define CHAINS 12
#define FMA_LOOP(kind)                                                                      \
    __asm__ volatile("vzeroall; mov %0, %%ecx\n"                                            \
                     "1: .irp chain,0,1,2,3,4,5,6,7,8,9,10,11\n"                            \
                     "vfmadd231ps %%" kind "15, %%" kind "15, %%" kind "\\chain\n"          \
                     ".endr; dec %%ecx; jnz 1b; vzeroupper"                                 \
                     :                                                                      \
                     : "i"(ROUNDS)                                                          \
                     : "ecx", "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", \
                       "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", \
                       "xmm15")
#else
#define CHAINS 16
#endif

static bool run_chains(int lanes)
{
#ifdef __x86_64__
    if (lanes == 16)
        FMA_LOOP("zmm");
    if (lanes == 8)
        FMA_LOOP("ymm");
    return lanes == 16 || lanes == 8;
#elif defined(__aarch64__)
    if (lanes == 4)
        __asm__ volatile("movi v0.4s, 0; mov x9, %0\n"
                         "1: .irp chain,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
                         "fmla v\\chain\\().4s, v0.4s, v0.4s\n"
                         ".endr; subs x9, x9, 1; b.ne 1b"
                         :
                         : "i"(ROUNDS)
                         : "x9", "cc", "v0", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23",
                           "v24", "v25", "v26", "v27", "v28", "v29", "v30", "v31");
    return lanes == 4;
#else
    (void)lanes;
    return false;
#endif
}

double fma_peak_flops(int lanes)
{
    double best = INFINITY;
    for (int run = 0; run < RUNS; run++) {
        uint64_t start_ns = clock_now_ns();
        if (!run_chains(lanes))
            return 0;
        best = fmin(best, 1e-9 * (double)(clock_now_ns() - start_ns));
    }
    return 2.0 * CHAINS * lanes * ROUNDS / best;
}

double fma_best_peak_flops(void)
{
#ifdef __x86_64__
    return fmax(fma_peak_flops(__builtin_cpu_supports("avx512f") ? 16 : 0),
                fma_peak_flops(__builtin_cpu_supports("fma") ? 8 : 0));
#else
    return fma_peak_flops(4);
#endif
}

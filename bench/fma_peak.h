/* fma_peak.h: how many FLOP/s of FP32 one core gives when it does nothing but fused products. */
#pragma once

/* The best of many short runs on vectors of `lanes` floats: 16 or 8 on x86-64, and 4 on AArch64.
 * The caller has checked that the processor has them. Any other width gives 0. */
double fma_peak_flops(int lanes);

/* The best for any width that this processor has, or 0 if none can be measured. */
double fma_best_peak_flops(void);

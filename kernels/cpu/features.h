/* features.h: what the processor can do, and how much of that the daemon may use. */
#pragma once

#include "base/status.h"

/* Bits of the device's `features`. */
enum cpu_feature {
    CPU_AVX2 = 1 << 0,   /* with FMA and F16C */
    CPU_AVX512 = 1 << 1, /* F, DQ, BW and VL */
    CPU_VNNI = 1 << 2,   /* AVX-512's */
    CPU_NEON = 1 << 3,
    CPU_ADDERS = 1 << 4,  /* vector adders beside the FMA units: AMD's Zen 3 and later */
    CPU_DOTPROD = 1 << 5, /* Arm's */
    CPU_BF16 = 1 << 6,    /* AVX-512's */
    CPU_AMX = 1 << 7,     /* tiles, with their products of bytes and of BF16 */
};

struct cpu_level {
    const char *name; /* as TENSORD_CPU_ISA spells it */
    unsigned features;
};

/* All that the processor has, or the lesser level that TENSORD_CPU_ISA names. CPU_ADDERS is part
 * of no level: it goes with any that has AVX2, and TENSORD_CPU_PAIRS turns it on or off. */
MUST_CHECK enum status cpu_choose_level(struct cpu_level *out, struct error *err);

/* The values of --precision that these features have faster instructions for, in words for the log.
 * NULL if there are none. */
const char *cpu_faster_precisions(unsigned features);

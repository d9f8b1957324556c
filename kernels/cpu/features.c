#include "kernels/cpu/features.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "base/macros.h"

#define ISA_VARIABLE "TENSORD_CPU_ISA"

/* Best first. */
static const struct cpu_level levels[] = {
    {"vnni", CPU_AVX2 | CPU_AVX512 | CPU_VNNI},
    {"avx512", CPU_AVX2 | CPU_AVX512},
    {"avx2", CPU_AVX2},
    {"neon", CPU_NEON},
    {"portable", 0},
};

/* The compiler's tests also ask whether the system saves the registers. Clang has none for F16C. */
static unsigned detect_features(void)
{
#ifdef __x86_64__
    unsigned words[4] = {0};
    __get_cpuid(1, &words[0], &words[1], &words[2], &words[3]);
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !(words[2] & bit_F16C))
        return 0;

    bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    if (!has_avx512)
        return CPU_AVX2;
    return CPU_AVX2 | CPU_AVX512 | (__builtin_cpu_supports("avx512vnni") ? CPU_VNNI : 0);
#elif defined(__aarch64__)
    return CPU_NEON;
#else
    return 0;
#endif
}

enum status cpu_choose_level(struct cpu_level *out, struct error *err)
{
    const char *wanted = getenv(ISA_VARIABLE);
    unsigned features = detect_features();
    error_set(err, "%s is \"%s\", but this processor has only:", ISA_VARIABLE,
              wanted ? wanted : "");

    for (size_t i = 0; i < COUNT_OF(levels); i++) {
        if (levels[i].features & ~features)
            continue;
        if (!wanted || strcmp(wanted, levels[i].name) == 0) {
            *out = levels[i];
            return ST_OK;
        }
        error_append(err, " %s", levels[i].name);
    }
    return ST_INVALID;
}

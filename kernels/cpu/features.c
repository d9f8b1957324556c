#include "kernels/cpu/features.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include "base/log.h"
#include "base/macros.h"
#include "kernels/cpu/low_precision/int8_isa.h"

#define ISA_VARIABLE "TENSORD_CPU_ISA"
#define PAIRS_VARIABLE "TENSORD_CPU_PAIRS"

/* Best first. */
static const struct cpu_level levels[] = {
    {"amx", CPU_AVX2 | CPU_AVX512 | CPU_VNNI | CPU_BF16 | CPU_AMX},
    {"bf16", CPU_AVX2 | CPU_AVX512 | CPU_VNNI | CPU_BF16},
    {"vnni", CPU_AVX2 | CPU_AVX512 | CPU_VNNI},
    {"avx512", CPU_AVX2 | CPU_AVX512},
    {"avx2", CPU_AVX2},
    {"dotprod", CPU_NEON | CPU_DOTPROD},
    {"neon", CPU_NEON},
    {"portable", 0},
};

#ifdef __x86_64__
#define ZEN_3_FAMILY 0x19

/* In leaf 7: BF16, the tiles themselves, and INT8. */
#define AMX_BITS (1U << 22 | 1U << 24 | 1U << 25)

/* Linux's ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, which headers before 5.16 lack. */
#define REQUEST_STATE 0x1023
#define TILE_STATE 18

struct leaf {
    unsigned eax, ebx, ecx, edx;
};

/* Zeros if the processor has no such leaf. */
static struct leaf read_leaf(unsigned number, unsigned part)
{
    struct leaf leaf = {0};
    __get_cpuid_count(number, part, &leaf.eax, &leaf.ebx, &leaf.ecx, &leaf.edx);
    return leaf;
}

static bool has_adders(void)
{
    unsigned version = read_leaf(1, 0).eax;
    return __builtin_cpu_is("amd") && (version >> 8 & 0xf) + (version >> 20 & 0xff) >= ZEN_3_FAMILY;
}

/* The compiler's tests also ask whether the system saves the registers. Clang has none for F16C. */
static unsigned detect_features(void)
{
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !(read_leaf(1, 0).ecx & bit_F16C))
        return 0;

    bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    return CPU_AVX2 | (has_avx512 ? CPU_AVX512 : 0) |
           (__builtin_cpu_supports("avx512vnni") ? CPU_VNNI : 0) |
           (read_leaf(7, 1).eax & bit_AVX512BF16 ? CPU_BF16 : 0) |
           ((read_leaf(7, 0).edx & AMX_BITS) == AMX_BITS ? CPU_AMX : 0) |
           (has_adders() ? CPU_ADDERS : 0);
}
#elif defined(__aarch64__)
static unsigned detect_features(void)
{
    return CPU_NEON | (getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? CPU_DOTPROD : 0);
}
#else
static unsigned detect_features(void)
{
    return 0;
}
#endif

/* A process must ask for the tile unit before its first instruction, which would otherwise end it.
 */
static bool can_start(const struct cpu_level *level)
{
    if (!(level->features & CPU_AMX))
        return true;

#ifdef __x86_64__
    if (syscall(SYS_arch_prctl, REQUEST_STATE, TILE_STATE) != 0)
        log_info("not using AMX, which the system does not grant: %s", strerror(errno));
    else if (!amx_passes_self_test())
        log_warning("not using AMX, which failed its self-test");
    else
        return true;
#endif
    return false;
}

static enum status find_level(unsigned features, struct cpu_level *out, struct error *err)
{
    const char *wanted = getenv(ISA_VARIABLE);
    error_set(err, "%s is \"%s\", but this processor has only:", ISA_VARIABLE,
              wanted ? wanted : "");

    for (size_t i = 0; i < COUNT_OF(levels); i++) {
        if (levels[i].features & ~features)
            continue;
        if (!wanted || strcmp(wanted, levels[i].name) == 0) {
            if (!can_start(&levels[i]))
                continue;
            *out = levels[i];
            return ST_OK;
        }
        error_append(err, " %s", levels[i].name);
    }
    return ST_INVALID;
}

enum status cpu_choose_level(struct cpu_level *out, struct error *err)
{
    unsigned features = detect_features();
    TRY(find_level(features, out, err));

    const char *pairs = getenv(PAIRS_VARIABLE);
    if (pairs && strcmp(pairs, "0") != 0 && strcmp(pairs, "1") != 0)
        return fail(err, ST_INVALID, "%s is \"%s\", but must be 0 or 1", PAIRS_VARIABLE, pairs);
    if (out->features & CPU_AVX2 && (pairs ? *pairs == '1' : features & CPU_ADDERS))
        out->features |= CPU_ADDERS;
    return ST_OK;
}

const char *cpu_faster_precisions(unsigned features)
{
    if (features & CPU_BF16)
        return "bf16 or int8";
    return features & (CPU_VNNI | CPU_DOTPROD) ? "int8" : NULL;
}

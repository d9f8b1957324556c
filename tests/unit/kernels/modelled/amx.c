#include "tests/unit/kernels/modelled/tile_unit.h"

#define int8_isa_amx modelled_amx
#define amx_bf16_linear modelled_amx_bf16
#define amx_passes_self_test modelled_amx_passes_self_test
#include "kernels/cpu/low_precision/amx.c" /* NOLINT(bugprone-suspicious-include) */

#ifdef __x86_64__
#include "tests/unit/harness.h"

TEST(the_self_test_of_the_tile_unit_finds_a_wrong_sum_of_either_type_in_any_register)
{
    ck_assert(amx_passes_self_test());
    ck_assert(!unit.is_configured);

    /* One product of bytes goes to each register, and then two of BF16. */
    for (int wrong = 1; wrong <= 12; wrong++) {
        unit.products_until_fault = wrong;
        ck_assert(!amx_passes_self_test());
    }
}
#endif

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/macros.h"
#include "server/stowage.h"
#include "tests/unit/harness.h"

#define PAGES 3

/* One byte in so many is not zero. */
static const uint64_t sparsities[] = {1, 7, 500, UINT64_MAX};

TEST_EACH(a_stowed_block_leaves_memory_and_comes_back_the_same, COUNT_OF(sparsities))
{
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE), size_bytes = (PAGES + 1) * page_bytes;
    char *expected = malloc(size_bytes);
    uint64_t state = 1;
    for (size_t i = 0; i < size_bytes; i++)
        expected[i] = (char)(random_next(&state) % sparsities[_i] == 0 ? i | 1 : 0);
    char *block = memcpy(aligned_alloc(page_bytes, size_bytes), expected, size_bytes);

    ck_assert_ptr_null(stow(block + 8, size_bytes - 8));
    ck_assert_ptr_null(stow(block, page_bytes - 1));
    struct stowage *stowage = stow(block, size_bytes - 1);
    ck_assert_ptr_nonnull(stowage);

    unsigned char is_resident[PAGES + 1];
    ck_assert_int_eq(mincore(block, size_bytes, is_resident), 0);
    for (size_t i = 0; i <= PAGES; i++)
        ck_assert_int_eq(is_resident[i] & 1, i == PAGES);

    unstow(&stowage);
    ck_assert_ptr_null(stowage);
    ck_assert_mem_eq(block, expected, size_bytes);
    free(block);
    free(expected);
}

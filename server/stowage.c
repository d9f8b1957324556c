#include "server/stowage.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/macros.h"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size_bytes)
#define ASAN_UNPOISON_MEMORY_REGION(start, size_bytes)
#endif

#define HUGE_PAGE_BYTES (2 * MIB)
#define WORD_BYTES sizeof(uint64_t)

struct stowage {
    uint8_t *home;
    size_t home_bytes;

    /* For each word, a mask of its bytes that are not zero, and then those bytes. An empty mask is
     * followed by the number of further words that are zero too. */
    uint8_t code[];
};

static bool is_zero(const uint8_t *word)
{
    return memcmp(word, &(uint64_t){0}, WORD_BYTES) == 0;
}

/* Returns the size of the code. With no `code`, it only counts. */
static size_t pack(uint8_t *code, const uint8_t *at, const uint8_t *end)
{
    size_t size_bytes = 0;
    while (at < end) {
        uint8_t entry[1 + WORD_BYTES] = {0};
        size_t length = 1;
        for (size_t i = 0; i < WORD_BYTES; i++, at++) {
            if (*at != 0) {
                entry[0] |= (uint8_t)(1 << i);
                entry[length++] = *at;
            }
        }
        if (entry[0] == 0)
            for (length++; at < end && entry[1] < UINT8_MAX && is_zero(at); at += WORD_BYTES)
                entry[1]++;

        if (code)
            memcpy(code + size_bytes, entry, length);
        size_bytes += length;
    }
    return size_bytes;
}

/* Writes no zeros, so that empty pages stay away. Returns the size of the code. */
static size_t unpack(uint8_t *at, const uint8_t *end, const uint8_t *code)
{
    const uint8_t *next = code;
    for (; at < end; at += WORD_BYTES) {
        unsigned mask = *next++;
        if (mask == 0)
            at += *next++ * WORD_BYTES;
        for (; mask != 0; mask &= mask - 1)
            at[__builtin_ctz(mask)] = *next++;
    }
    return (size_t)(next - code);
}

/* Where huge pages are the default, the kernel would soon fill the hole again to make one. */
static void forbid_huge_pages(char *start, size_t size_bytes)
{
    size_t before_bytes = (uintptr_t)start % HUGE_PAGE_BYTES;
    (void)madvise(start - before_bytes, ROUND_UP(before_bytes + size_bytes, HUGE_PAGE_BYTES),
                  MADV_NOHUGEPAGE);
}

struct stowage *stow(void *block, size_t size_bytes)
{
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    size_bytes -= size_bytes % page_bytes;
    if (size_bytes == 0 || (uintptr_t)block % page_bytes != 0)
        return NULL;

    const uint8_t *end = (uint8_t *)block + size_bytes;
    struct stowage *stowage = malloc(sizeof *stowage + pack(NULL, block, end));
    if (!stowage)
        return NULL;
    *stowage = (struct stowage){block, size_bytes};
    pack(stowage->code, block, end);

    /* If this fails, the bytes that unstow() writes are those that are there. */
    (void)madvise(block, size_bytes, MADV_DONTNEED);
    forbid_huge_pages(block, size_bytes);
    ASAN_POISON_MEMORY_REGION(block, size_bytes);
    return stowage;
}

void unstow(struct stowage **owned)
{
    struct stowage *stowage = *owned;
    if (!stowage)
        return;
    *owned = NULL;

    ASAN_UNPOISON_MEMORY_REGION(stowage->home, stowage->home_bytes);
    size_t code_bytes = unpack(stowage->home, stowage->home + stowage->home_bytes, stowage->code);

    /* The object may hold keys. */
    explicit_bzero(stowage->code, code_bytes);
    free(stowage);
}

#include "server/net/framer.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/macros.h"

#define BLOCK_BYTES (28 * KIB)

/* How much of the block lies from there on: 0 for an ordinary allocation. */
static size_t rest_of_block(const struct framer *framer, const void *memory)
{
    uintptr_t offset = (uintptr_t)memory - (uintptr_t)framer->block;
    return offset < BLOCK_BYTES ? BLOCK_BYTES - offset : 0;
}

static void *allocate(size_t size_bytes, void *context)
{
    struct framer *framer = context;
    if (size_bytes >= framer->free_bytes)
        return malloc(size_bytes);

    void *memory = framer->block + BLOCK_BYTES - framer->free_bytes;
    framer->free_bytes -= ROUND_UP(size_bytes, alignof(max_align_t));
    return memory;
}

static void release(void *memory, void *framer)
{
    if (rest_of_block(framer, memory) == 0)
        free(memory);
}

static void *allocate_zeroed(size_t count, size_t element_bytes, void *context)
{
    const struct framer *framer = context;
    size_t size_bytes;
    if (__builtin_mul_overflow(count, element_bytes, &size_bytes))
        return NULL;
    return size_bytes < framer->free_bytes ? allocate(size_bytes, context) : calloc(size_bytes, 1);
}

static void *reallocate(void *memory, size_t size_bytes, void *framer)
{
    if (!memory)
        return allocate(size_bytes, framer);

    size_t most_bytes = rest_of_block(framer, memory);
    if (most_bytes == 0)
        return realloc(memory, size_bytes);

    void *moved = malloc(size_bytes);
    return moved ? memcpy(moved, memory, MIN(size_bytes, most_bytes)) : NULL;
}

bool framer_init(struct framer *framer, const nghttp2_session_callbacks *callbacks,
                 const nghttp2_option *options, void *context)
{
    /* Not from the heap, where each block's header would keep a page in memory. */
    void *block =
        mmap(NULL, BLOCK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED)
        return false;

    *framer = (struct framer){.block = block, .free_bytes = BLOCK_BYTES};
    nghttp2_mem memory = {framer, allocate, release, allocate_zeroed, reallocate};
    int result =
        nghttp2_session_server_new3(&framer->session, callbacks, context, options, &memory);
    framer->free_bytes = 0;
    if (result != 0)
        munmap(block, BLOCK_BYTES);
    return result == 0;
}

void framer_fini(struct framer *framer)
{
    nghttp2_session_del(framer_use(framer));
    munmap(framer->block, BLOCK_BYTES);
}

void framer_rest(struct framer *framer)
{
    if (!framer->stowage)
        framer->stowage = stow(framer->block, BLOCK_BYTES);
}

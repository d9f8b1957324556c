/* allocator.c: what the linker's --wrap puts between our code and the allocator.
 *
 * While a fault is armed, an allocation may fail, and blocks are listed so that a leak shows in any
 * build. Shared libraries are not wrapped. */
#include <errno.h>
#include <jansson.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "tests/unit/faults/fault.h"

#define WRAPPED(name) __typeof__(name) __real_##name, __wrap_##name

WRAPPED(malloc);
WRAPPED(calloc);
WRAPPED(realloc);
WRAPPED(reallocarray);
WRAPPED(aligned_alloc);
WRAPPED(posix_memalign);
WRAPPED(strdup);
WRAPPED(free);
WRAPPED(json_loadb);
WRAPPED(json_load_callback);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uintptr_t live[1 << 16]; /* inverted, or LeakSanitizer would take them for references */
static size_t live_count;

static _Thread_local bool is_parsing_json;

static void *remember(void *block)
{
    if (!block || !fault_is_armed())
        return block;

    pthread_mutex_lock(&lock);
    if (live_count == COUNT_OF(live))
        abort();
    live[live_count++] = ~(uintptr_t)block;
    pthread_mutex_unlock(&lock);
    return block;
}

static void forget(const void *block)
{
    if (!block || !fault_is_armed())
        return;

    pthread_mutex_lock(&lock);
    size_t end = live_count;
    while (end > 0 && live[end - 1] != ~(uintptr_t)block)
        end--;
    if (end > 0)
        live[end - 1] = live[--live_count];
    pthread_mutex_unlock(&lock);
}

static bool refuses(void)
{
    if (is_parsing_json || !fault_strikes(FAULT_ALLOCATION))
        return false;
    errno = ENOMEM;
    return true;
}

void *__wrap_malloc(size_t size_bytes)
{
    return refuses() ? NULL : remember(__real_malloc(size_bytes));
}

void *__wrap_calloc(size_t count, size_t element_bytes)
{
    return refuses() ? NULL : remember(__real_calloc(count, element_bytes));
}

void *__wrap_realloc(void *block, size_t size_bytes)
{
    if (refuses())
        return NULL;
    forget(block);
    return remember(__real_realloc(block, size_bytes));
}

void *__wrap_reallocarray(void *block, size_t count, size_t element_bytes)
{
    if (refuses())
        return NULL;
    forget(block);
    return remember(__real_reallocarray(block, count, element_bytes));
}

void *__wrap_aligned_alloc(size_t alignment, size_t size_bytes)
{
    return refuses() ? NULL : remember(__real_aligned_alloc(alignment, size_bytes));
}

int __wrap_posix_memalign(void **block, size_t alignment, size_t size_bytes)
{
    int result = refuses() ? ENOMEM : __real_posix_memalign(block, alignment, size_bytes);
    if (result == 0)
        remember(*block);
    return result;
}

char *__wrap_strdup(const char *text)
{
    return refuses() ? NULL : remember(__real_strdup(text));
}

void __wrap_free(void *block)
{
    forget(block);
    __real_free(block);
}

/* A parse counts as one allocation, since jansson's scanner ignores a failure to grow its buffer.
 * After other failures it gives up with no text in `problem`, and so does this. */
static bool begin_parse(json_error_t *problem)
{
    is_parsing_json = !refuses();
    *problem = (json_error_t){.line = -1, .column = -1};
    return is_parsing_json;
}

static json_t *end_parse(json_t *root)
{
    is_parsing_json = false;
    return root;
}

json_t *__wrap_json_loadb(const char *text, size_t length, size_t flags, json_error_t *problem)
{
    return begin_parse(problem) ? end_parse(__real_json_loadb(text, length, flags, problem)) : NULL;
}

json_t *__wrap_json_load_callback(json_load_callback_t read, void *context, size_t flags,
                                  json_error_t *problem)
{
    if (!begin_parse(problem))
        return NULL;
    return end_parse(__real_json_load_callback(read, context, flags, problem));
}

void allocator_include_jansson(void)
{
    json_set_alloc_funcs(__wrap_malloc, __wrap_free);
}

size_t allocator_live_blocks(void)
{
    return live_count;
}

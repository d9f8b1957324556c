/* memory.c: the emulator's device memory and pinned memory, and what copies and fills them. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/macros.h"
#include "tests/emulator/emulator.h"

#define ALIGNMENT_BYTES 256

/* One allocation may be this large, so that a test can run out of memory. */
#define MAX_ALLOCATION_BYTES (4 * GIB)

/* The size that a GPU reports. */
#define GPU_BYTES (16 * GIB)

/* Only so much of new memory is filled with NaNs, so that an unused workspace stays unmapped. */
#define POISONED_BYTES MIB

struct allocation {
    struct allocation *next;
    const struct emulated_gpu *gpu; /* NULL for pinned memory */
    char *data;
    size_t size_bytes;
    bool is_sealed; /* it has pages of its own, which are open only while a stream runs */
};

static pthread_mutex_t allocations_lock = PTHREAD_MUTEX_INITIALIZER;
static struct allocation *allocations;

/* Allocations */

static size_t bytes_in_use(void)
{
    size_t total = 0;
    pthread_mutex_lock(&allocations_lock);
    for (const struct allocation *each = allocations; each; each = each->next)
        total += each->gpu == emulator_current_gpu() ? each->size_bytes : 0;
    pthread_mutex_unlock(&allocations_lock);
    return total;
}

static bool has_room(size_t size_bytes)
{
    int64_t limit = emulator_fault_number("full");
    return size_bytes <= MAX_ALLOCATION_BYTES &&
           (limit < 0 || bytes_in_use() + size_bytes <= (size_t)limit);
}

/* NULL if there is none. */
static void *new_data(size_t size_bytes, bool is_sealed)
{
    void *data = NULL;
    if (is_sealed)
        data = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (is_sealed ? data == MAP_FAILED : posix_memalign(&data, ALIGNMENT_BYTES, size_bytes) != 0)
        return NULL;

    memset(data, 0xff, MIN(size_bytes, POISONED_BYTES));
    if (is_sealed)
        mprotect(data, size_bytes, PROT_NONE);
    return data;
}

static cudaError_t allocate(const struct emulated_gpu *gpu, size_t size_bytes, void **out)
{
    cudaError_t result = emulator_forbid_capture();
    if (result != cudaSuccess || (result = emulator_health()) != cudaSuccess)
        return result;

    bool is_sealed = gpu && getenv("TENSORD_EMULATOR_SEALED");
    struct allocation *allocation = has_room(size_bytes) ? malloc(sizeof *allocation) : NULL;
    if (!allocation || !(*out = new_data(size_bytes, is_sealed))) {
        free(allocation);
        return cudaErrorMemoryAllocation;
    }

    pthread_mutex_lock(&allocations_lock);
    *allocation = (struct allocation){allocations, gpu, *out, size_bytes, is_sealed};
    allocations = allocation;
    pthread_mutex_unlock(&allocations_lock);
    return cudaSuccess;
}

static cudaError_t release(const struct emulated_gpu *gpu, void *memory)
{
    pthread_mutex_lock(&allocations_lock);
    struct allocation **link = &allocations;
    while (*link && ((*link)->data != memory || (*link)->gpu != gpu))
        link = &(*link)->next;

    struct allocation *allocation = *link;
    if (allocation)
        *link = allocation->next;
    pthread_mutex_unlock(&allocations_lock);

    if (!allocation)
        return memory ? cudaErrorInvalidValue : cudaSuccess;
    if (allocation->is_sealed)
        munmap(memory, allocation->size_bytes);
    else
        free(memory);
    free(allocation);
    return emulator_forbid_capture();
}

cudaError_t cudaHostAlloc(void **out, size_t size_bytes, unsigned flags)
{
    return flags & cudaHostAllocMapped ? allocate(NULL, size_bytes, out) : cudaErrorInvalidValue;
}

cudaError_t cudaFreeHost(void *memory)
{
    return release(NULL, memory);
}

cudaError_t cudaMalloc(void **out, size_t size_bytes)
{
    return allocate(emulator_current_gpu(), size_bytes, out);
}

cudaError_t cudaFree(void *memory)
{
    return release(emulator_current_gpu(), memory);
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    size_t used_bytes = bytes_in_use();
    *total_bytes = GPU_BYTES;
    *free_bytes = GPU_BYTES - MIN(used_bytes, GPU_BYTES);
    return cudaSuccess;
}

static bool lies_within_one(const struct emulated_gpu *gpu, const void *memory, size_t size_bytes)
{
    bool is_found = false;
    pthread_mutex_lock(&allocations_lock);
    for (const struct allocation *each = allocations; each && !is_found; each = each->next) {
        size_t offset = (uintptr_t)memory - (uintptr_t)each->data;
        is_found = each->gpu == gpu && offset <= each->size_bytes &&
                   size_bytes <= each->size_bytes - offset;
    }
    pthread_mutex_unlock(&allocations_lock);
    return is_found;
}

bool emulator_is_on_device(const void *memory, size_t size_bytes)
{
    return lies_within_one(emulator_current_gpu(), memory, size_bytes);
}

bool emulator_is_pinned(const void *memory, size_t size_bytes)
{
    return lies_within_one(NULL, memory, size_bytes);
}

void emulator_open_memory(bool is_open)
{
    pthread_mutex_lock(&allocations_lock);
    for (const struct allocation *each = allocations; each; each = each->next)
        if (each->is_sealed)
            mprotect(each->data, each->size_bytes, is_open ? PROT_READ | PROT_WRITE : PROT_NONE);
    pthread_mutex_unlock(&allocations_lock);
}

/* Copies and fills */

struct copy {
    void *to;
    const void *from;
    size_t size_bytes;
    const void *on_device; /* one of the two */
};

static void run_copy(const void *argument)
{
    const struct copy *copy = argument;
    if (emulator_is_on_device(copy->on_device, copy->size_bytes))
        memcpy(copy->to, copy->from, copy->size_bytes);
    else
        emulator_lose_gpu();
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size_bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    bool is_upload = kind == cudaMemcpyHostToDevice;
    if (!emulator_is_on_device(is_upload ? to : from, size_bytes) ||
        emulator_is_on_device(is_upload ? from : to, 1))
        return cudaErrorInvalidValue;

    /* A graph would keep the address, and nothing keeps such memory for it. */
    if (!emulator_is_pinned(is_upload ? from : to, size_bytes) &&
        emulator_forbid_capture() != cudaSuccess)
        return cudaErrorStreamCaptureUnsupported;
    return emulator_enqueue(stream, run_copy,
                            &(struct copy){to, from, size_bytes, is_upload ? to : from},
                            sizeof(struct copy));
}

struct fill {
    void *memory;
    int byte;
    size_t size_bytes;
};

static void run_fill(const void *argument)
{
    const struct fill *fill = argument;
    memset(fill->memory, fill->byte, fill->size_bytes);
}

cudaError_t cudaMemsetAsync(void *memory, int byte, size_t size_bytes, cudaStream_t stream)
{
    if (!emulator_is_on_device(memory, size_bytes))
        return cudaErrorInvalidValue;
    return emulator_enqueue(stream, run_fill, &(struct fill){memory, byte, size_bytes},
                            sizeof(struct fill));
}

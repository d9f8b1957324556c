/* runtime.c: the emulator's devices, their faults, memory, copies and launches. */
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"
#include "kernels/gpu/task.h"
#include "tests/emulator/emulator.h"

#define ALIGNMENT_BYTES 256
#define MAX_THREADS_PER_BLOCK 1024

/* One allocation may be this large, so that a test can run out of memory. */
#define MAX_ALLOCATION_BYTES (4 * GIB)

/* The size that a card reports. */
#define CARD_BYTES (16 * GIB)

/* Only so much of new memory is filled with NaNs, so that an unused workspace stays unmapped. */
#define POISONED_BYTES MIB

static const struct emulated_card cards[] = {
    {"Emulator with waves of 32", 32, .has_blas = true},
    {"Emulator with waves of 64", 64, .runs_backwards = true},
};

struct allocation {
    struct allocation *next;
    const struct emulated_card *card;
    char *data;
    size_t size_bytes;
};

static atomic_bool is_lost[COUNT_OF(cards)];

static _Thread_local const struct emulated_card *current_card = &cards[0];

static pthread_mutex_t allocations_lock = PTHREAD_MUTEX_INITIALIZER;
static struct allocation *allocations;

const struct emulated_card *emulator_current_card(void)
{
    return current_card;
}

bool emulator_has_fault(const char *name)
{
    const char *folder = getenv("TENSORD_EMULATOR_FAULTS");
    if (!folder)
        return false;

    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s-%td", folder, name, current_card - cards);
    return access(path, F_OK) == 0;
}

void emulator_journal(const char *format, ...)
{
    const char *folder = getenv("TENSORD_EMULATOR_FAULTS");
    if (!folder)
        return;

    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/journal", folder);
    FILE *file = access(path, F_OK) == 0 ? fopen(path, "ae") : NULL;
    if (!file)
        return;

    va_list arguments;
    va_start(arguments, format);
    vfprintf(file, format, arguments);
    va_end(arguments);
    fputc('\n', file);
    fclose(file);
}

void emulator_lose_card(void)
{
    atomic_store(&is_lost[current_card - cards], true);
}

cudaError_t emulator_health(void)
{
    if (emulator_has_fault("lost"))
        emulator_lose_card();
    return atomic_load(&is_lost[current_card - cards]) ? cudaErrorIllegalAddress : cudaSuccess;
}

cudaError_t cudaGetLastError(void)
{
    return emulator_health();
}

cudaError_t cudaDriverGetVersion(int *version)
{
    const char *chosen = getenv("TENSORD_EMULATOR_DRIVER");
    *version = chosen ? (int)strtol(chosen, NULL, 10) : 1;
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error)
{
    static const char *const texts[] = {
        [cudaSuccess] = "no error",
        [cudaErrorInvalidValue] = "invalid argument",
        [cudaErrorMemoryAllocation] = "out of memory",
        [cudaErrorInvalidDevice] = "not the current device, or no such device",
        [cudaErrorStreamCaptureUnsupported] = "operation not permitted when stream is capturing",
        [cudaErrorStreamCaptureInvalidated] =
            "operation failed due to a previous error during capture",
        [cudaErrorIllegalState] = "the operation cannot be performed in the present state",
        [cudaErrorIllegalAddress] = "an illegal memory access was encountered",
        [cudaErrorNoDevice] = "no device",
    };
    return texts[error];
}

/* As with the real runtime, an empty CUDA_VISIBLE_DEVICES hides every card. */
cudaError_t cudaGetDeviceCount(int *count)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && !*visible)
        return cudaErrorNoDevice;
    *count = COUNT_OF(cards);
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device)
{
    if ((size_t)device >= COUNT_OF(cards))
        return cudaErrorInvalidDevice;
    current_card = &cards[device];
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device)
{
    *properties = (struct cudaDeviceProp){.warpSize = cards[device].wave_width};
    snprintf(properties->name, sizeof properties->name, "%s", cards[device].name);
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *function)
{
    attributes->maxThreadsPerBlock = MAX_THREADS_PER_BLOCK;
    return function ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaHostAlloc(void **out, size_t size_bytes, unsigned flags)
{
    if (!(flags & cudaHostAllocMapped))
        return cudaErrorInvalidValue;

    cudaError_t result = emulator_forbid_capture();
    if (result != cudaSuccess || (result = emulator_health()) != cudaSuccess)
        return result;
    if (size_bytes > MAX_ALLOCATION_BYTES || emulator_has_fault("full") ||
        posix_memalign(out, ALIGNMENT_BYTES, size_bytes) != 0)
        return cudaErrorMemoryAllocation;
    memset(*out, 0xff, MIN(size_bytes, POISONED_BYTES));
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *memory)
{
    free(memory);
    return emulator_forbid_capture();
}

cudaError_t cudaMalloc(void **out, size_t size_bytes)
{
    struct allocation *allocation = malloc(sizeof *allocation);
    cudaError_t result = allocation ? cudaHostAlloc(out, size_bytes, cudaHostAllocMapped)
                                    : cudaErrorMemoryAllocation;
    if (result != cudaSuccess) {
        free(allocation);
        return result;
    }

    pthread_mutex_lock(&allocations_lock);
    *allocation = (struct allocation){allocations, current_card, *out, size_bytes};
    allocations = allocation;
    pthread_mutex_unlock(&allocations_lock);
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    *free_bytes = *total_bytes = CARD_BYTES;
    pthread_mutex_lock(&allocations_lock);
    for (const struct allocation *at = allocations; at; at = at->next)
        *free_bytes -= at->card == current_card ? MIN(at->size_bytes, *free_bytes) : 0;
    pthread_mutex_unlock(&allocations_lock);
    return cudaSuccess;
}

cudaError_t cudaFree(void *memory)
{
    pthread_mutex_lock(&allocations_lock);
    struct allocation **link = &allocations;
    while (*link && (*link)->data != memory)
        link = &(*link)->next;

    struct allocation *allocation = *link;
    if (allocation)
        *link = allocation->next;
    pthread_mutex_unlock(&allocations_lock);

    if (!allocation)
        return memory ? cudaErrorInvalidValue : cudaSuccess;
    free(allocation);
    return cudaFreeHost(memory);
}

bool emulator_is_on_device(const void *memory, size_t size_bytes)
{
    bool is_found = false;
    pthread_mutex_lock(&allocations_lock);
    for (const struct allocation *each = allocations; each && !is_found; each = each->next) {
        size_t offset = (uintptr_t)memory - (uintptr_t)each->data;
        is_found = each->card == current_card && offset < each->size_bytes &&
                   size_bytes <= each->size_bytes - offset;
    }
    pthread_mutex_unlock(&allocations_lock);
    return is_found;
}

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
        emulator_lose_card();
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size_bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    bool is_upload = kind == cudaMemcpyHostToDevice;
    if (!emulator_is_on_device(is_upload ? to : from, size_bytes) ||
        emulator_is_on_device(is_upload ? from : to, 1))
        return cudaErrorInvalidValue;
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

struct grid {
    const struct emulated_card *card;
    unsigned blocks;
    void (*function)(struct gpu_work work);
    struct gpu_work work;
};

static void run_thread(const void *argument)
{
    const struct grid *grid = argument;
    grid->function(grid->work);
}

static void run_grid(const void *argument)
{
    const struct grid *grid = argument;
    emulator_run_grid(grid->card, grid->blocks, run_thread, grid);
}

cudaError_t cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes, cudaStream_t stream)
{
    if (grid.x == 0 || block.x != BLOCK_THREADS || grid.y * grid.z * block.y * block.z != 1 ||
        shared_bytes != 0)
        return cudaErrorInvalidValue;

    struct grid command = {current_card, grid.x, (void (*)(struct gpu_work))function,
                           *(const struct gpu_work *)arguments[0]};
    return emulator_enqueue(stream, run_grid, &command, sizeof command);
}

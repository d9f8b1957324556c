/* runtime.c: the emulator's devices, memory and streams. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

struct command {
    struct command *next;
    void (*run)(const void *argument);
    max_align_t argument[];
};

struct emulated_stream {
    const struct emulated_card *card;
    struct command *first, **last;
};

static _Thread_local const struct emulated_card *current_card = &cards[0];

static pthread_mutex_t allocations_lock = PTHREAD_MUTEX_INITIALIZER;
static struct allocation *allocations;

/* There is one set of fibers, and one shared memory. */
static pthread_mutex_t running_lock = PTHREAD_MUTEX_INITIALIZER;

const struct emulated_card *emulator_current_card(void)
{
    return current_card;
}

const char *cudaGetErrorString(cudaError_t error)
{
    static const char *const texts[] = {
        [cudaSuccess] = "no error",
        [cudaErrorInvalidValue] = "invalid argument",
        [cudaErrorMemoryAllocation] = "out of memory",
        [cudaErrorInvalidDevice] = "not the current device, or no such device",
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
    if (size_bytes > MAX_ALLOCATION_BYTES || posix_memalign(out, ALIGNMENT_BYTES, size_bytes) != 0)
        return cudaErrorMemoryAllocation;
    memset(*out, 0xff, MIN(size_bytes, POISONED_BYTES));
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *memory)
{
    free(memory);
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **out, size_t size_bytes)
{
    struct allocation *allocation = malloc(sizeof *allocation);
    if (!allocation || cudaHostAlloc(out, size_bytes, cudaHostAllocMapped) != cudaSuccess) {
        free(allocation);
        return cudaErrorMemoryAllocation;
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

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *out, unsigned flags)
{
    if (flags != cudaStreamNonBlocking)
        return cudaErrorInvalidValue;

    *out = malloc(sizeof **out);
    if (!*out)
        return cudaErrorMemoryAllocation;
    **out = (struct emulated_stream){current_card, NULL, &(*out)->first};
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    cudaError_t result = cudaStreamSynchronize(stream);
    free(stream);
    return result;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    pthread_mutex_lock(&running_lock);
    while (stream->first) {
        struct command *command = stream->first;
        stream->first = command->next;
        command->run(command->argument);
        free(command);
    }
    pthread_mutex_unlock(&running_lock);

    stream->last = &stream->first;
    return cudaSuccess;
}

cudaError_t emulator_enqueue(cudaStream_t stream, void (*run)(const void *argument),
                             const void *argument, size_t argument_bytes)
{
    if (stream->card != current_card)
        return cudaErrorInvalidDevice;

    struct command *command = malloc(sizeof *command + argument_bytes);
    if (!command)
        return cudaErrorMemoryAllocation;
    command->next = NULL;
    command->run = run;
    memcpy(command->argument, argument, argument_bytes);

    *stream->last = command;
    stream->last = &command->next;
    return cudaSuccess;
}

struct copy {
    void *to;
    const void *from;
    size_t size_bytes;
};

static void run_copy(const void *argument)
{
    const struct copy *copy = argument;
    memcpy(copy->to, copy->from, copy->size_bytes);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size_bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    bool is_upload = kind == cudaMemcpyHostToDevice;
    if (!emulator_is_on_device(is_upload ? to : from, size_bytes) ||
        emulator_is_on_device(is_upload ? from : to, 1))
        return cudaErrorInvalidValue;
    return emulator_enqueue(stream, run_copy, &(struct copy){to, from, size_bytes},
                            sizeof(struct copy));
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

    struct grid command = {stream->card, grid.x, (void (*)(struct gpu_work))function,
                           *(const struct gpu_work *)arguments[0]};
    return emulator_enqueue(stream, run_grid, &command, sizeof command);
}

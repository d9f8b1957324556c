/* runtime.c: the emulator's devices, their faults and launches. */
#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/macros.h"
#include "kernels/gpu/task.h"
#include "tests/emulator/emulator.h"

#define MAX_THREADS_PER_BLOCK 1024

static const struct emulated_gpu gpus[] = {
    {"Emulator with waves of 32", 32, .has_blas = true},
    {"Emulator with waves of 64", 64, .runs_backwards = true},
};

/* Once it is not success, every call on that GPU returns it. */
static _Atomic cudaError_t health[COUNT_OF(gpus)];

static _Thread_local const struct emulated_gpu *current_gpu = &gpus[0];

const struct emulated_gpu *emulator_current_gpu(void)
{
    return current_gpu;
}

/* NULL if a test has not put it down. */
static FILE *open_fault(const char *name)
{
    const char *folder = getenv("TENSORD_EMULATOR_FAULTS");
    if (!folder)
        return NULL;

    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s-%td", folder, name, current_gpu - gpus);
    return fopen(path, "re");
}

int64_t emulator_fault_number(const char *name)
{
    FILE *file = open_fault(name);
    if (!file)
        return -1;

    char text[32];
    int64_t number = fgets(text, sizeof text, file) ? strtoll(text, NULL, 10) : 0;
    fclose(file);
    return number;
}

bool emulator_has_fault(const char *name)
{
    return emulator_fault_number(name) >= 0;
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

void emulator_lose_gpu(void)
{
    atomic_store(&health[current_gpu - gpus], cudaErrorIllegalAddress);
}

cudaError_t emulator_health(void)
{
    if (emulator_has_fault("lost"))
        emulator_lose_gpu();
    if (emulator_has_fault("contained"))
        atomic_store(&health[current_gpu - gpus], cudaErrorContained);
    return atomic_load(&health[current_gpu - gpus]);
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
        [cudaErrorContained] = "invalid access of peer GPU memory or a hardware error",
        [cudaErrorNoDevice] = "no device",
    };
    return texts[error];
}

/* As with the real runtime, an empty CUDA_VISIBLE_DEVICES hides every GPU. */
cudaError_t cudaGetDeviceCount(int *count)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && !*visible)
        return cudaErrorNoDevice;
    *count = COUNT_OF(gpus);
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device)
{
    if ((size_t)device >= COUNT_OF(gpus))
        return cudaErrorInvalidDevice;
    current_gpu = &gpus[device];
    return emulator_health();
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device)
{
    *properties = (struct cudaDeviceProp){.warpSize = gpus[device].wave_width};
    snprintf(properties->name, sizeof properties->name, "%s", gpus[device].name);
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *function)
{
    attributes->maxThreadsPerBlock = MAX_THREADS_PER_BLOCK;
    return function ? cudaSuccess : cudaErrorInvalidValue;
}

struct grid {
    const struct emulated_gpu *gpu;
    unsigned blocks;
    void (*function)(struct gpu_work work);
    struct gpu_work work;
};

static void run_thread(const void *argument)
{
    const struct grid *grid = argument;
    grid->function(grid->work);
}

static bool is_in_reach(const void *memory)
{
    return !memory || emulator_is_on_device(memory, 0) || emulator_is_pinned(memory, 0);
}

/* Device code runs on the host here, where it could follow any pointer. */
static bool names_only_what_is_in_reach(const struct gpu_work *work)
{
    if (!is_in_reach(work->live))
        return false;

    const char *list = work->live ? work->live->list : work->list;
    const char *tasks = list ? list : work->only;
    bool is_sound = is_in_reach(list);
    for (int64_t i = 0; i < (work->live ? work->live->count : work->count) && is_sound; i++) {
        const struct gpu_task *task = (const void *)(tasks + (size_t)i * work->task_bytes);
        if (task->block_count == 0)
            continue;

        is_sound = is_in_reach(task->fault) && is_in_reach(task->scratch);
        for (int slot = 0; slot < SLOT_COUNT; slot++)
            is_sound &= is_in_reach(task->operands[slot].first.data);
    }
    return is_sound;
}

static void run_grid(const void *argument)
{
    const struct grid *grid = argument;
    if (names_only_what_is_in_reach(&grid->work))
        emulator_run_grid(grid->gpu, grid->blocks, run_thread, grid);
    else
        emulator_lose_gpu();
}

cudaError_t cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes, cudaStream_t stream)
{
    if (grid.x == 0 || block.x != BLOCK_THREADS || grid.y * grid.z * block.y * block.z != 1 ||
        shared_bytes != 0)
        return cudaErrorInvalidValue;

    struct grid command = {current_gpu, grid.x, (void (*)(struct gpu_work))function,
                           *(const struct gpu_work *)arguments[0]};
    return emulator_enqueue(stream, run_grid, &command, sizeof command);
}

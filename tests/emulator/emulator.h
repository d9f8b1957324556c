/* emulator.h: two pretend GPUs, on which the CUDA module's own sources run, for tests.
 *
 *   cuda:0   waves of 32, blocks run first to last, with a stand-in for cuBLASLt
 *   cuda:1   waves of 64, blocks run last to first, with no BLAS
 *
 * It is strict where a GPU would be. Nothing that is enqueued happens until the stream is waited
 * for. New memory holds NaNs. A stream works only while its device is the thread's current one.
 * A wave runs as far ahead of the others as barriers let it, so a missing barrier gives a wrong
 * result, and threads that disagree about a barrier or a shuffle end the process.
 *
 * A launch whose tasks point to memory that is neither its GPU's nor pinned loses the GPU. With
 * $TENSORD_EMULATOR_SEALED set, the host in turn faults if it touches a GPU's memory.
 *
 * A captured command keeps the arguments that it had then. Waiting, allocating, freeing or copying
 * pageable memory on a thread that is capturing fails, and spoils the capture. A graph whose memory
 * has been freed loses the device when it runs. Launching a graph takes the host an uneven time,
 * which events see unless the GPU is still at work.
 *
 * Tests steer it with files in the folder $TENSORD_EMULATOR_FAULTS, for the GPU with index N:
 *
 *   lost-N        the GPU is lost, for good
 *   contained-N   the same, with an error that the module does not know by name
 *   full-N        allocations fail past so many bytes in use as the file says, or else all
 *   nograph-N     its captures fail
 *   spoilt-N      those fail that hold cuBLASLt's favourite algorithm
 *   journal       gets a line for each capture, graph launch, product and wait for a whole GPU
 *
 * It shows that the logic is right. It says nothing of speed, of nvcc, or of NVIDIA's libraries. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

struct emulated_gpu {
    const char *name;
    int wave_width;
    bool runs_backwards;
    bool has_blas;
};

/* runtime.c */

/* The calling thread's current device. */
const struct emulated_gpu *emulator_current_gpu(void);

/* Whether a test has put down that file for the current device. */
bool emulator_has_fault(const char *name);

/* The number in that file: 0 if it is empty, and -1 if it is not there. */
int64_t emulator_fault_number(const char *name);

void emulator_journal(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The error of a GPU that is lost, and otherwise success. */
cudaError_t emulator_health(void);
void emulator_lose_gpu(void);

/* memory.c */

/* Whether the range lies within one allocation: of the current device, or of pinned memory. */
bool emulator_is_on_device(const void *memory, size_t size_bytes);
bool emulator_is_pinned(const void *memory, size_t size_bytes);

/* Sealed memory is open only between these calls. */
void emulator_open_memory(bool is_open);

/* streams.c */

/* Has `run` called with a copy of the argument, in its turn. */
cudaError_t emulator_enqueue(cudaStream_t stream, void (*run)(const void *argument),
                             const void *argument, size_t argument_bytes);

/* For a call that a capture does not allow: an error if this thread is capturing. */
cudaError_t emulator_forbid_capture(void);

/* Spoils this thread's capture, if it has one, as another thread's wait for the whole GPU would.
 */
void emulator_spoil_capture(void);

/* For a command that is running: moves on the clock that events read. */
void emulator_spend_ms(float ms);

/* fibers.c: for one thread at a time, which runtime.c sees to. */

/* Calls `body` for each of the BLOCK_THREADS threads of each block. */
void emulator_run_grid(const struct emulated_gpu *gpu, unsigned blocks,
                       void (*body)(const void *argument), const void *argument);

/* For device code. */
extern struct emulated_thread {
    dim3 block, thread;
    int wave_width;
} emulator_self;

void emulator_barrier(void);
uint64_t emulator_shuffle_xor(uint64_t bits, int distance);

/* Returns once every lane of the wave has called it. */
void emulator_meet_wave(void);

/* Device code has done what a GPU would not allow. */
__attribute__((noreturn)) void emulator_fail(const char *reason);

#ifdef __cplusplus
}
#endif

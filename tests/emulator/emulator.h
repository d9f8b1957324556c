/* emulator.h: two pretend GPUs, on which the CUDA module's own sources run, for tests.
 *
 *   cuda:0   waves of 32, threads run first to last, with a stand-in for cuBLASLt
 *   cuda:1   waves of 64, threads run last to first, with no BLAS
 *
 * It is strict where a card would be. Nothing that is enqueued happens until the stream is waited
 * for. New memory holds NaNs. A stream works only while its device is the thread's current one.
 * A wave runs as far ahead of the others as barriers let it, so a missing barrier gives a wrong
 * result, and threads that disagree about a barrier or a shuffle end the process.
 *
 * A captured command keeps the arguments that it had then. Waiting, allocating or freeing on a
 * thread that is capturing fails, and spoils the capture. A graph whose memory has been freed loses
 * the device when it runs.
 *
 * Tests steer it with files in the folder $TENSORD_EMULATOR_FAULTS, for the card with index N:
 *
 *   lost-N      the card is lost, for good
 *   full-N      its allocations fail
 *   nograph-N   its captures fail
 *   journal     gets a line for each capture, graph launch and product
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

struct emulated_card {
    const char *name;
    int wave_width;
    bool runs_backwards;
    bool has_blas;
};

/* runtime.c */

/* The calling thread's current device. */
const struct emulated_card *emulator_current_card(void);

/* Whether a test has put down that file for the current device. */
bool emulator_has_fault(const char *name);
void emulator_journal(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The error of a card that is lost, and otherwise success. */
cudaError_t emulator_health(void);
void emulator_lose_card(void);

/* Whether the range lies within one allocation of the current device. */
bool emulator_is_on_device(const void *memory, size_t size_bytes);

/* streams.c */

/* Has `run` called with a copy of the argument, in its turn. */
cudaError_t emulator_enqueue(cudaStream_t stream, void (*run)(const void *argument),
                             const void *argument, size_t argument_bytes);

/* For a call that a capture does not allow: an error if this thread is capturing. */
cudaError_t emulator_forbid_capture(void);

/* For a command that is running: moves on the clock that events read. */
void emulator_spend_ms(float ms);

/* fibers.c: for one thread at a time, which runtime.c sees to. */

/* Calls `body` for each of the BLOCK_THREADS threads of each block. */
void emulator_run_grid(const struct emulated_card *card, unsigned blocks,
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

/* Device code has done what a card would not allow. */
__attribute__((noreturn)) void emulator_fail(const char *reason);

#ifdef __cplusplus
}
#endif

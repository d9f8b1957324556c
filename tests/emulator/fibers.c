/* fibers.c: the threads of a block, as fibers that stop at barriers, shuffles and meetings.
 *
 * The fibers are made once and serve every block. They start through ucontext, and from then on
 * switch with the compiler's own setjmp, which makes no system call and which the sanitizers leave
 * alone. */
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#include "base/macros.h"
#include "kernels/gpu/task.h"
#include "tests/emulator/emulator.h"

/* Ample for the frames of a sanitized build, and for a sanitizer's report. */
#define STACK_BYTES (256 * KIB)

/* For functions that leave their stack, or never return. The sanitizers would lose count, and a
 * caller that saw inside them would trust its registers to survive. */
#define UNWATCHED __attribute__((noipa, no_sanitize("address", "thread", "undefined")))

enum fiber_state {
    FIBER_READY,
    FIBER_AT_SHUFFLE,
    FIBER_AT_MEETING,
    FIBER_AT_BARRIER,
    FIBER_DONE,
};

struct fiber {
    void *context[5];
    enum fiber_state state;
    unsigned distance;
    uint64_t sent, received;
};

struct emulated_thread emulator_self;

static struct {
    struct fiber fibers[BLOCK_THREADS];
    void *context[5]; /* the scheduler's */
    bool has_started;

    void (*body)(const void *argument);
    const void *argument;
} machine;

static _Alignas(64) char stacks[BLOCK_THREADS][STACK_BYTES];

void emulator_fail(const char *reason)
{
    fprintf(stderr, "emulator: block %u: %s\n", emulator_self.block.x, reason);
    abort();
}

UNWATCHED static void jump(void **context)
{
    __builtin_longjmp(context, 1);
}

UNWATCHED static void switch_context(void **from, void **to)
{
    if (__builtin_setjmp(from) == 0)
        jump(to);
}

UNWATCHED static void stop_at(enum fiber_state state)
{
    struct fiber *fiber = &machine.fibers[emulator_self.thread.x];
    fiber->state = state;
    switch_context(fiber->context, machine.context);
}

UNWATCHED static void fiber_main(void)
{
    for (;;) {
        stop_at(FIBER_DONE);
        machine.body(machine.argument);
    }
}

UNWATCHED static void start_fiber(unsigned thread)
{
    ucontext_t start;
    getcontext(&start);
    start.uc_stack = (stack_t){.ss_sp = stacks[thread], .ss_size = STACK_BYTES};
    start.uc_link = NULL;
    makecontext(&start, fiber_main, 0);

    emulator_self.thread.x = thread;
    if (__builtin_setjmp(machine.context) == 0)
        setcontext(&start);
}

void emulator_barrier(void)
{
    stop_at(FIBER_AT_BARRIER);
}

uint64_t emulator_shuffle_xor(uint64_t bits, int distance)
{
    if (distance >= emulator_self.wave_width)
        emulator_fail("a shuffle reaches beyond its wave");

    struct fiber *fiber = &machine.fibers[emulator_self.thread.x];
    fiber->distance = (unsigned)distance;
    fiber->sent = bits;
    stop_at(FIBER_AT_SHUFFLE);
    return fiber->received;
}

void emulator_meet_wave(void)
{
    stop_at(FIBER_AT_MEETING);
}

/* Lets the lanes that have stopped so go on, if there are any. Our shuffles name every lane in
 * their masks, and a matrix instruction or a vote needs them all too. */
static bool release(struct fiber *wave, unsigned width, enum fiber_state state)
{
    unsigned present = 0;
    for (struct fiber *fiber = wave; fiber < wave + width; fiber++)
        if (fiber->state == state) {
            fiber->state = FIBER_READY;
            present++;
        }
    if (present != 0 && present != width)
        emulator_fail("only part of a wave reaches an instruction that needs all of it");
    return present != 0;
}

/* Completes the shuffle that the wave has stopped at, if any. */
static bool exchange(struct fiber *wave, unsigned width)
{
    if (!release(wave, width, FIBER_AT_SHUFFLE))
        return false;

    for (unsigned lane = 0; lane < width; lane++) {
        if (wave[lane].distance != wave[0].distance)
            emulator_fail("a wave's lanes are at different shuffles");
        wave[lane].received = wave[lane ^ wave[0].distance].sent;
    }
    return true;
}

/* Runs the wave until each of its threads is at a barrier or done. */
static void run_wave(unsigned first, unsigned width, bool is_backwards)
{
    struct fiber *wave = &machine.fibers[first];
    do {
        for (unsigned i = 0; i < width; i++) {
            unsigned lane = is_backwards ? width - 1 - i : i;
            emulator_self.thread.x = first + lane;
            if (wave[lane].state == FIBER_READY)
                switch_context(machine.context, wave[lane].context);
        }
    } while (release(wave, width, FIBER_AT_MEETING) || exchange(wave, width));
}

/* A race may do harm in only one order of the threads. So that turns round with each block and at
 * each barrier, and a program that only one GPU runs meets both. */
static void run_block(const struct emulated_gpu *gpu)
{
    unsigned width = (unsigned)gpu->wave_width;
    bool is_backwards = gpu->runs_backwards != emulator_self.block.x % 2;
    do {
        for (unsigned i = 0; i < BLOCK_THREADS; i++)
            machine.fibers[i].state = FIBER_READY;
        for (unsigned i = 0; i < BLOCK_THREADS; i += width)
            run_wave(is_backwards ? BLOCK_THREADS - width - i : i, width, is_backwards);
        is_backwards = !is_backwards;

        for (unsigned i = 0; i < BLOCK_THREADS; i++)
            if (machine.fibers[i].state != machine.fibers[0].state)
                emulator_fail("some threads wait at a barrier that others never reach");
    } while (machine.fibers[0].state == FIBER_AT_BARRIER);
}

void emulator_run_grid(const struct emulated_gpu *gpu, unsigned blocks,
                       void (*body)(const void *argument), const void *argument)
{
    for (unsigned i = 0; !machine.has_started && i < BLOCK_THREADS; i++)
        start_fiber(i);
    machine.has_started = true;

    machine.body = body;
    machine.argument = argument;
    emulator_self.wave_width = gpu->wave_width;
    for (unsigned i = 0; i < blocks; i++) {
        emulator_self.block.x = gpu->runs_backwards ? blocks - 1 - i : i;
        run_block(gpu);
    }
}

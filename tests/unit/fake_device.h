/* fake_device.h: an accelerator for tests, whose kernels are the reference ones.
 *
 * It has kernels for linear, softmax and elementwise only, so other ops fall back to the host. Its
 * copies happen only when its stream is next used or waited for, so a missing fence shows. A gate
 * can hold its kernels, to let a test see what is running. */
#pragma once

#include <pthread.h>

#include "graph/compiler/program.h"
#include "graph/ir/build.h"

#define FAKE_LOG_ENTRIES 256

struct fake_device {
    struct device device;
    struct device_set devices; /* serves on this device alone */

    /* Optional: each call that can fail asks this first, except that a wait asks it last. */
    enum status (*check_call)(struct error *err);
    atomic_bool is_full; /* it has no memory to give */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    bool is_gated;
    int passes;  /* how many launches may go through the closed gate */
    int waiting; /* launches that are at the gate now */
    int allocations;

    struct fake_launch {
        const char *op;
        size_t calls;
        int64_t elements; /* of all its outputs */
    } log[FAKE_LOG_ENTRIES];
    size_t launch_count;
};

void fake_device_init(struct fake_device *fake, int stream_count);

/* Asserts that all its memory was given back. */
void fake_device_fini(struct fake_device *fake);

void fake_close_gate(struct fake_device *fake);
void fake_open_gate(struct fake_device *fake);

/* Blocks until that many launches are at the gate. */
void fake_await(struct fake_device *fake, int launches);

/* Lets one waiting launch through, and returns once it has been logged. */
void fake_pass(struct fake_device *fake);

/* Graphs and tasks for tests */

/* An FP32 constant of random numbers. */
struct value *random_constant(struct graph *graph, struct shape shape, uint64_t seed);

/* Gives the graph the output "y", and compiles it. */
struct program *compile_graph(struct graph *graph, struct value *y,
                              const struct device_set *devices);

/* A task for a program with one FP32 input, of random numbers. */
struct task random_task(struct program *program, struct arena *arena, struct shape shape,
                        uint64_t seed);

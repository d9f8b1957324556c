/* task.h: what the host tells the device. Both C and device code include this file.
 *
 * A program is a function that runs on the device, and a task is one call as a program sees it.
 * A program is launched with a list of tasks, and each block of threads finds its own task in the
 * list. So calls of any shapes share one launch. Each task is a `struct gpu_task`, followed by the
 * program's own struct of arguments, which is in its header in ops/.
 *
 * A task is a set of positions, the points of its `outer` shape. At each position an operand is an
 * element, a row or a matrix. Broadcasting has been turned into strides of 0, and all strides are
 * in bytes. A unit is what one access moves: an element, or a vector of them. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

#include "kernels/kernel.h"

/* A multiple of every wave width. */
#define BLOCK_THREADS 256

/* So many threads exchange values without a barrier: a wave is any multiple of it. */
#define SMALL_TEAM 32

/* For programs that give each element to one thread: enough to pay for finding the task. */
#define BLOCK_ELEMENTS (4 * BLOCK_THREADS)

/* The most that one access moves. */
#define VECTOR_BYTES 16

/* What a thread keeps of a row. With four vectors, three blocks have 48 KiB on their way from
 * memory, which covers its latency at an H200's rate. */
#define HELD_VECTORS 4

/* Without tensor cores, a block computes a square of a convolution or of attention's scores, 4 by 4
 * elements in each thread. For a product it is twice as tall. */
#define MATMUL_TILE 64
#define TALL_TILE (2 * MATMUL_TILE)

/* In this order so that an op uses a prefix. Inputs are numbered as in ops.h. */
enum gpu_slot {
    SLOT_OUT,
    SLOT_IN0,
    SLOT_IN1,
    SLOT_IN2,
    SLOT_IN3,
    SLOT_OUT1,
    SLOT_OUT2,
    SLOT_COUNT,
};

/* A matrix. A row or an element is one whose other strides are 0. */
struct gpu_view {
    char *data;
    int64_t row_stride, column_stride;
    enum dtype dtype; /* DT_NONE if absent */
    enum dtype_class kind;
    int element_bytes;
};

struct gpu_operand {
    struct gpu_view first; /* at position 0 */
    int64_t strides[MAX_RANK];
};

struct gpu_task {
    int64_t first_block, block_count;

    struct shape outer;
    uint64_t reciprocals[MAX_RANK]; /* of its sizes: 2^(63 + ceil(log2 size)) / size, rounded up */
    int64_t positions;
    struct gpu_operand operands[SLOT_COUNT];

    /* A product is [rows,depth] @ [depth,columns], and so are attention's scores. The ops on rows
     * use `columns` alone. They and the pointwise product count it in units. */
    int64_t rows, columns, depth;

    bool has_vectors; /* a unit is VECTOR_BYTES, and not one element */
    int team_shift;   /* 2 to this power threads share a row */
    int parts;        /* blocks to a row or a head; in a pointwise product, rows to a thread */

    void *scratch; /* device memory for the program's own use, if it needs any */
    struct fault *fault;
};

/* The axes of an operand that a gather indexes, or that reduce folds. */
struct gpu_picks {
    struct shape shape;
    int64_t strides[MAX_RANK];
};

/* Of a task with its arguments. */
#define MAX_TASK_BYTES 1280

/* What a launch in a graph reads anew at each replay, since its arguments are frozen. */
struct gpu_live {
    int64_t count, blocks; /* blocks past these leave at once */
    const char *list;
};

/* What the runtime passes to every program. */
struct gpu_work {
    const struct gpu_live *live; /* in device memory; if not NULL, it has the count and the list */
    int64_t count;
    size_t task_bytes;
    const char *list;          /* in device memory, if there are several tasks */
    char only[MAX_TASK_BYTES]; /* otherwise here, which saves a copy */
};

struct gpu_program {
    const void *entry; /* for the runtime's launch function */
    size_t task_bytes; /* with its arguments */
};

/* Declares the function that gives the host a program. Device code defines it by DEFINE_PROGRAM. */
#ifdef __cplusplus
#define DECLARE_PROGRAM(name) extern "C" gpu_program name()
#else
#define DECLARE_PROGRAM(name) struct gpu_program name(void)
#endif

#ifdef __cplusplus
}
#endif

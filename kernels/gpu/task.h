/* task.h: what the host tells the device. Both C and device code include this file.
 *
 * A program is a function that runs on the device, and a task is one call as a program sees it.
 * All programs take the same argument, a list of tasks, and each block of threads finds its own
 * task in the list. So calls of any shapes share one launch.
 *
 * A task is a set of positions, the points of its `outer` shape. At each position an operand is an
 * element, a row or a matrix. Broadcasting has been turned into strides of 0, and all strides are
 * in bytes. */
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

/* A block computes a square of the product, 4 by 4 elements in each thread. */
#define PRODUCT_TILE 64

/* A block takes this many queries, and walks over the keys as many at a time. */
#define ATTENTION_TILE 32

enum gpu_program {
    PROGRAM_ATTENTION,
    PROGRAM_CHAIN,
    PROGRAM_CUMSUM,
    PROGRAM_DEPTHWISE_CONV,
    PROGRAM_ELEMENTWISE,
    PROGRAM_GATHER,
    PROGRAM_LAYER_NORM,
    PROGRAM_POINTWISE_PRODUCT,
    PROGRAM_POOL,
    PROGRAM_RANGE,
    PROGRAM_REDUCE,
    PROGRAM_SOFTMAX,
    PROGRAM_TILED_CONV,
    PROGRAM_TILED_PRODUCT,
    PROGRAM_COUNT,
};

/* For the runtime's launch function. */
const void *gpu_program_entry(enum gpu_program program);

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

/* One spatial axis of conv or pool. Those that a call lacks have one position and one tap. */
struct gpu_window_axis {
    int64_t size, positions; /* of x, and of y */
    int32_t taps, stride, dilation;
    int32_t spread; /* x's positions count as this far apart, with padding between them */
    struct window_padding padding;
    int64_t x_stride, w_stride;
};

struct gpu_task {
    int64_t first_block, block_count;

    struct shape outer;
    int64_t positions;
    struct gpu_operand operands[SLOT_COUNT];

    /* A product is [rows,depth] @ [depth,columns], and so are attention's scores. The ops on rows
     * use `columns` alone. */
    int64_t rows, columns, depth;
    int64_t value_width; /* attention's Dv */
    int team_size;       /* the threads that share a row: SMALL_TEAM or BLOCK_THREADS */

    /* The axes of input 0 that a gather indexes or that reduce folds. */
    struct shape picked;
    int64_t picked_strides[MAX_RANK];

    /* A conv has `depth` channels and `columns` filters in each group. */
    struct gpu_window_axis window[WINDOW_MAX_AXES];
    int64_t taps; /* along all axes */

    union op_attrs attrs;
    struct fault *fault;
};

/* What a launch in a graph reads anew at each replay, since its arguments are frozen. */
struct gpu_live {
    int64_t count, blocks; /* blocks past these leave at once */
    const struct gpu_task *list;
};

struct gpu_work {
    const struct gpu_live *live; /* in device memory; if not NULL, it replaces the rest */
    int64_t count;
    const struct gpu_task *list; /* in device memory, if there are several */
    struct gpu_task only;        /* otherwise here, which saves a copy */
};

#ifdef __cplusplus
}
#endif

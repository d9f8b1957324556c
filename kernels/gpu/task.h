/* task.h: what the host tells the device. Both C and device code include this file.
 *
 * A program is a function that runs on the device, and a task is one call as a program sees it.
 * All programs take the same argument, a list of tasks, and each block of threads finds its own
 * task in the list. So calls of any shapes share one launch.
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
 * memory, which covers its latency at an H200's rate. Softmax keeps as much in single elements. */
#define HELD_VECTORS 4
#define HELD_ELEMENTS 16

/* So many blocks may share one row of softmax, which keeps 131,072 elements of f32 on chip. All fit
 * on the smallest device at once. */
#define SOFTMAX_MAX_PARTS 32

/* Without tensor cores, a block computes a square of a convolution or of attention's scores, 4 by 4
 * elements in each thread. For a product it is twice as tall. */
#define PRODUCT_TILE 64
#define TALL_TILE (2 * PRODUCT_TILE)

/* With them, a block takes 16 queries for each wave, or 32, which halves the reads of shared memory
 * for each product. */
#define MMA_QUERIES 128
#define MMA_TALL_QUERIES 256
#define MMA_MAX_HEAD_SIZE 128

/* Attention counts its queries and keys in 32 bits, with room to add two such numbers. */
#define ATTENTION_MAX_LENGTH (1 << 29)

/* A thread of a pointwise product walks down up to so many rows, to pay for finding its place. */
#define POINTWISE_MAX_ROWS 16

/* A cast moves four elements at a time, which are a vector in f32. */
#define CAST_WIDTH 4

/* A thread of a formula fetches so many units, from two inputs or from four. */
#define FORMULA_UNITS 8

/* Those of two inputs come first. */
enum gpu_formula {
    FORMULA_SUM,             /* a + b */
    FORMULA_PRODUCT,         /* a * b */
    FORMULA_SILU_GATE,       /* a * sigmoid(a) * b */
    FORMULA_GELU_GATE,       /* gelu(a) * b */
    FORMULA_GELU_TANH_GATE,  /* gelu_tanh(a) * b */
    FORMULA_TRIPLE_SUM,      /* a + b + c */
    FORMULA_SCALED_QUOTIENT, /* a / b * c, which ends an RMS norm */
    FORMULA_ROTATION,        /* a * b + c * d, for rotary positions */
};

enum gpu_program {
    PROGRAM_ATTENTION, /* for values of up to PRODUCT_TILE */
    PROGRAM_ATTENTION_WIDE,
    PROGRAM_CAST,
    PROGRAM_CHAIN,
    PROGRAM_CLEAR_SUMMARIES,
    PROGRAM_CUMSUM,
    PROGRAM_DEPTHWISE_CONV,
    PROGRAM_ELEMENTWISE,
    PROGRAM_EMBEDDING,
    PROGRAM_FORMULA,
    PROGRAM_GATHER,
    PROGRAM_LAYER_NORM,
    PROGRAM_POINTWISE_PRODUCT,
    PROGRAM_POOL,
    PROGRAM_RANGE,
    PROGRAM_REDUCE,
    PROGRAM_SOFTMAX,
    PROGRAM_TILED_CONV,
    PROGRAM_TILED_PRODUCT,

    /* Attention on tensor cores, by the largest head that they take. HIP has none of these. */
    PROGRAM_MMA_32,
    PROGRAM_MMA_64,
    PROGRAM_MMA_128,
    PROGRAM_MMA_PLAIN_16,
    PROGRAM_MMA_PLAIN_32,
    PROGRAM_MMA_PLAIN_64,
    PROGRAM_MMA_PLAIN_64_TALL,
    PROGRAM_MMA_PLAIN_128,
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

    /* An embedding's other operands take the slots of layer_norm's. */
    SLOT_INDICES = SLOT_OUT1,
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

/* Attention's attributes, as its programs use them. */
struct gpu_scoring {
    int32_t band_begin, band_end; /* query i sees key j if band_begin <= j - i < band_end */
    float scale, hidden_score;    /* the second may be -inf */
    float hiding_bias;            /* NaN if no bias hides a key */
    float kept_factor;            /* 1 / (1 - dropout_p) */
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
    int64_t value_width; /* attention's Dv */
    struct gpu_scoring scoring;

    /* Softmax's rows are not whole vectors, but are dense, and x's and y's are misaligned alike.
     * All but their ends move as vectors, though `columns` counts elements. */
    bool has_loose_ends;

    bool has_vectors; /* a unit is VECTOR_BYTES, and not one element */
    int team_shift;   /* 2 to this power threads share a row */
    int parts;        /* blocks to a row or a head; in a pointwise product, rows to a thread */
    enum gpu_formula formula;
    unsigned lasting_results; /* bit i: a chain reads result i more than two steps later */
    uint64_t *summaries;      /* for softmax in several parts: a zeroed word for each block */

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

/* rig.h: runs a case on every kernel variant of every device, and judges each against float64.
 *
 * A test describes calls on host tensors that the rig made, and hands them to rig_check(). Each
 * variant that accepts them works on its own copy, in its device's memory. Its outputs must be
 * within the documented bounds of the reference kernel's on FP64 copies, and every other byte, of
 * inputs, gaps and guards, must be unchanged. On the CPU, each call must also give the same bits
 * when it runs alone, on one thread, at another alignment. */
#pragma once

#include "base/arena.h"
#include "base/macros.h"
#include "kernels/call_draft.h"
#include "kernels/devices.h"
#include "tests/unit/harness.h"

#define SHAPE(...) ((struct shape){COUNT_OF(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})
#define SCALAR ((struct shape){0})

enum spacing {
    DENSE,
    PADDED,     /* contiguous rows, with gaps between them */
    TRANSPOSED, /* the last two axes swapped in memory */
    SCATTERED,  /* gaps between all elements, and the first axis backwards */
    SPACING_COUNT,
};

/* FP32, FP16, BF16 and FP64. */
#define FLOAT_TYPE_COUNT 4
extern const enum dtype float_types[FLOAT_TYPE_COUNT];

/* The memory behind one tensor, guards included. */
struct rig_block {
    char *bytes;
    size_t size_bytes;
};

struct rig_device {
    struct device *device;
    struct stream *stream;
    bool *exercised; /* [kernel]: it has run */
};

struct rig {
    const char *op;
    uint64_t random;
    bool is_exact;             /* allow no error at all */
    double bound;              /* the least error allowed, whatever the type */
    const char *kernel_prefix; /* optional: only the variants whose names start so */
    bool judges_each_value;    /* hold each element to the bound, rather than the tensor's norm */

    struct rig_device devices[MAX_DEVICES];
    size_t device_count;
    struct rig_device one_thread;

    struct arena arena; /* this and the blocks last for one case */
    struct rig_block *blocks;
    size_t block_count;
};

void rig_init(struct rig *rig, const char *op);
void rig_fini(struct rig *rig);

/* Checks one launch, and then frees its tensors. Faults are supplied and compared by the rig. */
void rig_check(struct rig *rig, const struct call_draft *calls, size_t count);

/* Fails unless every usable variant of the op has accepted some case. */
void rig_assert_all_exercised(const struct rig *rig);

/* Random: floats in [-scale, scale), and integers of any bits. The gaps hold NaN. */
struct tensor rig_input(struct rig *rig, enum dtype dtype, struct shape shape, enum spacing spacing,
                        double scale);

/* Poisoned with a value that no case expects. */
struct tensor rig_output(struct rig *rig, enum dtype dtype, struct shape shape,
                         enum spacing spacing);

/* In [0, limit). */
int64_t rig_below(struct rig *rig, int64_t limit);
#define RIG_PICK(rig, array) ((array)[rig_below(rig, (int64_t)COUNT_OF(array))])

static inline enum spacing rig_spacing(struct rig *rig)
{
    return (enum spacing)rig_below(rig, SPACING_COUNT);
}

/* Elements by their place in row-major order. */
double value_at(const struct tensor *tensor, int64_t index);
void value_set(const struct tensor *tensor, int64_t index, double value);

struct tensor swap_axes(struct tensor tensor, int first, int second);

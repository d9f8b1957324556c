/* plan.h: a graph, turned into the steps that one device runs for a batch.
 *
 * A batch is a list of pieces, each some items of one request. A scratch buffer holds every
 * piece's elements end to end, with no padding. Where these form rows of one width, a step runs
 * once over all of them (packed); otherwise it is one launch with a call for each piece (per
 * item). Both read the same bytes, so no step converts between the two.
 *
 * A plan is constant once it is loaded, and several streams may run it at once. */
#pragma once

#include "graph/ir/late.h"
#include "kernels/device.h"

enum layout {
    LAYOUT_PER_ITEM,
    LAYOUT_PACKED,
    LAYOUT_SHARED,
};

enum buffer_kind {
    BUFFER_SCRATCH,  /* in a slot of the batch's workspace */
    BUFFER_INPUT,    /* in each request's own memory */
    BUFFER_OUTPUT,   /* likewise */
    BUFFER_CONSTANT, /* one for all pieces */
    BUFFER_STATE,    /* an input that steps update; each update gives a new buffer in its place */
};

#define MAX_BUCKET_DIMS 8

/* A size that is `factor` times one of the plan's bucket dimensions. */
struct multiple {
    int bucket_dim;
    int64_t factor;
};

struct plan_buffer {
    enum buffer_kind kind;
    enum dtype dtype;
    bool on_device;             /* else in host memory */
    const struct dim *elements; /* for one piece */
    struct multiple bucketed;   /* the same, for scratch in a plan with bucket dimensions */
    const char *name;
    bool holds_input;     /* is an input, or a copy of one */
    bool must_be_scratch; /* a step takes all pieces of it as one */
    size_t id;            /* its place in the plan's list */
    size_t index;         /* of its slot, input or output */
    struct plan_buffer *next_in_slot;

    struct blob *blob; /* of a constant, for as long as something reads it on the host */
    void *data;        /* of a constant; NULL if only prepared kernels use it */

    struct plan_buffer *twin; /* its copy in the other memory, if one was needed */
};

/* Memory that buffers with separate lifetimes take in turn. A batch sizes it for the largest. */
struct slot {
    bool on_device;
    struct plan_buffer *buffers;
};

struct operand {
    struct plan_buffer *buffer; /* NULL if absent */
    struct view view;           /* of one piece's part of the buffer */
    const char *name;
    enum layout layout;
    int64_t row_stride; /* if packed */
};

enum step_kind {
    STEP_KERNEL,
    STEP_SIZES,    /* the host writes `sizes` to out[0] */
    STEP_TRANSFER, /* all of in[0] goes to out[0], which is in the other memory */
    STEP_RESOLVE,  /* the elements of in[0] become late sizes */
    STEP_CALL,     /* of a subgraph */
};

struct step {
    enum step_kind kind;
    const char *name;         /* of the node that it comes from */
    const char *label;        /* what it does */
    struct operand *in, *out; /* one list, with the outputs last */
    int in_count, out_count;
    struct tensor *signature; /* room for step_signature() */

    struct device *device;
    bool needs_fence; /* runs on the host while the device's stream may still be busy */

    const struct kernel *kernel;
    void *state;
    const struct step
        *lender; /* an earlier step that owns the state, if they pack the same weights */
    union op_attrs attrs;
    bool takes_request_attrs;
    bool in_place;
    bool updates_state;
    bool may_fault;
    int row_axes;           /* if packed, how many leading axes make up a row's index; else 0 */
    const struct dim *rows; /* if packed, of one piece */
    struct multiple bucketed_rows; /* the same, on the device in a plan with bucket dimensions */
    const struct dim **sizes;
    const struct late *late; /* if it starts a segment */
};

struct index_list {
    size_t *at;
    size_t count;
};

/* What can be worked out once some late sizes are known; see late.h. A plan's first segment has all
 * that is known when it starts. */
struct segment {
    int number;
    struct index_list slots;
    struct index_list guards, outputs; /* of the contract */
    const struct dim *cost;            /* of one piece, without the subgraphs that it calls */
};

struct plan {
    struct arena arena;
    struct device *device, *host;
    struct step **steps;
    size_t step_count;
    struct plan_buffer **buffers;
    size_t buffer_count;
    struct slot *slots;
    size_t slot_count;
    struct segment *segments; /* at least one, in order */
    size_t segment_count;
    const struct dim_table *dims;
    size_t input_count, output_count;
    int most_operands;      /* of any step */
    const struct dim *cost; /* of one piece, as far as it is known beforehand; see cost.h */

    /* If the device's steps can be recorded: which they are, and what all their sizes are multiples
     * of. The first bucket dimension counts tokens, or whatever most steps take as rows. */
    size_t first_device_step, end_device_step;
    const struct dim *bucket_dims[MAX_BUCKET_DIMS];
    int bucket_dim_count; /* else 0 */
    uint64_t loaded_ns;   /* tells it from an earlier plan at the same address */
};

/* The stages of compiling, in order. After any of them, plan_destroy() frees what there is. */

/* Splits the graph into steps and finds a kernel for each: the device's, or else the host's. */
MUST_CHECK enum status plan_lower(struct plan *plan, struct graph *graph, struct error *err);

MUST_CHECK enum status plan_assign_slots(struct plan *plan, const struct dim_table *dims,
                                         struct error *err);

MUST_CHECK enum status plan_fill_segments(struct plan *plan, const struct contract *contract,
                                          struct error *err);

/* Finds the bucket dimensions, if the plan can be recorded. */
void plan_find_bucket_dims(struct plan *plan, struct dim_table *dims);

/* Checks the buffer rule, for all sizes, and trusts nothing that the earlier stages worked out:
 *   - No step loads bytes that it also stores, unless it is in place and the views are identical.
 *   - Every reader of a range runs before its next writer, with a fence if on another stream.
 *   - Inputs and weights are never stored to, and state only by a step that updates it.
 *   - No step uses a late size before it is known, nor a slot that such a size lays out. */
MUST_CHECK enum status plan_verify(const struct plan *plan, struct error *err);

/* Prepares the kernels and moves the weights to where they are read. Each weight that is replaced
 * is freed at once, so the graph should be gone by now. */
MUST_CHECK enum status plan_load(struct plan *plan, struct error *err);

void plan_destroy(struct plan *plan);

/* The plan's first segment in which the dims of that number are known. */
struct segment *plan_segment(const struct plan *plan, int number);

/* The workspace that one piece needs for its slots, given the values of the dims. Saturates. */
int64_t segment_workspace_bytes(const struct plan *plan, const struct segment *segment,
                                const int64_t *values);

const char *step_kernel_name(const struct step *step);
const char *step_layout_name(const struct step *step);

/* Logs a line for each step, at LOG_LEVEL_DEBUG. */
void plan_log(const struct plan *plan, const char *model);

static inline int step_operand_count(const struct step *step)
{
    return step->in_count + step->out_count;
}

/* The step as a kernel sees it at load. It lasts until the step is asked again. */
struct call step_signature(const struct step *step);

/* Turns one piece's view of a packed operand into the view of all `rows`, which may be DYNAMIC. */
void operand_pack_rows(const struct operand *operand, int row_axes, int64_t rows,
                       struct tensor *tensor);

/* The first clause of the buffer rule, on the addresses of one launch. For debug builds. */
MUST_CHECK enum status step_verify_calls(const struct step *step, const struct call *calls,
                                         size_t count, struct error *err);

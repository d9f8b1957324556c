/* op.h: all that the compiler knows about one op. kernels/ops.h says what each computes. */
#pragma once

#include "graph/ir/graph.h"

/* What `follow` returns for an axis whose positions an op combines, moves or picks from. */
#define AXIS_MIXED (-1)

/* When a node computes in 16 bits, in a graph that is brought to FP16 or BF16. */
enum narrowing {
    NARROW_NEVER,      /* it computes in FP32 */
    NARROW_IN_RANGE,   /* if a computed input is narrow, and the others are known to fit */
    NARROW_TABLE,      /* likewise, or if its first input is a constant matrix that fits */
    NARROW_FOLLOWS,    /* if a computed input is narrow */
    NARROW_ALWAYS,     /* since it holds weights, or gains most */
    NARROW_AS_CAST,    /* it only converts, so its readers choose the type instead */
    NARROW_AS_WRITTEN, /* its inputs keep the types that the model gave them */
};

/* What --precision does to an op. All of it is optional. */
struct precision_rule {
    enum narrowing narrowing;
    enum narrowing (*narrowing_of)(const struct node *node); /* where that depends on the node */
    unsigned wide_inputs; /* bit i: this input is FP32 even in a narrow node */

    /* For each input of a narrow draft that may lie beyond `largest`: a chance to clamp it. */
    void (*clamp_input)(struct graph *graph, struct node *draft, int input, double largest);

    /* For TF32 and INT8, which change no types: lets the draft's kernel round, where it may. */
    void (*allow_rounding)(struct node *draft, enum precision precision);
};

struct op {
    const char *name;   /* by which kernels know it */
    size_t attrs_bytes; /* how much of a node's attributes it uses */

    /* Checks the inputs, and calls node_set_output() for each output. Failures go to the graph. */
    void (*infer)(struct graph *graph, struct node *node);

    /* The layout rule: the axis of the outputs that runs in step with this axis of an input, so
     * that each position along it is computed apart from the others. Else AXIS_MIXED. */
    int (*follow)(struct dim_table *dims, const struct node *node, int input, int axis);

    /* The rest is optional. */

    /* If some operands are optional: how many there are in all. Every node has entries for them. */
    int most_inputs, most_outputs;

    struct precision_rule precision;

    /* A simpler value that equals the node's result, or NULL. */
    struct value *(*simplify)(struct graph *graph, const struct node *node);

    /* Makes it a view, which needs no kernel: finds where the result's elements lie, given where
     * those of the first input do. False if that input must be made dense first. */
    bool (*view)(struct dim_table *dims, const struct node *node, const struct view *input,
                 struct view *out);

    /* One element of the result, from one of each of FUNCTION_MAX_INPUTS; NULL if dims cannot say.
     */
    const struct dim *(*apply)(struct dim_table *dims, const struct node *node,
                               const struct dim *const *elements);

    /* Without it, an op costs one operation for each element of its result. */
    const struct dim *(*flops)(struct dim_table *dims, const struct node *node);

    /* How often it reads, compares or exponentiates one element, which takes far longer than a flop
     * in a product's tile. Without it, as often as it has flops. */
    const struct dim *(*element_ops)(struct dim_table *dims, const struct node *node);

    /* What it adds to the flops of a token, by which batches are sized, unless it `needs_packing`.
     */
    int64_t (*token_flops)(const struct node *node);

    /* Without it, a plan shows the op's name. */
    const char *(*label)(const struct node *node);

    /* Without it, kernel_find() looks the op's name up in the device's table. */
    const struct kernel *(*find_kernel)(const struct device *device, const struct call *signature);

    unsigned moved_inputs;    /* bit i: the result only holds elements of such inputs */
    unsigned widened_inputs;  /* bit i: the host's kernels take this FP32 constant in 16 bits too */
    bool broadcasts;          /* an input's axis of size 1 stands for any size */
    bool in_place;            /* its output may be one of its inputs */
    bool updates_state;       /* its output is its first input, a graph_state(), changed */
    bool starts_segment;      /* the runner computes it, and no kernel; see late.h */
    bool is_random;           /* each call draws anew, so it is not folded, nor a request cut */
    bool may_fault;           /* an input's values can be wrong, so it runs per item */
    bool needs_packing;       /* worth a copy of its input to run once over all rows */
    bool needs_dense_inputs;  /* its kernels know no strides */
    bool writes_in_any_order; /* no slower if its output is stored transposed */
};

extern const struct op op_attention, op_chain, op_concat, op_conv, op_conv_transpose, op_cumsum,
    op_elementwise, op_embedding, op_expand, op_gather, op_gather_elements, op_gather_nd,
    op_integer_matmul, op_layer_norm, op_linear, op_log_softmax, op_matmul, op_pad, op_pool,
    op_range, op_reduce, op_reshape, op_scatter_elements, op_scatter_nd, op_slice, op_softmax,
    op_top_k, op_transpose;

/* For `infer`. */

void node_set_output(struct graph *graph, struct node *node, int output, enum dtype dtype,
                     const struct dims *shape);

/* These return whether the check passed. */
bool require_sane_shape(struct graph *graph, const struct dims *shape);
bool require_axis(struct graph *graph, const struct value *value, int axis);
bool require_same_dtype(struct graph *graph, const struct node *node);
bool require_floats(struct graph *graph, const struct node *node);

/* Requires that `vector`, unless it is NULL, is [length]. A guard for it would show `owner`. */
void require_vector(struct graph *graph, const struct value *owner, const struct value *vector,
                    const struct dim *length, const char *rule);

/* The shape that both broadcast to. A guard for it would show `a` and `b`. */
struct dims broadcast_dims(struct graph *graph, const struct dims *x, const struct dims *y,
                           const struct value *a, const struct value *b);

/* The `follow` of an op whose inputs line up with its result from the last axis on. */
int follow_from_end(struct dim_table *dims, const struct node *node, int input, int axis);

/* The value's name, or a word that can stand for it. */
const char *value_name(const struct value *value);

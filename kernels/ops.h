/* ops.h: what each op computes. This is the contract between the graph compiler and the kernels.
 *
 * An op is written `name(inputs) -> outputs`, and `?` marks an operand that may be absent. Shapes
 * and types have been checked before a kernel sees them. Operands have any strides, outputs too.
 * "Broadcast" is NumPy's rule, and is the kernel's to apply. Axes count from 0. An input may be
 * empty, but a call whose outputs are all empty is never made.
 *
 * An op that is "in place" may be given an output view identical to one of its input views. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* elementwise(a, b?, c?) -> y, in place. The inputs broadcast to y.
 *
 * The last column below gives the types. Integers wrap, an integer quotient truncates, and
 * dividing an integer by 0 gives 0. min, max and relu pass NaN on. */
enum function_types {
    TYPES_CONVERT, /* any to any, as element_store_*() converts; bit for bit if they are equal */
    TYPES_NUMBER,  /* one type, float or integer, for all operands */
    TYPES_FLOAT,   /* one float type for all operands */
    TYPES_POWER,   /* y has a's type, and b any number type */
    TYPES_COMPARE, /* one type for the inputs, and BOOL for y */
    TYPES_LOGIC,   /* BOOL for all operands */
    TYPES_SELECT,  /* BOOL for a, and one type for b, c and y */
};

#define FUNCTION_LIST(X)                                                   \
    /* name, in plans, inputs, types */                                    \
    X(COPY, "copy", 1, TYPES_CONVERT)                                      \
    X(ABS, "abs", 1, TYPES_NUMBER)                                         \
    X(NEG, "neg", 1, TYPES_NUMBER)                                         \
    X(RELU, "relu", 1, TYPES_NUMBER)                                       \
    X(SQRT, "sqrt", 1, TYPES_FLOAT)                                        \
    X(EXP, "exp", 1, TYPES_FLOAT)                                          \
    X(LOG, "log", 1, TYPES_FLOAT)                                          \
    X(SIN, "sin", 1, TYPES_FLOAT)                                          \
    X(COS, "cos", 1, TYPES_FLOAT)                                          \
    X(ERF, "erf", 1, TYPES_FLOAT)                                          \
    X(TANH, "tanh", 1, TYPES_FLOAT)                                        \
    X(SIGMOID, "sigmoid", 1, TYPES_FLOAT)                                  \
    X(GELU, "gelu", 1, TYPES_FLOAT)           /* the erf form */           \
    X(GELU_TANH, "gelu_tanh", 1, TYPES_FLOAT) /* the tanh approximation */ \
    X(IS_NAN, "is_nan", 1, TYPES_COMPARE)                                  \
    X(NOT, "not", 1, TYPES_LOGIC)                                          \
    X(ADD, "add", 2, TYPES_NUMBER)                                         \
    X(SUB, "sub", 2, TYPES_NUMBER)                                         \
    X(MUL, "mul", 2, TYPES_NUMBER)                                         \
    X(DIV, "div", 2, TYPES_NUMBER)                                         \
    X(MIN, "min", 2, TYPES_NUMBER)                                         \
    X(MAX, "max", 2, TYPES_NUMBER)                                         \
    X(POW, "pow", 2, TYPES_POWER)                                          \
    X(EQUAL, "equal", 2, TYPES_COMPARE)                                    \
    X(LESS, "less", 2, TYPES_COMPARE)                                      \
    X(LESS_EQUAL, "less_equal", 2, TYPES_COMPARE)                          \
    X(AND, "and", 2, TYPES_LOGIC)                                          \
    X(OR, "or", 2, TYPES_LOGIC)                                            \
    X(WHERE, "where", 3, TYPES_SELECT) /* a ? b : c, moved bit for bit */

#define FUNCTION_ENUM(name, text, inputs, types) FN_##name,
enum function {
    FUNCTION_LIST(FUNCTION_ENUM) FN_COUNT,
};

struct function_info {
    const char *name;
    int inputs;
    enum function_types types;
};

extern const struct function_info function_table[FN_COUNT];

/* matmul(a [..,M,K], b [..,K,N], bias [N]?) -> c [..,M,N], with c = activation(a @ b + bias).
 * The leading dimensions broadcast. One float type for all, with sums in at least f32.
 *
 * linear(x [..,K], w [K,N], bias [N]?) -> y [..,N] is the same where w and bias are constants,
 * and x has rank 1 or more. On the CPU, a row's result depends on that row alone, bit for bit. */
struct product_attrs {
    enum function activation; /* FN_COPY for none, FN_RELU, FN_GELU, FN_GELU_TANH or FN_TANH */
};

/* layer_norm(x [..,N], scale [N], bias [N]?, residual [..,N]?) -> y, in place.
 * With s = x + residual, y = (s - mean(s)) / sqrt(variance(s) + epsilon) * scale + bias along the
 * last axis. The residual has x's shape. One float type for all. */
struct norm_attrs {
    double epsilon;
};

/* attention(q [B,Hq,Sq,D], k [B,Hk,Sk,D], v [B,Hk,Sk,Dv], bias?)
 *     -> out [B,Hq,Sq,Dv], lse [B,Hq,Sq]?, dropout_mask [B,Hq,Sq,Sk]?
 *
 * docs/kernels.md defines it. The bias broadcasts to [B,Hq,Sq,Sk]. lse is FP32, dropout_mask is
 * BOOL, and the rest share one float type. D and Dv are 1 to ATTENTION_MAX_HEAD_SIZE.
 *
 * A score is scale * dot + bias, rounded to f32 unless the type is FP64. Exported models rely on
 * that: their masks add -FLT_MAX, which swallows the dot product, so a row that is all masked
 * attends evenly to every key. */
#define ATTENTION_MAX_HEAD_SIZE 256

enum causal {
    CAUSAL_NONE,
    CAUSAL_TOP_LEFT,
    CAUSAL_BOTTOM_RIGHT,
};

struct attention_attrs {
    double scale;
    double dropout_p;
    uint64_t seed, offset;
    int64_t window_left, window_right; /* -1 for no bound, else 0 to MAX_TENSOR_ELEMENTS */
    enum causal causal;
    bool empty_rows_are_nan; /* `out` is NaN, not 0, where there are keys and all score -inf */
};

/* reduce(x) -> y, which has x's rank and type, and size 1 on the reduced axes.
 * Over no elements: 0 for a sum, NaN for a mean (0 for integers), the type's extreme for the rest.
 */
enum reduction {
    REDUCE_SUM,
    REDUCE_MEAN,
    REDUCE_MIN,
    REDUCE_MAX,
};

struct reduce_attrs {
    enum reduction kind;
    unsigned axes; /* bit i is set if axis i is reduced */
};

/* cumsum(x) -> y, of x's shape and type. */
struct cumsum_attrs {
    int axis;
    bool exclusive, reverse;
};

/* The ops whose one attribute is `axis`:
 *
 * softmax(x) -> y, in place, of one float type. docs/kernels.md defines it.
 * concat(a, b, c?, d?) -> y, of any one type, joins its inputs along the axis.
 * gather(data, indices) -> y and gather_elements(data, indices) -> y are ONNX's.
 * gather_nd(data, indices) -> y is ONNX's, and the axis is its `batch_dims`.
 *
 * Indices are INT32 or INT64, and negative ones count from the end. For an index out of range, a
 * gather writes zeros and records the index in its call's `fault`.
 *
 * range(start [], step []) -> y [N] has no attributes: y[i] = start + i * step, in one type. */

union op_attrs {
    enum function function;
    int axis;
    struct product_attrs product;
    struct norm_attrs norm;
    struct attention_attrs attention;
    struct reduce_attrs reduce;
    struct cumsum_attrs cumsum;
};

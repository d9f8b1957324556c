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

#include "base/block_type.h"

/* elementwise(a, b?, c?) -> y, in place. The inputs broadcast to y.
 *
 * The last column below gives the types. Integers wrap, an integer quotient truncates, and
 * such a quotient or remainder by 0 is 0. min, max, relu and sign pass NaN on. A shift by a
 * negative count, or by the type's width or more, moves every bit out. */
enum function_types {
    TYPES_CONVERT, /* any to any, as element_store_*() converts; bit for bit if they are equal */
    TYPES_NUMBER,  /* one type, float or integer, for all operands */
    TYPES_FLOAT,   /* one float type for all operands */
    TYPES_INTEGER, /* one integer type for all operands */
    TYPES_POWER,   /* y has a's type, and b any number type */
    TYPES_COMPARE, /* one type for the inputs, and BOOL for y */
    TYPES_LOGIC,   /* BOOL for all operands */
    TYPES_SELECT,  /* BOOL for a, and one type for b, c and y */
};

#define FUNCTION_LIST(X)                                                           \
    /* name, in plans, inputs, types */                                            \
    X(COPY, "copy", 1, TYPES_CONVERT)                                              \
    X(ABS, "abs", 1, TYPES_NUMBER)                                                 \
    X(NEG, "neg", 1, TYPES_NUMBER)                                                 \
    X(SIGN, "sign", 1, TYPES_NUMBER)                                               \
    X(RELU, "relu", 1, TYPES_NUMBER)                                               \
    X(FLOOR, "floor", 1, TYPES_FLOAT)                                              \
    X(ROUND, "round", 1, TYPES_FLOAT) /* halves go to the even side */             \
    X(SQRT, "sqrt", 1, TYPES_FLOAT)                                                \
    X(EXP, "exp", 1, TYPES_FLOAT)                                                  \
    X(EXPM1, "expm1", 1, TYPES_FLOAT) /* exp(a) - 1 */                             \
    X(LOG, "log", 1, TYPES_FLOAT)                                                  \
    X(LOG1P, "log1p", 1, TYPES_FLOAT) /* log(1 + a) */                             \
    X(SIN, "sin", 1, TYPES_FLOAT)                                                  \
    X(COS, "cos", 1, TYPES_FLOAT)                                                  \
    X(TAN, "tan", 1, TYPES_FLOAT)                                                  \
    X(ASIN, "asin", 1, TYPES_FLOAT)                                                \
    X(ACOS, "acos", 1, TYPES_FLOAT)                                                \
    X(ATAN, "atan", 1, TYPES_FLOAT)                                                \
    X(SINH, "sinh", 1, TYPES_FLOAT)                                                \
    X(COSH, "cosh", 1, TYPES_FLOAT)                                                \
    X(ASINH, "asinh", 1, TYPES_FLOAT)                                              \
    X(ACOSH, "acosh", 1, TYPES_FLOAT)                                              \
    X(ATANH, "atanh", 1, TYPES_FLOAT)                                              \
    X(ERF, "erf", 1, TYPES_FLOAT)                                                  \
    X(TANH, "tanh", 1, TYPES_FLOAT)                                                \
    X(SIGMOID, "sigmoid", 1, TYPES_FLOAT)                                          \
    X(SOFTPLUS, "softplus", 1, TYPES_FLOAT)     /* log(1 + exp(a)) */              \
    X(HARD_SWISH, "hard_swish", 1, TYPES_FLOAT) /* a * clamp(a / 6 + 1/2, 0, 1) */ \
    X(GELU, "gelu", 1, TYPES_FLOAT)             /* the erf form */                 \
    X(GELU_TANH, "gelu_tanh", 1, TYPES_FLOAT)   /* the tanh approximation */       \
    X(IS_NAN, "is_nan", 1, TYPES_COMPARE)                                          \
    X(NOT, "not", 1, TYPES_LOGIC)                                                  \
    X(ADD, "add", 2, TYPES_NUMBER)                                                 \
    X(SUB, "sub", 2, TYPES_NUMBER)                                                 \
    X(MUL, "mul", 2, TYPES_NUMBER)                                                 \
    X(DIV, "div", 2, TYPES_NUMBER)                                                 \
    X(MOD, "mod", 2, TYPES_NUMBER)   /* the remainder with b's sign */             \
    X(FMOD, "fmod", 2, TYPES_NUMBER) /* the remainder with a's sign */             \
    X(MIN, "min", 2, TYPES_NUMBER)                                                 \
    X(MAX, "max", 2, TYPES_NUMBER)                                                 \
    X(POW, "pow", 2, TYPES_POWER)                                                  \
    X(BIT_AND, "bit_and", 2, TYPES_INTEGER)                                        \
    X(BIT_OR, "bit_or", 2, TYPES_INTEGER)                                          \
    X(BIT_XOR, "bit_xor", 2, TYPES_INTEGER)                                        \
    X(SHIFT_LEFT, "shift_left", 2, TYPES_INTEGER)                                  \
    X(SHIFT_RIGHT, "shift_right", 2, TYPES_INTEGER)                                \
    X(EQUAL, "equal", 2, TYPES_COMPARE)                                            \
    X(LESS, "less", 2, TYPES_COMPARE)                                              \
    X(LESS_EQUAL, "less_equal", 2, TYPES_COMPARE)                                  \
    X(AND, "and", 2, TYPES_LOGIC)                                                  \
    X(OR, "or", 2, TYPES_LOGIC)                                                    \
    X(WHERE, "where", 3, TYPES_SELECT) /* a ? b : c, moved bit for bit */

#define FUNCTION_ENUM(name, text, inputs, types) FN_##name,
enum function {
    FUNCTION_LIST(FUNCTION_ENUM) FN_COUNT,
};

#define FUNCTION_MAX_INPUTS 3

struct function_info {
    const char *name;
    int inputs;
    enum function_types types;
};

extern const struct function_info function_table[FN_COUNT];

/* chain(a, b?, c?, d?) -> y, in place, runs a short program for each element. The inputs broadcast
 * to y, those that are present come first, and all operands have one float type.
 *
 * An instruction applies a function of TYPES_NUMBER, TYPES_FLOAT or TYPES_POWER to registers, and
 * writes a register of its own. y is the last one's result. Registers hold at least f32, so a
 * narrower type is rounded only once. What a program does not use is 0. */
#define CHAIN_MAX_INPUTS 4
#define CHAIN_MAX_NUMBERS 8
#define CHAIN_MAX_LENGTH 16

enum chain_register {
    CHAIN_INPUT = 0,                                 /* + i: input i */
    CHAIN_NUMBER = CHAIN_INPUT + CHAIN_MAX_INPUTS,   /* + i: numbers[i] */
    CHAIN_RESULT = CHAIN_NUMBER + CHAIN_MAX_NUMBERS, /* + i: the result of instruction i */
    CHAIN_REGISTERS = CHAIN_RESULT + CHAIN_MAX_LENGTH,
};

struct chain_attrs {
    double numbers[CHAIN_MAX_NUMBERS];
    struct instruction {
        uint8_t function; /* an enum function */
        uint8_t a, b;     /* registers; b is 0 for a function of one input */
    } code[CHAIN_MAX_LENGTH];
    int length; /* at least 1 */
};

/* The values of --precision, in the order of PRECISION_NAMES. docs/precision.md defines them. */
#define PRECISION_NAMES "auto|f32|tf32|f16|bf16|int8"
enum precision {
    PRECISION_AUTO,
    PRECISION_F32,
    PRECISION_TF32,
    PRECISION_F16,
    PRECISION_BF16,
    PRECISION_INT8,
};

/* matmul(a [..,M,K], b [..,K,N], bias [N]?) -> c [..,M,N], with c = activation(a @ b + bias).
 * The leading dimensions broadcast. One float type for all, with sums in at least f32.
 *
 * linear(x [..,K], w [K,N], bias [N]?) -> y [..,N] is the same where w and bias are constants,
 * and x has rank 1 or more. On the CPU, a row's result depends on that row alone, bit for bit.
 * On the host, w may be FP16 or BF16 beside an FP32 x, and counts as widened. */
struct product_attrs {
    enum function activation; /* FN_COPY for none, FN_RELU, FN_GELU, FN_GELU_TANH or FN_TANH */

    /* What a kernel may round the two factors to: PRECISION_TF32, or for linear PRECISION_INT8.
     * With PRECISION_AUTO they stay as they are. */
    enum precision precision;
};

/* integer_matmul(a [..,M,K], b [..,K,N], a_zero [M]?, b_zero [N]?) -> c [..,M,N] has no attributes:
 * c = (a - a_zero) @ (b - b_zero), with a zero point for each row of a and each column of b, or of
 * rank 0 for all. a and b are each INT8 or UINT8, and a zero point has its operand's type. c is
 * INT32, and wraps. The leading dimensions broadcast. In most models b is a constant of rank 2. */

/* kernels/quantized.h has the other ops of quantized models. */

/* A block matrix is a constant of UINT8 and rank 1, laid out as kernels/blocks/matrix.h says.
 * Below, w stands for its N rows of K weights. Bias, x and y are FP32. These ops run on the host.
 *
 * block_linear(x [..,K], w, bias [N]?) -> y [..,N], with y = x @ transpose(w) + bias. With
 * quantized weights, a kernel may round each run of 32 in a row of x to 8 bits and a scale. A row's
 * result depends on that row alone, bit for bit.
 *
 * block_experts(x [..,T or 1,K], w, choices [..,T]) -> y [..,T,N] is the same with no bias, where w
 * holds several matrices end to end. Each INT64 choice names the one for its row. A choice that
 * names none gives zeros.
 *
 * block_gather(w, indices [..]) -> y [..,K] picks rows, with the gathers' indices and faults. */
struct block_matrix {
    int64_t rows, columns; /* N and K */
    enum block_type type;
    int32_t count; /* of such matrices: 1 but for experts */
};

/* A window slides over 1 to 3 spatial axes, which lie between the batch and the channels. Along
 * each, tap t of output position o is input position o * stride + t * dilation - window_padding().
 * The output's shape says how many positions there are. Entries past the last axis are 0. */
#define WINDOW_MAX_AXES 3
#define WINDOW_MAX_SIZE (1 << 20) /* bounds each number of a window_axis */

enum padding {
    PADDING_EXPLICIT,
    PADDING_SAME_UPPER, /* as much as the output needs, with an odd one after the input */
    PADDING_SAME_LOWER, /* or before it */
};

struct window_axis {
    int32_t taps, stride, dilation; /* at least 1 */
    int32_t before, after;          /* the padding, if it is explicit */
};

struct window {
    enum padding padding;
    struct window_axis axes[WINDOW_MAX_AXES];
};

struct window_padding {
    int64_t before, after;
};

/* The padding of spatial axis `axis`, along which the input has `size` positions. */
static inline struct window_padding window_padding(const struct window *window, int axis,
                                                   int64_t size)
{
    const struct window_axis *along = &window->axes[axis];
    struct window_padding padding = {along->before, along->after};
    if (window->padding != PADDING_EXPLICIT) {
        int64_t last_start = (size - 1) / along->stride * along->stride;
        int64_t total = last_start + (int64_t)(along->taps - 1) * along->dilation + 1 - size;
        total = total > 0 ? total : 0;
        padding.before = (total + (window->padding == PADDING_SAME_LOWER)) / 2;
        padding.after = total - padding.before;
    }
    return padding;
}

/* conv(x [N,spatial..,C], w [taps..,C/groups,M], bias [M]?, residual?, gate [N,1..,C]?)
 *     -> y [N,out..,M]
 *
 * y = activation(conv(x * gate) + bias + residual). The residual has y's shape, and the gate x's
 * rank. Padding holds zeros.
 * Output channel m reads the input channels of group m / (M/groups). One float type for all, with
 * sums in at least f32. On the CPU, an image's result depends on that image alone, bit for bit.
 *
 * conv_transpose has the same operands, and its window slides over y: tap t of input position i
 * adds to output position i * stride + t * dilation - before. Its padding is explicit, and may be
 * negative. */
enum activation {
    ACTIVATION_NONE,
    ACTIVATION_RELU,
    ACTIVATION_CLAMP, /* min(max(y, low), high) */
    ACTIVATION_HARD_SWISH,
    ACTIVATION_LEAKY_RELU, /* max(y, 0) + slope * min(y, 0) */
    ACTIVATION_SIGMOID,
    ACTIVATION_SILU, /* y * sigmoid(y) */
    ACTIVATION_COUNT,
};

enum residual_place {
    RESIDUAL_INSIDE,
    RESIDUAL_OUTSIDE, /* y = activation(conv(x * gate) + bias) + residual */
};

struct conv_attrs {
    struct window window;
    int32_t groups;
    enum activation activation;
    double low, high; /* 0 unless it clamps */
    float slope;      /* 0 unless it leaks */
    enum residual_place residual_place;
};

/* pool(x [N,spatial..,C]) -> y [N,out..,C] folds the taps that lie inside x, for each channel. One
 * float type for both, or for a maximum also INT8 or UINT8. A maximum passes NaN on, and is the
 * type's lowest value over no taps. */
enum pool_kind {
    POOL_MAX,
    POOL_AVERAGE,        /* divides by the taps inside x */
    POOL_AVERAGE_PADDED, /* divides by the taps inside x and its padding */
    POOL_LP,             /* the sum of |x|^power, to the power of 1/power */
};

struct pool_attrs {
    struct window window;
    enum pool_kind kind;
    int32_t power;  /* 0 unless it is POOL_LP */
    bool rounds_up; /* a last window may reach past the padding; y's shape shows that already */
};

/* layer_norm(x [..,N], scale [N], bias [N]?, residual [..,N]?) -> y, in place.
 * With s = x + residual, y = (s - mean(s)) / sqrt(variance(s) + epsilon) * scale + bias along the
 * last axis. The residual has x's shape. One float type for all.
 *
 * rms_norm(x [..,N], scale [N]) -> y, in place, is x / sqrt(mean(x * x) + epsilon) * scale,
 * likewise.
 *
 * embedding(table [V,N], indices [..], addend?, affine [1 or 2,N]?) -> y [..,N] is
 * gather(table, indices) + addend, with the gathers' indices and faults. The addend broadcasts to
 * y. With `affine`, whose rows are a scale and any bias, y is the layer_norm of that sum. */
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

    /* If not 0: what a key outside `causal` and the window scores in place of -inf, whatever its
     * dot product and bias. At most -1e30, and never set with dropout. */
    double hidden_score;

    /* If not 0: a bias of this or less is the key's whole score, so that a NaN or an infinity in
     * its dot product stays out. That is how a mask acts that overwrites scores. Negative. */
    double hiding_bias;

    enum causal causal;
    bool empty_rows_are_nan; /* `out` is NaN, not 0, where there are keys and all score -inf */
};

/* relative_attention(q, k, v, rows [2F+1], distance_keys [H,R,D]?, distance_queries [H,R,D]?)
 *     -> out
 *
 * is DeBERTa's disentangled attention. q, k, v and out are [B,H,S,D], and all floats have one type.
 * Of attention's attributes it has only the scale. With r = rows[F + clamp(i - j, -F, F)], query i
 * gives key j the score scale * (q[i] . k[j] + q[i] . distance_keys[r] + k[j] .
 * distance_queries[r]). `rows` is INT32, and the server's own: each is below R, and is the one
 * before it or 1 more.
 *
 * embedding_bag(table [V,N], indices [1,S], weights [1,S]?) -> y [1,N] has no attributes. y is the
 * sum of the rows that the indices pick, each times its weight, with the gathers' indices and
 * faults. The floats have one type, but on the host the table may be FP16 or BF16 beside FP32. */

/* rope(x [..,H,D], cosines [..,P], sines [..,P]) -> y, in place, turns the first P pairs of each
 * head, and copies any elements after them. Pair (a, b) becomes (a cos - b sin, b cos + a sin). The
 * angles have x's leading dimensions. x has any float type, and they are FP32. */
struct rope_attrs {
    bool is_interleaved; /* pair i is elements 2i and 2i + 1, and not i and i + P */
};

/* A key/value cache is a dense state [pages,layers,Hk,2,PAGE_TOKENS*D] of FP32 or FP16. For each
 * head, a page has its keys and then its values, in an order that only these two ops know. A
 * sequence has position p in page `pages`[p / PAGE_TOKENS]. What a page holds at a position that
 * the sequence has not stored may be any bits, and must not reach a result. Integers are INT32, and
 * are the server's own, so kernels trust them. These ops run on the host.
 *
 * cache_write(cache, k [1,S,Hk,D], v [1,S,Hk,D], slots [1,S]) -> cache stores FP32 keys and values,
 * each at page * PAGE_TOKENS + its place in that page. It uses only the attribute `layer`.
 *
 * paged_attention(q [1,S,Hq,D], cache, pages [P], positions [1,S], bias [Hq,R]?) -> y [1,S,Hq,D],
 * in FP32. The positions are consecutive, or else all equal, and each query attends to the cache up
 * to its own. Query head h reads key head h / (Hq / Hk), and adds bias[h, min(d, R - 1)] to the
 * score of a key d positions before its own. A row's bits are the same whatever S is. */
#define PAGE_TOKENS 32

struct paged_attrs {
    double scale;
    int64_t window; /* how many positions a query sees, its own among them; 0 for all */
    int64_t layer;
};

/* recurrent(gates [B,T,D,G*H], weights [D,H,G*H], bias [D,H]?, peepholes [D,3*H]?, lengths [B]?,
 *           first_h [B,D,H]?, first_c [B,D,H]?) -> y [B,T,D,H], last_h [B,D,H], last_c [B,D,H]?
 *
 * is ONNX's RNN, GRU or LSTM, with its G gates in ONNX's order, for B sequences in D directions.
 * `gates` is what the input and the biases add to each gate, and h @ weights what the state adds.
 * Only a GRU that `resets_product` has a bias, and only an LSTM peepholes and c. The floats are all
 * FP32 or all FP64, and an absent state is zeros. The second direction runs backwards.
 *
 * Lengths are INT32 or INT64, and T if they are absent. From its length on, a sequence's y is
 * zeros, and so are the last states of an empty one. A length outside [0, T] counts as 0, and is
 * recorded in the call's `fault`. On the CPU, a sequence's result depends on it alone, bit for bit.
 */
enum cell {
    CELL_RNN,
    CELL_GRU,
    CELL_LSTM,
};

struct gate_function {
    enum gate_function_kind {
        GATE_SIGMOID,
        GATE_TANH,
        GATE_RELU,
        GATE_HARD_SIGMOID,
        GATE_AFFINE,
        GATE_LEAKY_RELU,
        GATE_THRESHOLDED_RELU,
        GATE_SCALED_TANH,
        GATE_ELU,
        GATE_SOFTSIGN,
        GATE_SOFTPLUS,
    } kind;
    float alpha, beta; /* as ONNX's activations have them, or else 0 */
};

struct recurrent_attrs {
    enum cell cell;
    struct gate_function functions[2][3]; /* ONNX's f, g and h, for each direction */
    float clip;                           /* bounds the size of each gate's sum; may be infinite */
    bool is_reversed;                     /* the only direction runs backwards */
    bool resets_product; /* a GRU's reset gate scales h @ weights + bias, and not h */
    bool couples_gates;  /* an LSTM's forget gate is 1 less its input gate */
};

/* reduce(x) -> y, which has x's rank and type, and size 1 on the reduced axes.
 * Over no elements: 0 for a sum, 1 for a product, NaN for a mean (0 for integers), and the type's
 * extreme for the rest. */
enum reduction {
    REDUCE_SUM,
    REDUCE_MEAN,
    REDUCE_MIN,
    REDUCE_MAX,
    REDUCE_PRODUCT,
};

struct reduce_attrs {
    enum reduction kind;
    unsigned axes; /* bit i is set if axis i is reduced */
};

/* cumsum(x) -> y, of x's shape and type, holds running sums, or running products. */
struct cumsum_attrs {
    int axis;
    bool exclusive, reverse;
    bool multiplies;
};

/* top_k(x) -> y holds the INT64 positions of the best numbers along the axis, best first, and as
 * many as y's size there, which is at most x's. NaN counts as the largest. */
struct top_k_attrs {
    int axis;
    bool picks_largest;
    bool prefers_last; /* of equal numbers */
};

/* pad(x, fill [], before [rank]) -> y, of any one type and x's rank. `before` is INT64, and y's
 * element at position p is x's at p - before, or where x has none, what the mode says. x is empty
 * only for PAD_CONSTANT. */
enum pad_mode {
    PAD_CONSTANT, /* fill */
    PAD_EDGE,
    PAD_REFLECT, /* about the edge, which is not repeated */
    PAD_WRAP,
};

struct pad_attrs {
    enum pad_mode mode;
    unsigned axes; /* bit i is set unless axis i stays as it is */
};

/* scatter_elements(data, indices, updates) -> y and scatter_nd(data, indices, updates) -> y are
 * ONNX's, with updates applied in row-major order. Indices and faults are those of the gathers. */
struct scatter_attrs {
    int axis;               /* 0 for scatter_nd */
    enum function function; /* FN_COPY replaces; FN_ADD, FN_MUL, FN_MIN and FN_MAX combine */
};

/* sample(x [N,spatial..,C], points [N,P,axes]) -> y [N,P,C] reads each image between its pixels. A
 * point has a coordinate in pixels for each of 1 to WINDOW_MAX_AXES spatial axes, in their order.
 * x and y have one float type, and the points any. x is not empty. A point that is NaN gives NaN.
 */
enum interpolation {
    INTERPOLATE_LINEAR,
    INTERPOLATE_NEAREST, /* halves go to the even side */
    INTERPOLATE_CUBIC,   /* Keys' filter, with a = -0.75 */
};

enum outside {
    OUTSIDE_ZERO,
    OUTSIDE_EDGE,
    OUTSIDE_MIRROR_AT_CENTER, /* of the outermost pixel */
    OUTSIDE_MIRROR_AT_BORDER,
};

struct sample_attrs {
    enum interpolation interpolation;
    enum outside outside;
};

/* roi_pool(x [N,H,W,C], boxes [R,4], images [R]) -> y [R,h,w,C] cuts each box into h by w bins, and
 * folds each bin. A box is (left, top, right, bottom) in pixels, and lies in the image that its
 * index picks, with the gathers' indices and faults. x and y have one float type, and the boxes
 * any.
 *
 * ROI_AVERAGE and ROI_LARGEST_TERM are the two modes of ONNX's RoiAlign, and ROI_MAX is its
 * MaxRoiPool, whose boxes are whole numbers and include their ends. A box that is not finite, or
 * would need over ROI_MAX_SAMPLES along an axis of a bin, faults. */
#define ROI_MAX_SAMPLES 1024

enum roi_kind {
    ROI_AVERAGE,
    ROI_LARGEST_TERM,
    ROI_MAX,
};

struct roi_attrs {
    enum roi_kind kind;
    int32_t samples; /* along each axis of a bin; 0 for one in each pixel */
};

/* determinant(x [..,N,N]) -> y [..], room [N,N] has no attributes. x and y have one float type, and
 * `room` is as dft's. */

/* bit_cast(x) -> y has no attributes. y has x's shape and bits, as another type of that size. */

/* dft(x [..,M,1 or 2]) -> y [..,K,1 or 2], room [DFT_ROOM * N] is the discrete Fourier transform of
 * length N = max(M, K), or its inverse. The last axis holds a real part and any imaginary one. If M
 * is less than N, it is N / 2 + 1, and the rest of x mirrors that, as a real signal's spectrum
 * does. y has the first K results. x and y have one float type. `room` is dense FP64, for the
 * kernel to work in, and means nothing afterwards. */
#define DFT_ROOM 26

struct dft_attrs {
    bool is_inverse;
};

/* random(offset [], scale [], trips [L]) -> y, of one float type, is offset + scale * r. The r are
 * drawn in row-major order, evenly from [0, 1) or normally. A call starts from the seed, mixed with
 * the INT64 trips of the loops around it unless all are 0, or else from a seed of the system's. */
struct random_attrs {
    uint32_t seed;
    bool is_normal, has_seed;
};

/* The ops whose one attribute is `axis`:
 *
 * softmax(x) -> y, in place, of one float type. docs/kernels.md defines it.
 * log_softmax(x) -> y is its logarithm, likewise.
 * concat(parts..) -> y, of any one type, joins any number of inputs along the axis.
 * gather(data, indices) -> y and gather_elements(data, indices) -> y are ONNX's.
 * gather_nd(data, indices) -> y is ONNX's, and the axis is its `batch_dims`.
 *
 * Indices are INT32 or INT64, and negative ones count from the end. For an index out of range, a
 * gather writes zeros and records the index in its call's `fault`. On the host, gather and
 * embedding may pick an FP32 y from FP16 or BF16 data.
 *
 * range(start [], step []) -> y [N] has no attributes: y[i] = start + i * step, in one type. */

/* kernels/classic.h has the ops of classic machine learning. */
struct tree_attrs {
    int64_t steps;         /* the most tests and votes that one row can take */
    enum function combine; /* FN_ADD, FN_MIN or FN_MAX */
};

struct ngram_attrs {
    int64_t most_spacing;
};

/* kernels/strings/strings.h has the ops on strings. */
enum string_function {
    STRING_CONCAT,  /* a and then b; with no b, a copy of a */
    STRING_EQUAL,   /* as BOOL */
    STRING_MATCHES, /* likewise: whether b, a constant pattern of rank 0, matches all of a */
    STRING_LOWER,
    STRING_UPPER,
    STRING_FORMAT, /* a is a number of any type */
    STRING_PARSE,  /* y is */
};

struct string_attrs {
    enum string_function function;
    bool is_ascii; /* no other letters change their case */
};

enum split_method {
    SPLIT_AT_DELIMITER, /* which is the one pattern, and is no regular expression */
    SPLIT_AT_SPACES,    /* runs of ASCII's white space; no piece is empty */
    SPLIT_CHARACTERS,
    SPLIT_MATCHES,    /* of the one pattern */
    SPLIT_AT_MATCHES, /* of each pattern in turn */
};

/* An empty string has no pieces. */
struct split_attrs {
    int64_t most_cuts;        /* at a delimiter or at spaces */
    int64_t least_characters; /* by patterns, shorter pieces are dropped; at least 1 */
    enum split_method method;
    bool has_marks; /* the pieces "\2" and "\3" come before and after the others */
};

/* custom(inputs..) -> outputs.. is an op of a plugin, and include/tensord/op.h is its contract. */
struct custom_attrs {
    const struct custom_op *op;
    const void *parameters;
};

union op_attrs {
    enum function function;
    struct custom_attrs custom;
    int axis;
    struct chain_attrs chain;
    struct product_attrs product;
    struct block_matrix blocks;
    struct conv_attrs conv;
    struct pool_attrs pool;
    struct norm_attrs norm;
    struct attention_attrs attention;
    struct rope_attrs rope;
    struct paged_attrs paged;
    struct recurrent_attrs recurrent;
    struct reduce_attrs reduce;
    struct cumsum_attrs cumsum;
    struct sample_attrs sample;
    struct roi_attrs roi;
    struct dft_attrs dft;
    struct random_attrs random;
    struct top_k_attrs top_k;
    struct pad_attrs pad;
    struct scatter_attrs scatter;
    struct tree_attrs trees;
    struct ngram_attrs ngrams;
    struct string_attrs string;
    struct split_attrs split;
};

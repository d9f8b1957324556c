/* elementwise.c: the functions of kernels/ops.h, on values and over views. */
#include <math.h>
#include <string.h>

#include "kernels/reference/reference.h"

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static double sign(double x)
{
    return isnan(x) ? x : (x > 0) - (x < 0);
}

static double softplus(double x)
{
    return (x > 0 ? x : 0) + log1p(exp(-fabs(x)));
}

static double hard_swish(double x)
{
    return x * fmin(fmax(x / 6 + 0.5, 0), 1);
}

/* 1 + erf(u) is erfc(-u), which does not cancel. */
static double gelu(double x)
{
    return x / 2 * erfc(-x * M_SQRT1_2);
}

/* Likewise, 1 + tanh(u) is 2 sigmoid(2u). */
static double gelu_tanh(double x)
{
    return x * sigmoid(2 * sqrt(M_2_PI) * (x + 0.044715 * x * x * x));
}

static double floored_remainder(double a, double b)
{
    double remainder = fmod(a, b);
    if (remainder == 0)
        return copysign(0, b);
    return (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

double apply_real(enum function function, double a, double b)
{
    static double (*const unary[FN_COUNT])(double) = {
        [FN_ABS] = fabs,
        [FN_SIGN] = sign,
        [FN_FLOOR] = floor,
        [FN_ROUND] = nearbyint,
        [FN_SQRT] = sqrt,
        [FN_EXP] = exp,
        [FN_EXPM1] = expm1,
        [FN_LOG] = log,
        [FN_LOG1P] = log1p,
        [FN_SIN] = sin,
        [FN_COS] = cos,
        [FN_TAN] = tan,
        [FN_ASIN] = asin,
        [FN_ACOS] = acos,
        [FN_ATAN] = atan,
        [FN_SINH] = sinh,
        [FN_COSH] = cosh,
        [FN_ASINH] = asinh,
        [FN_ACOSH] = acosh,
        [FN_ATANH] = atanh,
        [FN_ERF] = erf,
        [FN_TANH] = tanh,
        [FN_SIGMOID] = sigmoid,
        [FN_SOFTPLUS] = softplus,
        [FN_HARD_SWISH] = hard_swish,
        [FN_GELU] = gelu,
        [FN_GELU_TANH] = gelu_tanh,
    };

    switch (function) {
    case FN_NEG:
        return -a;
    case FN_RELU:
        return a < 0 ? 0 : a;
    case FN_IS_NAN:
        return isnan(a) != 0;
    case FN_ADD:
        return a + b;
    case FN_SUB:
        return a - b;
    case FN_MUL:
        return a * b;
    case FN_DIV:
        return a / b;
    case FN_MOD:
        return floored_remainder(a, b);
    case FN_FMOD:
        return fmod(a, b);
    case FN_MIN:
        return a < b || isnan(a) ? a : b;
    case FN_MAX:
        return a > b || isnan(a) ? a : b;
    case FN_POW:
        return pow(a, b);
    case FN_EQUAL:
        return a == b;
    case FN_LESS:
        return a < b;
    case FN_LESS_EQUAL:
        return a <= b;
    default:
        return unary[function] ? unary[function](a) : a;
    }
}

static bool is_less(enum dtype dtype, int64_t a, int64_t b)
{
    return dtype == DT_U64 ? (uint64_t)a < (uint64_t)b : a < b;
}

static int64_t negate(int64_t a)
{
    return (int64_t)(0 - (uint64_t)a);
}

static int64_t divide(enum dtype dtype, int64_t a, int64_t b)
{
    if (b == 0)
        return 0;
    if (dtype == DT_U64)
        return (int64_t)((uint64_t)a / (uint64_t)b);
    return b == -1 ? negate(a) : a / b;
}

static int64_t integer_remainder(enum function function, enum dtype dtype, int64_t a, int64_t b)
{
    if (b == 0)
        return 0;

    int64_t remainder = (int64_t)((uint64_t)a - (uint64_t)divide(dtype, a, b) * (uint64_t)b);
    bool is_opposite = remainder != 0 && is_less(dtype, remainder, 0) != is_less(dtype, b, 0);
    return function == FN_MOD && is_opposite ? remainder + b : remainder;
}

static int64_t shift(enum function function, enum dtype dtype, int64_t a, int64_t count)
{
    uint64_t fill = function == FN_SHIFT_RIGHT && is_less(dtype, a, 0) ? UINT64_MAX : 0;
    if ((uint64_t)count >= 64)
        return (int64_t)fill;
    if (function == FN_SHIFT_LEFT)
        return (int64_t)((uint64_t)a << count);
    return (int64_t)((((uint64_t)a ^ fill) >> count) ^ fill);
}

int64_t apply_integer(enum function function, enum dtype dtype, int64_t a, int64_t b)
{
    switch (function) {
    case FN_ABS:
        return is_less(dtype, a, 0) ? negate(a) : a;
    case FN_NEG:
        return negate(a);
    case FN_SIGN:
        return is_less(dtype, a, 0) ? -1 : a != 0;
    case FN_RELU:
        return is_less(dtype, a, 0) ? 0 : a;
    case FN_IS_NAN:
        return false;
    case FN_NOT:
        return !a;
    case FN_ADD:
        return (int64_t)((uint64_t)a + (uint64_t)b);
    case FN_SUB:
        return (int64_t)((uint64_t)a - (uint64_t)b);
    case FN_MUL:
        return (int64_t)((uint64_t)a * (uint64_t)b);
    case FN_DIV:
        return divide(dtype, a, b);
    case FN_MOD:
    case FN_FMOD:
        return integer_remainder(function, dtype, a, b);
    case FN_BIT_AND:
        return a & b;
    case FN_BIT_OR:
        return a | b;
    case FN_BIT_XOR:
        return a ^ b;
    case FN_SHIFT_LEFT:
    case FN_SHIFT_RIGHT:
        return shift(function, dtype, a, b);
    case FN_MIN:
        return is_less(dtype, a, b) ? a : b;
    case FN_MAX:
        return is_less(dtype, a, b) ? b : a;
    case FN_EQUAL:
        return a == b;
    case FN_LESS:
        return is_less(dtype, a, b);
    case FN_LESS_EQUAL:
        return !is_less(dtype, b, a);
    case FN_AND:
        return a && b;
    case FN_OR:
        return a || b;
    default:
        return a;
    }
}

/* The base and the exponent have types of their own. */
static int64_t integer_power(const struct row *bases, const struct row *exponents, int64_t i)
{
    int64_t base = row_load_int(bases, i);
    int64_t exponent = row_load_int(exponents, i);
    if (is_less(exponents->dtype, exponent, 0)) {
        base = divide(bases->dtype, 1, base);
        exponent = negate(exponent);
    }

    uint64_t power = 1;
    uint64_t square = (uint64_t)base;
    for (uint64_t bits = (uint64_t)exponent; bits != 0; bits >>= 1, square *= square)
        power *= bits & 1 ? square : 1;
    return (int64_t)power;
}

static void select_row(const struct walk *walk)
{
    for (int64_t i = 0; i < walk->length; i++) {
        struct row to = walk->row[0];
        struct row from = walk->row[row_load_int(&walk->row[1], i) ? 2 : 3];
        to.offset += i * to.stride;
        from.offset += i * from.stride;
        row_move(&to, &from, 1);
    }
}

void row_apply(enum function function, const struct row *y, const struct row *a,
               const struct row *b, int64_t length)
{
    bool is_real = dtype_is_float(y->dtype) || dtype_is_float(a->dtype) || dtype_is_float(b->dtype);

    for (int64_t i = 0; i < length; i++) {
        if (is_real)
            row_store(y, i, apply_real(function, row_load(a, i), row_load(b, i)));
        else if (function == FN_POW)
            row_store_int(y, i, integer_power(a, b, i));
        else
            row_store_int(
                y, i, apply_integer(function, a->dtype, row_load_int(a, i), row_load_int(b, i)));
    }
}

void reference_elementwise(const struct call *call)
{
    enum function function = call->attrs->function;
    int inputs = function_table[function].inputs;

    struct tensor views[WALK_MAX_VIEWS] = {call->out[0]};
    for (int i = 0; i < inputs; i++)
        views[1 + i] = tensor_broadcast(&call->in[i], &call->out[0].shape);

    struct walk walk;
    for (walk_elements(&walk, views, 1 + inputs); walk.left > 0; walk_next(&walk)) {
        if (function == FN_WHERE)
            select_row(&walk);
        else if (function == FN_COPY && views[0].dtype == views[1].dtype)
            row_move(&walk.row[0], &walk.row[1], walk.length);
        else
            row_apply(function, &walk.row[0], &walk.row[1], &walk.row[inputs], walk.length);
    }
}

static double run_chain(const struct chain_attrs *chain, double *registers)
{
    for (int i = 0; i < chain->length; i++) {
        const struct instruction *at = &chain->code[i];
        registers[CHAIN_RESULT + i] = apply_real(at->function, registers[at->a], registers[at->b]);
    }
    return registers[CHAIN_RESULT + chain->length - 1];
}

void reference_chain(const struct call *call)
{
    const struct chain_attrs *chain = &call->attrs->chain;
    double registers[CHAIN_REGISTERS] = {0};
    memcpy(&registers[CHAIN_NUMBER], chain->numbers, sizeof chain->numbers);

    int inputs = 0;
    struct tensor views[1 + CHAIN_MAX_INPUTS] = {call->out[0]};
    for (; inputs < CHAIN_MAX_INPUTS && tensor_is_present(&call->in[inputs]); inputs++)
        views[1 + inputs] = tensor_broadcast(&call->in[inputs], &call->out[0].shape);

    struct walk walk;
    for (walk_elements(&walk, views, 1 + inputs); walk.left > 0; walk_next(&walk)) {
        for (int64_t i = 0; i < walk.length; i++) {
            for (int input = 0; input < inputs; input++)
                registers[CHAIN_INPUT + input] = row_load(&walk.row[1 + input], i);
            row_store(&walk.row[0], i, run_chain(chain, registers));
        }
    }
}

void reference_range(const struct call *call)
{
    struct row start = row_at(&call->in[0], 0);
    struct row step = row_at(&call->in[1], 0);
    struct row y = row_at(&call->out[0], 0);

    for (int64_t i = 0; i < call->out[0].shape.dims[0]; i++) {
        if (dtype_is_float(y.dtype)) {
            row_store(&y, i, row_load(&start, 0) + (double)i * row_load(&step, 0));
        } else {
            int64_t distance = apply_integer(FN_MUL, y.dtype, i, row_load_int(&step, 0));
            row_store_int(&y, i, apply_integer(FN_ADD, y.dtype, row_load_int(&start, 0), distance));
        }
    }
}

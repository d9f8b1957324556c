/* elementwise.c: the functions of kernels/ops.h, on values and over views. */
#include <math.h>

#include "kernels/reference/reference.h"

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

double apply_real(enum function function, double a, double b)
{
    switch (function) {
    case FN_ABS:
        return fabs(a);
    case FN_NEG:
        return -a;
    case FN_RELU:
        return a < 0 ? 0 : a;
    case FN_SQRT:
        return sqrt(a);
    case FN_EXP:
        return exp(a);
    case FN_LOG:
        return log(a);
    case FN_SIN:
        return sin(a);
    case FN_COS:
        return cos(a);
    case FN_ERF:
        return erf(a);
    case FN_TANH:
        return tanh(a);
    case FN_SIGMOID:
        return sigmoid(a);
    case FN_GELU: /* 1 + erf(u) is erfc(-u), which does not cancel */
        return a / 2 * erfc(-a * M_SQRT1_2);
    case FN_GELU_TANH: /* likewise, 1 + tanh(u) is 2 sigmoid(2u) */
        return a * sigmoid(2 * sqrt(M_2_PI) * (a + 0.044715 * a * a * a));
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
        return a;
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

int64_t apply_integer(enum function function, enum dtype dtype, int64_t a, int64_t b)
{
    switch (function) {
    case FN_ABS:
        return is_less(dtype, a, 0) ? negate(a) : a;
    case FN_NEG:
        return negate(a);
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

static void compute_row(enum function function, const struct walk *walk)
{
    const struct row *y = &walk->row[0];
    const struct row *a = &walk->row[1];
    const struct row *b = &walk->row[function_table[function].inputs];
    bool is_real = dtype_is_float(y->dtype) || dtype_is_float(a->dtype) || dtype_is_float(b->dtype);

    for (int64_t i = 0; i < walk->length; i++) {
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
            compute_row(function, &walk);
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

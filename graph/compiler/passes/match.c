/* match.c: the small patterns that several rules look for. */
#include <math.h>

#include "graph/compiler/passes/passes.h"

bool is_bounded_by(const struct value *constant, double bound)
{
    int64_t count = value_stored_elements(constant);
    for (int64_t i = 0; i < count; i++)
        if (!(fabs(element_load_double(constant->blob->data, constant->stored_dtype, i)) <= bound))
            return false;
    return true;
}

bool is_near(double number, double expected, enum dtype dtype)
{
    static const double tolerances[DT_COUNT] = {
        [DT_BF16] = 1e-2, [DT_F16] = 1e-3, [DT_F32] = 1e-6, [DT_F64] = 1e-12};
    return fabs(number - expected) <= tolerances[dtype] * fabs(expected);
}

/* If operand `at` of the node is a float scalar that does not change the shape: the other. */
static struct value *beside_scalar(const struct node *node, int at, double *scalar)
{
    if (!node || !dtype_is_float(node->out[0]->dtype) || !value_is_scalar(node->in[at], scalar))
        return NULL;

    struct value *other = node->in[1 - at];
    return dims_equal(&other->shape, &node->out[0]->shape) ? other : NULL;
}

static struct value *beside_either_scalar(const struct node *node, double *scalar)
{
    struct value *other = beside_scalar(node, 1, scalar);
    return other ? other : beside_scalar(node, 0, scalar);
}

double strip_factor(struct value **value)
{
    /* Real models stack two or three; the bound keeps a long chain from taking quadratic time. */
    double factor = 1;
    for (int depth = 0; depth < 8; depth++) {
        double scalar;
        struct value *inner = beside_either_scalar(value_function(*value, FN_MUL), &scalar);
        if (inner)
            factor *= scalar;
        else if ((inner = beside_scalar(value_function(*value, FN_DIV), 1, &scalar)))
            factor /= scalar;
        else
            break;
        *value = inner;
    }
    return factor;
}

struct value *strip_addend(const struct value *value, double *addend)
{
    return beside_either_scalar(value_function(value, FN_ADD), addend);
}

bool is_power(const struct value *value, const struct value *x, int power)
{
    if (power == 1)
        return value == x;

    double exponent = 0;
    if (beside_scalar(value_function(value, FN_POW), 1, &exponent) == x)
        return exponent == power;

    const struct node *product = value_function(value, FN_MUL);
    for (int i = 0; product && i < 2; i++)
        if (product->in[i] == x && is_power(product->in[1 - i], x, power - 1))
            return true;
    return false;
}

struct value *as_row_vector(struct graph *graph, struct value *constant, const struct value *x)
{
    const struct dim *width = dims_from_end(&x->shape, -1);
    if (constant->kind != VALUE_CONSTANT || constant->shape.rank > x->shape.rank ||
        dims_from_end(&constant->shape, -1) != width || value_elements(constant) != width->low)
        return NULL;
    return build_reshape(graph, constant, &(struct dims){1, {width}});
}

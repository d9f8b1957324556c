/* gelu.c: finds x * (1 + f(x)) / 2, however its products are grouped. */
#include <math.h>

#include "graph/compiler/passes/passes.h"

/* erf(x / sqrt(2)) */
static bool is_erf_form(const struct value *value, const struct value *x)
{
    const struct node *erf = value_function(value, FN_ERF);
    if (!erf)
        return false;

    struct value *inner = erf->in[0];
    return is_near(strip_factor(&inner), M_SQRT1_2, x->dtype) && inner == x;
}

/* tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)) */
static bool is_tanh_form(const struct value *value, const struct value *x)
{
    const struct node *tanh = value_function(value, FN_TANH);
    struct value *inner = tanh ? tanh->in[0] : NULL;
    if (!inner || !is_near(strip_factor(&inner), sqrt(M_2_PI), x->dtype))
        return false;

    const struct node *sum = value_function(inner, FN_ADD);
    for (int i = 0; sum && i < 2; i++) {
        struct value *cube = sum->in[1 - i];
        if (sum->in[i] == x && is_near(strip_factor(&cube), 0.044715, x->dtype) &&
            is_power(cube, x, 3))
            return true;
    }
    return false;
}

struct value *rule_fuse_gelu(struct graph *graph, const struct node *node,
                             const struct node *original)
{
    (void)original;
    struct value *value = node->out[0];
    double factor = strip_factor(&value);
    const struct node *product = value_function(value, FN_MUL);
    if (!product)
        return NULL;

    struct value *sides[2] = {product->in[0], product->in[1]};
    factor *= strip_factor(&sides[0]) * strip_factor(&sides[1]);
    if (!is_near(factor, 0.5, value->dtype))
        return NULL;

    for (int i = 0; i < 2; i++) {
        double one;
        struct value *x = sides[i];
        const struct value *curve = strip_addend(sides[1 - i], &one);
        if (curve && one == 1 && is_erf_form(curve, x))
            return build_unary(graph, FN_GELU, x);
        if (curve && one == 1 && is_tanh_form(curve, x))
            return build_unary(graph, FN_GELU_TANH, x);
    }
    return NULL;
}

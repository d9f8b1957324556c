#include "graph/compiler/passes/known.h"

#include <math.h>

#include "kernels/call_draft.h"

/* An operand that decides the result alone, which then equals it. */
static const struct {
    enum function function;
    double number;
} absorbing[] = {{FN_AND, 0}, {FN_OR, 1}, {FN_MUL, 0}, {FN_ADD, -INFINITY}};

/* A double does not hold every large integer. */
static struct known known_if_exact(double number, enum dtype dtype)
{
    return (struct known){dtype_is_float(dtype) || fabs(number) < 0x1p53, number};
}

struct known known_scalar(const struct value *value)
{
    double number;
    return value_is_scalar(value, &number) ? known_if_exact(number, value->dtype)
                                           : (struct known){0};
}

/* The reference kernel computes it, so it is rounded as it will be when the plan runs. */
static struct known compute(const struct node *node, const struct known inputs[FUNCTION_MAX_INPUTS])
{
    const struct shape scalar = {0};
    enum dtype dtype = node->out[0]->dtype;
    max_align_t elements[FUNCTION_MAX_INPUTS];
    max_align_t result;

    struct call_draft call = {.attrs = &node->attrs.kernel,
                              .out = {tensor_dense(&result, dtype, &scalar)}};
    for (int i = 0; i < FUNCTION_MAX_INPUTS && node->in[i]; i++) {
        element_store_double(&elements[i], node->in[i]->dtype, 0, inputs[i].number);
        call.in[i] = tensor_dense(&elements[i], node->in[i]->dtype, &scalar);
    }

    struct error ignored;
    const struct launch launch = {.calls = CALL_OF(&call), .count = 1};
    if (reference_kernel(node->op->name)->run(&launch, &ignored) != ST_OK)
        return (struct known){0};
    return known_if_exact(element_load_double(&result, dtype, 0), dtype);
}

struct known known_result(const struct node *node, const struct known inputs[FUNCTION_MAX_INPUTS])
{
    enum function function = node->attrs.kernel.function;
    if (function == FN_WHERE && inputs[0].is_known)
        return inputs[inputs[0].number != 0 ? 1 : 2];
    if (function == FN_WHERE)
        return (struct known){inputs[1].is_known && known_equals(inputs[2], inputs[1].number),
                              inputs[1].number};

    bool are_all_known = true;
    for (int i = 0; i < FUNCTION_MAX_INPUTS && node->in[i]; i++)
        are_all_known &= inputs[i].is_known;
    if (are_all_known)
        return compute(node, inputs);

    for (size_t i = 0; i < COUNT_OF(absorbing); i++) {
        double number = absorbing[i].number;
        if (absorbing[i].function == function &&
            (known_equals(inputs[0], number) || known_equals(inputs[1], number)))
            return known_number(number);
    }
    return (struct known){0};
}

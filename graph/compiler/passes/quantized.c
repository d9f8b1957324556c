/* quantized.c: joins the parts of a quantized product: the rounding of its input, the product of
 * bytes, the scales, the rounding of its result and the bias. What finds the input's range stays
 * apart. */
#include <math.h>

#include "graph/compiler/passes/passes.h"
#include "graph/ops/quantized.h"
#include "kernels/quantized.h"

struct rounding {
    struct value *x, *scale;
    struct value *zero; /* as FP32 */
};

static struct value *cast_from(const struct value *value, enum dtype dtype)
{
    const struct node *cast = value ? value_function(value, FN_COPY) : NULL;
    return cast && cast->in[0]->dtype == dtype ? cast->in[0] : NULL;
}

/* If the value is function(x, bound): x. */
static const struct value *inside_bound(const struct value *value, enum function function,
                                        double bound)
{
    double number;
    const struct node *node = value ? value_function(value, function) : NULL;
    return node && value_is_scalar(node->in[1], &number) && number == bound ? node->in[0] : NULL;
}

/* Whether the bytes are clamp(round(x / scale) + zero, 0, 255), with one scale and zero point. */
static bool match_rounding(const struct value *bytes, const struct value *zero,
                           struct rounding *out)
{
    const struct value *shifted =
        inside_bound(inside_bound(cast_from(bytes, DT_F32), FN_MIN, UINT8_MAX), FN_MAX, 0);
    const struct node *sum = shifted ? value_function(shifted, FN_ADD) : NULL;
    const struct node *round = sum ? value_function(sum->in[0], FN_ROUND) : NULL;
    const struct node *quotient = round ? value_function(round->in[0], FN_DIV) : NULL;
    if (!quotient || !zero || cast_from(sum->in[1], DT_U8) != zero)
        return false;

    *out = (struct rounding){quotient->in[0], quotient->in[1], sum->in[1]};
    return zero->shape.rank == 0 && out->scale->shape.rank == 0 &&
           dims_equal(&out->x->shape, &bytes->shape);
}

/* A constant that is one number for all of y's columns, or one for each, as FP32 [1,N]. */
static struct value *as_column_row(struct graph *graph, struct value *constant,
                                   const struct value *y)
{
    if (constant->kind != VALUE_CONSTANT)
        return NULL;

    struct value *numbers = value_elements(constant) == 1
                                ? build_reshape(graph, constant, &(struct dims){0})
                                : as_row_vector(graph, constant, y);
    struct dims shape = {2, {&dim_one, dims_from_end(&y->shape, -1)}};
    return numbers ? build_expand(graph, build_cast(graph, numbers, DT_F32), &shape) : NULL;
}

/* NULL unless both are there, and could be joined into a constant. */
static struct value *stack_rows(struct graph *graph, struct value *upper, struct value *lower)
{
    if (!upper || !lower)
        return NULL;

    struct value *both = build_concat(graph, (struct value *[]){upper, lower}, 2, 0);
    return both->kind == VALUE_CONSTANT ? both : NULL;
}

static bool has_weight(const struct node *product)
{
    const struct value *weight = product->in[1];
    return weight->kind == VALUE_CONSTANT && weight->shape.rank == 2 &&
           weight->shape.at[0]->low >= 1 && weight->shape.at[0]->low <= QUANTIZED_MAX_DEPTH;
}

/* Where the two numbers were found from x itself, adding that again gives the same nodes. */
static struct value *grid_of(struct graph *graph, const struct rounding *input,
                             const struct value *zero)
{
    struct byte_grid own = build_byte_grid(graph, input->x);
    if (own.scale == input->scale && own.zero == zero)
        return own.both;

    struct dims one = {1, {&dim_one}};
    struct value *parts[] = {[GRID_SCALE] = build_reshape(graph, input->scale, &one),
                             [GRID_ZERO] = build_reshape(graph, input->zero, &one)};
    return build_concat(graph, parts, GRID_NUMBERS, 0);
}

/* floats * scales, where those are the integer product's sums, and x's scale times w's. */
static struct value *fuse(struct graph *graph, const struct value *floats,
                          const struct value *scales)
{
    const struct value *sums = cast_from(floats, DT_I32);
    const struct node *product = sums ? value_producer(sums, &op_integer_matmul) : NULL;
    const struct node *both = value_function(scales, FN_MUL);
    struct rounding input;
    if (!product || !both || !is_used_once(floats) || !is_used_once(sums) || !has_weight(product) ||
        !match_rounding(product->in[0], product->in[2], &input) ||
        (both->in[0] != input.scale && both->in[1] != input.scale))
        return NULL;

    struct value *w_zero = product->in[3] ? product->in[3] : graph_scalar(graph, DT_F32, 0);
    struct value *w_scale = both->in[both->in[0] == input.scale];
    struct value *columns =
        stack_rows(graph, as_column_row(graph, w_zero, sums), as_column_row(graph, w_scale, sums));
    if (!columns || scales->shape.rank > sums->shape.rank)
        return NULL;

    struct value *grid = grid_of(graph, &input, product->in[2]);
    return graph_add(graph, &(struct node){.op = &op_quantized_linear,
                                           NODE_INPUTS(input.x, product->in[1], columns, grid)});
}

struct value *rule_fuse_quantized_matmul(struct graph *graph, const struct node *node,
                                         const struct node *original)
{
    (void)original;
    if (!value_function(node->out[0], FN_MUL))
        return NULL;

    struct value *fused = fuse(graph, node->in[0], node->in[1]);
    return fused ? fused : fuse(graph, node->in[1], node->in[0]);
}

/* If the value is function(x, a scalar), and has no other reader: becomes x, and gives the scalar.
 */
static bool peel(const struct value **value, enum function function, double *number)
{
    const struct node *node = is_used_once(*value) ? value_function(*value, function) : NULL;
    if (!node || (node->in[1] && !value_is_scalar(node->in[1], number)))
        return false;
    *value = node->in[0];
    return true;
}

static bool is_small_integer(double number)
{
    return number == rint(number) && fabs(number) <= UINT8_MAX;
}

/* (clamp(round(product / step) + zero, low, low + 255) - zero) * step, as a QDQ pair is imported.
 */
struct value *rule_fuse_quantized_steps(struct graph *graph, const struct node *node,
                                        const struct node *original)
{
    (void)original;
    double step = 0, divisor = 0, low = 0, high = 0, zero = 0, shift = 0;
    if (!value_function(node->out[0], FN_MUL) || !value_is_scalar(node->in[1], &step))
        return NULL;

    const struct value *inner = node->in[0];
    bool has_zero = peel(&inner, FN_SUB, &zero);
    if (!peel(&inner, FN_MIN, &high) || !peel(&inner, FN_MAX, &low) ||
        (has_zero && !peel(&inner, FN_ADD, &shift)) || !peel(&inner, FN_ROUND, &shift) ||
        !peel(&inner, FN_DIV, &divisor))
        return NULL;

    const struct node *product = open_product(inner);
    if (!product || product->op != &op_quantized_linear ||
        product->in[2]->shape.at[0]->low != COLUMN_STEP || divisor != step || shift != zero ||
        !is_small_integer(zero) || !is_small_integer(low) || high != low + UINT8_MAX ||
        !dims_equal(&inner->shape, &node->out[0]->shape))
        return NULL;

    struct value *steps =
        stack_rows(graph, as_column_row(graph, node->in[1], inner),
                   as_column_row(graph, graph_scalar(graph, DT_F32, low - zero), inner));
    struct node draft = *product;
    draft_set_input(graph, &draft, 2, stack_rows(graph, product->in[2], steps));
    return draft.in[2] ? graph_add(graph, &draft) : NULL;
}

struct value *rule_fuse_quantized_bias(struct graph *graph, const struct node *node,
                                       const struct node *original)
{
    (void)original;
    for (int i = 0; i < 2 && value_function(node->out[0], FN_ADD); i++) {
        const struct node *product = open_product(node->in[i]);
        if (!product || product->op != &op_quantized_linear ||
            columns_have_bias(product->in[2]->shape.at[0]->low) ||
            !dims_equal(&node->in[i]->shape, &node->out[0]->shape))
            continue;

        struct node draft = *product;
        draft_set_input(
            graph, &draft, 2,
            stack_rows(graph, product->in[2], as_column_row(graph, node->in[1 - i], node->in[i])));
        if (draft.in[2])
            return graph_add(graph, &draft);
    }
    return NULL;
}

/* masks.c: takes out of attention's bias what the kernel can do with a flag.
 *
 * A mask is elementwise arithmetic on bands, such as `key <= query`, and on tensors that a request
 * sends. Each band is replaced by the number outside it. If the whole bias then comes to one number
 * that hides keys, whatever the rest holds, the band is a causal mask or a window. What remains of
 * the bias is the same arithmetic on the number inside the band: nothing, or one number for each
 * key. Whatever is not proven so stays in the bias. */
#include <math.h>

#include "graph/compiler/passes/known.h"
#include "graph/compiler/passes/passes.h"
#include "graph/compiler/passes/positions.h"

/* A causal mask and both sides of a window, with one to spare. */
#define MAX_BANDS 4

/* Real masks take 10 to 20. The bound keeps the work for each attention constant. */
#define MAX_VISITS 128

struct mask {
    struct graph *graph;
    const struct dim *queries, *keys;
    struct attention_attrs attrs;
    struct value *bias;
    int visits;

    /* The band that is being tried, and the number that stands for it. */
    const struct value *replaced;
    double number;
};

/* Walking a mask */

/* The next axis before `axis` whose size is not 1, or -1. */
static int earlier_axis(const struct dims *shape, int axis)
{
    do
        axis--;
    while (axis >= 0 && shape->at[axis] == &dim_one);
    return axis;
}

/* If the reshape only adds and drops axes of size 1: what it makes of a shape that broadcasts to
 * its input's. */
static bool regroup(const struct node *reshape, const struct dims *narrow, struct dims *out)
{
    const struct dims *from = &reshape->in[0]->shape;
    *out = reshape->shape;

    int axis = earlier_axis(from, from->rank);
    for (int to = earlier_axis(out, out->rank); to >= 0; to = earlier_axis(out, to)) {
        if (axis < 0 || from->at[axis] != out->at[to])
            return false;
        out->at[to] = dims_from_end(narrow, axis - from->rank);
        axis = earlier_axis(from, axis);
    }
    return axis < 0;
}

static bool spans_scores(const struct mask *mask, const struct value *value)
{
    return value && dims_from_end(&value->shape, -2) == mask->queries &&
           dims_from_end(&value->shape, -1) == mask->keys;
}

/* The node that computes the value, if it takes each query and key from the same of its inputs. */
static const struct node *visit(struct mask *mask, const struct value *value)
{
    const struct node *node = value->producer;
    struct dims ignored;
    if (!node || !spans_scores(mask, value) || mask->visits++ >= MAX_VISITS)
        return NULL;

    bool is_regrouping = node->op == &op_reshape && regroup(node, &node->in[0]->shape, &ignored);
    return is_regrouping || node->op == &op_elementwise || node->op == &op_expand ? node : NULL;
}

static struct value *rebuild_function(struct graph *graph, const struct node *draft)
{
    struct known inputs[FUNCTION_MAX_INPUTS] = {0};
    for (int i = 0; i < FUNCTION_MAX_INPUTS && draft->in[i]; i++)
        inputs[i] = known_scalar(draft->in[i]);

    struct known result = known_result(draft, inputs);
    if (result.is_known)
        return graph_scalar(graph, draft->out[0]->dtype, result.number);

    enum function function = draft->attrs.kernel.function;
    if (function == FN_WHERE && inputs[0].is_known)
        return draft->in[inputs[0].number != 0 ? 1 : 2];
    for (int i = 0; i < 2; i++)
        if (((function == FN_ADD || function == FN_OR) && known_equals(inputs[i], 0)) ||
            (function == FN_MUL && known_equals(inputs[i], 1)))
            return draft->in[1 - i];
    return graph_add(graph, draft);
}

/* The value with the number in place of the band, in some shape that broadcasts to its own. */
static struct value *substitute(struct mask *mask, struct value *value)
{
    if (value == mask->replaced)
        return graph_scalar(mask->graph, value->dtype, mask->number);

    const struct node *node = visit(mask, value);
    if (!node)
        return value;

    struct node draft = *node;
    for (int i = 0; i < node->in_count && node->in[i]; i++)
        draft_set_input(mask->graph, &draft, i, substitute(mask, node->in[i]));
    if (!graph_is_ok(mask->graph) || node->op == &op_expand)
        return draft.in[0];
    if (node->op == &op_elementwise)
        return rebuild_function(mask->graph, &draft);

    (void)regroup(node, &draft.in[0]->shape, &draft.shape); /* visit() has tried it */
    return graph_add(mask->graph, &draft);
}

static struct value *bias_where(const struct mask *mask, const struct value *band, double number)
{
    struct mask walk = *mask;
    walk.visits = 0;
    walk.replaced = band;
    walk.number = number;
    return substitute(&walk, mask->bias);
}

/* Trying a band */

static bool narrow_window(int64_t *window, const struct dim *reach)
{
    if (!dim_is_constant(reach) || reach->low < 0 || reach->low > MAX_TENSOR_ELEMENTS)
        return false;
    if (*window < 0 || reach->low < *window)
        *window = reach->low;
    return true;
}

/* Hides the keys outside the band as well, if attributes can say that. */
static bool narrow_attrs(const struct mask *mask, const struct band *band,
                         struct attention_attrs *attrs)
{
    struct dim_table *dims = mask->graph->dims;
    const struct dim *past = dim_sub(dims, mask->keys, mask->queries);
    if (band->high == past && past != &dim_zero && !has_band(attrs))
        attrs->causal = CAUSAL_BOTTOM_RIGHT;

    const struct dim *diagonal = attrs->causal == CAUSAL_BOTTOM_RIGHT ? past : &dim_zero;
    if (band->high == diagonal && attrs->causal == CAUSAL_NONE)
        attrs->causal = CAUSAL_TOP_LEFT;

    return (!band->high || band->high == diagonal ||
            narrow_window(&attrs->window_right, dim_sub(dims, band->high, diagonal))) &&
           (!band->low || narrow_window(&attrs->window_left, dim_sub(dims, diagonal, band->low)));
}

static bool hide_outside(struct mask *mask, const struct value *value, const struct band *band)
{
    struct known hidden = known_scalar(bias_where(mask, value, band->outside));
    if (!known_at_most(hidden, SWALLOWS_SCORES))
        return false;

    /* A row whose visible keys are all masked attends to the hidden ones too, unless at -inf. */
    struct attention_attrs attrs = mask->attrs;
    attrs.hidden_score = isinf(hidden.number) ? 0 : hidden.number;
    if ((has_band(&attrs) && attrs.hidden_score != mask->attrs.hidden_score) ||
        !narrow_attrs(mask, band, &attrs))
        return false;

    mask->attrs = attrs;
    mask->bias = bias_where(mask, value, band->inside);
    return true;
}

/* The outside of a band with one bound is a band too. */
static bool hide_either_side(struct mask *mask, const struct value *value, const struct band *band)
{
    struct dim_table *dims = mask->graph->dims;
    struct band opposite = {
        .low = band->high ? dim_add(dims, band->high, &dim_one) : NULL,
        .high = band->low ? dim_sub(dims, band->low, &dim_one) : NULL,
        .inside = band->outside,
        .outside = band->inside,
    };
    return hide_outside(mask, value, band) ||
           (!band->low != !band->high && hide_outside(mask, value, &opposite));
}

/* Looks among the value and what it is made of for one band that attributes can replace. */
static bool take_band(struct mask *mask, const struct value *value)
{
    struct band band;
    if (spans_scores(mask, value) && read_band(mask->graph, value, &band))
        return hide_either_side(mask, value, &band);

    const struct node *node = visit(mask, value);
    for (int i = 0; node && i < node->in_count && node->in[i]; i++)
        if (take_band(mask, node->in[i]))
            return true;
    return false;
}

struct value *rule_classify_mask(struct graph *graph, const struct node *node,
                                 const struct node *original)
{
    (void)original;
    if (node->op != &op_attention || !node->in[3] || node->takes_request_attrs)
        return NULL;

    struct mask mask = {
        .graph = graph,
        .queries = node->in[0]->shape.at[2],
        .keys = node->in[1]->shape.at[2],
        .attrs = node->attrs.kernel.attention,
        .bias = node->in[3],
    };
    for (int i = 0; i < MAX_BANDS && take_band(&mask, mask.bias); i++)
        mask.visits = 0;

    if (known_equals(known_scalar(mask.bias), 0))
        mask.bias = NULL;
    if (mask.bias == node->in[3])
        return NULL;
    return build_attention(graph, node->in[0], node->in[1], node->in[2], mask.bias, mask.attrs);
}

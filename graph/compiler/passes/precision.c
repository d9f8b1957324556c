/* precision.c: brings a graph to the precision that was asked for.
 *
 * The inputs and outputs keep their types, and FP64 nodes are left alone. In 16 bits, the nodes
 * that hold the weights are narrow, and what follows them stays so for as long as that is safe.
 * Everything else is FP32: positions and their angles, masks, squares, quotients and long sums.
 * Each op says which kind it is, in its `struct precision_rule`. */
#include <math.h>

#include "graph/compiler/passes/passes.h"
#include "graph/ir/fold.h"

#define F16_LARGEST 65504.0
#define F16_LEAST_NORMAL 0x1p-14

/* Real models stack a few views. The bound keeps a long chain from taking quadratic time. */
#define MOST_VIEWS 8

/* A state keeps its type, since it lies in memory that outlives the graph's steps. */
static bool may_change(const struct value *value)
{
    return value && dtype_is_float(value->dtype) && value->dtype != DT_F64 && !value->is_state &&
           !(value->producer && value->producer->op->updates_state);
}

/* The value that this one is a view of, or else itself. */
static const struct value *behind_views(const struct value *value)
{
    for (int i = 0; i < MOST_VIEWS && value->producer && value->producer->op->view; i++)
        value = value->producer->in[0];
    return value;
}

/* Whether FP16 is known to have the range for it. An epsilon would vanish. Each look at a constant
 * is charged, since any number of nodes may read one. */
static bool fits_16_bits(struct graph *graph, const struct value *value)
{
    double number;
    value = behind_views(value);
    if (value_is_scalar(value, &number) && number != 0 && fabs(number) < F16_LEAST_NORMAL)
        return false;
    if (value->kind == VALUE_CONSTANT)
        return fold_afford(graph, 0, value_stored_elements(value)) &&
               is_bounded_by(value, F16_LARGEST);
    return value_function(value, FN_SIN) || value_function(value, FN_COS);
}

static bool reads_narrow_result(const struct node *node, enum dtype narrow)
{
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i] && node->in[i]->dtype == narrow && node->in[i]->kind != VALUE_CONSTANT &&
            !has_operand(node->op->precision.wide_inputs, i))
            return true;
    return false;
}

static bool may_overflow(struct graph *graph, const struct value *value, enum dtype narrow)
{
    return may_change(value) && value->dtype != narrow && !fits_16_bits(graph, value);
}

static bool stays_in_range(struct graph *graph, const struct node *node, enum dtype narrow)
{
    bool is_safe = reads_narrow_result(node, narrow);
    for (int i = 0; i < node->in_count && is_safe; i++)
        is_safe = !may_overflow(graph, node->in[i], narrow);
    return is_safe;
}

static bool is_table_in_range(struct graph *graph, const struct value *value)
{
    return may_change(value) && value->kind == VALUE_CONSTANT && value->shape.rank > 1 &&
           fits_16_bits(graph, value);
}

static bool is_narrow(struct graph *graph, const struct node *node, enum narrowing narrowing,
                      enum dtype narrow)
{
    switch (narrowing) {
    case NARROW_IN_RANGE:
        return stays_in_range(graph, node, narrow);
    case NARROW_TABLE:
        return is_table_in_range(graph, node->in[0]) || stays_in_range(graph, node, narrow);
    case NARROW_FOLLOWS:
        return reads_narrow_result(node, narrow);
    default:
        return narrowing == NARROW_ALWAYS;
    }
}

/* A constant that repeats its elements is converted as it is stored, and not as it is seen. */
static struct value *convert_constant(struct graph *graph, struct value *constant, enum dtype dtype)
{
    int64_t stored = value_stored_elements(constant);
    if (value_elements(constant) < stored)
        return build_cast(graph, constant, dtype);

    struct view flat =
        view_dense(graph->dims, &(struct dims){1, {dim_constant(graph->dims, stored)}});
    struct value *whole = graph_view_of(graph, constant, &flat);
    struct value *converted = build_cast(graph, whole, dtype);
    value_discard(whole);
    if (converted->kind != VALUE_CONSTANT)
        return build_cast(graph, constant, dtype);

    converted = graph_view_of(graph, converted, constant->view);
    converted->name = constant->name;
    return converted;
}

/* A view of a constant becomes that view of the converted constant, so that no step converts it.
 * That constant is kept in the note of the original, for its other readers. */
static struct value *convert(struct graph *graph, struct value *value, enum dtype dtype)
{
    if (value->dtype == dtype || behind_views(value)->kind != VALUE_CONSTANT)
        return build_cast(graph, value, dtype);

    if (value->producer) {
        struct node draft = *value->producer;
        draft_set_input(graph, &draft, 0, convert(graph, draft.in[0], dtype));
        return graph_add(graph, &draft);
    }

    struct value *known = value->note;
    return known && known->dtype == dtype ? known
                                          : (value->note = convert_constant(graph, value, dtype));
}

static struct value *add_in_type(struct graph *graph, struct node *draft, enum dtype dtype)
{
    const struct precision_rule *own = &draft->op->precision;
    for (int i = 0; i < draft->in_count && dtype != DT_F32 && own->clamp_input; i++)
        if (may_overflow(graph, draft->in[i], dtype))
            own->clamp_input(graph, draft, i, F16_LARGEST);

    for (int i = 0; i < draft->in_count; i++) {
        struct value *given = draft->in[i];
        if (!may_change(given))
            continue;

        struct value *converted =
            convert(graph, given, has_operand(own->wide_inputs, i) ? DT_F32 : dtype);
        draft_set_input(graph, draft, i, converted);
        if (converted != given && converted->kind == VALUE_CONSTANT)
            value_discard(given);
    }
    return graph_add(graph, draft);
}

static struct value *add_cast(struct graph *graph, const struct node *draft)
{
    if (!dtype_is_float(draft->dtype) || draft->dtype == DT_F64)
        return graph_add(graph, draft);
    return may_change(draft->in[0]) ? draft->in[0] : build_cast(graph, draft->in[0], DT_F32);
}

static struct value *add_as_written(struct graph *graph, struct node *draft,
                                    const struct node *original)
{
    for (int i = 0; i < draft->in_count; i++)
        if (may_change(draft->in[i]))
            draft_set_input(graph, draft, i, convert(graph, draft->in[i], original->in[i]->dtype));
    return graph_add(graph, draft);
}

struct value *add_in_precision(struct graph *graph, struct node *draft, const struct node *original)
{
    static const enum dtype types[PRECISION_INT8 + 1] = {
        [PRECISION_F32] = DT_F32, [PRECISION_F16] = DT_F16, [PRECISION_BF16] = DT_BF16};

    const struct precision_rule *own = &draft->op->precision;
    enum narrowing narrowing = own->narrowing_of ? own->narrowing_of(draft) : own->narrowing;
    enum dtype wanted = types[graph->precision];
    if (narrowing == NARROW_AS_WRITTEN)
        return add_as_written(graph, draft, original);

    if (wanted == DT_NONE && own->allow_rounding && may_change(draft->in[0]))
        own->allow_rounding(draft, graph->precision);
    if (wanted == DT_NONE || draft->op->view)
        return graph_add(graph, draft);
    if (narrowing == NARROW_AS_CAST)
        return add_cast(graph, draft);

    bool narrows = wanted != DT_F32 && is_narrow(graph, draft, narrowing, wanted);
    return add_in_type(graph, draft, narrows ? wanted : DT_F32);
}

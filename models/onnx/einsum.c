/* einsum.c: ONNX's Einsum, as transposes, sums and matrix products from left to right.
 *
 * A label is a bit of a set. The axes of an ellipsis get the first MAX_RANK, lined up from the
 * end, and letters the rest, in the order in which an implicit result has them. */
#include <string.h>

#include "models/onnx/import.h"

#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
#define LABEL_COUNT (MAX_RANK + (int)sizeof LETTERS - 1)
#define ELLIPSIS_LABELS ((UINT64_C(1) << MAX_RANK) - 1)

struct subscripts {
    int count;
    int at[MAX_RANK];
};

struct factor {
    struct value *value;
    struct subscripts labels;
    uint64_t needed_later; /* by the factors after it, and by the result */
};

static uint64_t set_of(const struct subscripts *labels)
{
    uint64_t set = 0;
    for (int i = 0; i < labels->count; i++)
        set |= UINT64_C(1) << labels->at[i];
    return set;
}

static void append(struct graph *graph, struct subscripts *labels, int label)
{
    if (labels->count < MAX_RANK)
        labels->at[labels->count++] = label;
    else
        graph_fail(graph, ST_UNSUPPORTED, "its equation needs a rank over %d", MAX_RANK);
}

/* Appends those of `from` that are in the set. Returns how many there are then. */
static int append_some(struct graph *graph, struct subscripts *labels,
                       const struct subscripts *from, uint64_t set)
{
    for (int i = 0; i < from->count; i++)
        if (set >> from->at[i] & 1)
            append(graph, labels, from->at[i]);
    return labels->count;
}

/* -1 if it is not there. */
static int axis_of(const struct subscripts *labels, int label)
{
    for (int i = 0; i < labels->count; i++)
        if (labels->at[i] == label)
            return i;
    return -1;
}

/* The equation */

/* Reads one term, whose ellipsis stands for that many axes. */
static struct subscripts read_term(struct graph *graph, const char **text, int ellipsis_axes)
{
    struct subscripts labels = {0};
    for (;; ++*text) {
        const char *letter = **text ? strchr(LETTERS, **text) : NULL;
        if (letter) {
            append(graph, &labels, MAX_RANK + (int)(letter - LETTERS));
        } else if (strncmp(*text, "...", 3) == 0) {
            for (int i = ellipsis_axes; i > 0; i--)
                append(graph, &labels, MAX_RANK - i);
            *text += 2;
        } else if (**text != ' ') {
            return labels;
        }
    }
}

/* Fills in the factors, and returns the result's labels. */
static struct subscripts read_equation(struct import *import, struct factor *factors)
{
    struct graph *graph = import->graph;
    const char *equation = attribute_string(import, "equation", "");
    const char *text = equation;
    uint64_t seen = 0;
    uint64_t repeated = 0;
    bool fits = true;

    for (size_t i = 0; i < import->in_count && fits; i++) {
        int rank = import->in[i]->shape.rank;
        int letters = read_term(graph, &(const char *){text}, 0).count;
        factors[i] = (struct factor){import->in[i], read_term(graph, &text, rank - letters), 0};
        fits = factors[i].labels.count == rank && (i + 1 == import->in_count || *text++ == ',');

        for (int axis = 0; axis < factors[i].labels.count; axis++) {
            repeated |= seen & UINT64_C(1) << factors[i].labels.at[axis];
            seen |= UINT64_C(1) << factors[i].labels.at[axis];
        }
    }

    struct subscripts result = {0};
    if (fits && strncmp(text, "->", 2) == 0) {
        text += 2;
        result = read_term(graph, &text, __builtin_popcountll(seen & ELLIPSIS_LABELS));
    } else {
        for (int label = 0; label < LABEL_COUNT; label++)
            if ((seen & (ELLIPSIS_LABELS | ~repeated)) >> label & 1)
                append(graph, &result, label);
    }

    if (!fits || *text || __builtin_popcountll(set_of(&result) & seen) != result.count)
        graph_fail(graph, ST_INVALID, "its equation, '%.100s', does not fit its inputs", equation);
    return result;
}

/* The computation */

/* `order` has each of the factor's labels once. */
static struct value *arrange(struct graph *graph, const struct factor *factor,
                             const struct subscripts *order)
{
    int permutation[MAX_RANK] = {0};
    for (int i = 0; i < order->count; i++)
        permutation[i] = axis_of(&factor->labels, order->at[i]);
    return build_transpose(graph, factor->value, permutation);
}

/* Takes the diagonal of each pair of axes with one label. */
static struct factor take_diagonals(struct import *import, struct factor factor)
{
    struct graph *graph = import->graph;
    struct subscripts kept = {0};
    struct value *x = factor.value;

    for (int i = 0; i < factor.labels.count && graph_is_ok(graph); i++) {
        int first = axis_of(&kept, factor.labels.at[i]);
        if (first < 0) {
            append(graph, &kept, factor.labels.at[i]);
            continue;
        }

        const struct dim *size = x->shape.at[first];
        graph_require(graph, dim_equal(import->dims, size, x->shape.at[kept.count]), factor.value,
                      NULL, "axes with one label must have one size");
        x = join_axes(graph, move_axis(graph, x, kept.count, first), first, first + 2);
        x = build_slice(graph, x, first, &dim_zero, size,
                        import_fixed(import, size, "diagonal's size") + 1);
    }
    return (struct factor){x, kept, factor.needed_later};
}

static struct factor sum_all_but(struct graph *graph, struct factor factor, uint64_t needed)
{
    unsigned axes = 0;
    for (int i = 0; i < factor.labels.count; i++)
        axes |= (unsigned)(~needed >> factor.labels.at[i] & 1) << i;
    if (axes == 0)
        return factor;

    struct subscripts kept = {0};
    append_some(graph, &kept, &factor.labels, needed);
    return (struct factor){
        drop_axes(graph, reduce_axes(graph, factor.value, REDUCE_SUM, axes), axes), kept,
        factor.needed_later};
}

/* The factor as [stack.., rows, columns], with the axes of the rows as one, and of the columns. */
static struct value *as_matrices(struct graph *graph, const struct factor *factor,
                                 const struct subscripts *stack, const struct subscripts *rows,
                                 const struct subscripts *columns)
{
    struct subscripts order = *stack;
    int middle = append_some(graph, &order, rows, UINT64_MAX);
    int end = append_some(graph, &order, columns, UINT64_MAX);
    return join_axes(graph, join_axes(graph, arrange(graph, factor, &order), middle, end),
                     stack->count, middle);
}

static const struct dim *size_of(const struct factor *factor, int label)
{
    return dims_from_end(&factor->value->shape,
                         axis_of(&factor->labels, label) - factor->labels.count);
}

static struct factor contract(struct graph *graph, struct factor a, struct factor b)
{
    a = sum_all_but(graph, a, b.needed_later | set_of(&b.labels));
    b = sum_all_but(graph, b, b.needed_later | set_of(&a.labels));
    uint64_t shared = set_of(&a.labels) & set_of(&b.labels);

    struct subscripts stack = {0}, rows = {0}, inner = {0}, columns = {0};
    append_some(graph, &stack, &a.labels, shared & b.needed_later);
    append_some(graph, &rows, &a.labels, ~shared);
    append_some(graph, &inner, &a.labels, shared & ~b.needed_later);
    append_some(graph, &columns, &b.labels, ~shared);
    for (int i = 0; i < inner.count; i++)
        graph_require(graph,
                      dim_equal(graph->dims, size_of(&a, inner.at[i]), size_of(&b, inner.at[i])),
                      a.value, b.value, "axes that are summed together must have one size");

    struct value *left = as_matrices(graph, &a, &stack, &rows, &inner);
    struct value *right = as_matrices(graph, &b, &stack, &inner, &columns);
    struct factor c = {inner.count > 0 ? multiply_matrices(graph, left, right)
                                       : build_binary(graph, FN_MUL, left, right),
                       stack, b.needed_later};

    int first_column = append_some(graph, &c.labels, &rows, UINT64_MAX);
    struct dims shape = c.value->shape;
    shape.rank = append_some(graph, &c.labels, &columns, UINT64_MAX);
    for (int i = stack.count; i < shape.rank; i++)
        shape.at[i] = size_of(i < first_column ? &a : &b, c.labels.at[i]);
    c.value = build_reshape(graph, c.value, &shape);
    return c;
}

void import_einsum(struct import *import)
{
    struct graph *graph = import->graph;
    struct factor *factors = graph_alloc(graph, import->in_count, sizeof *factors);
    if (!factors)
        return;

    struct subscripts result = read_equation(import, factors);
    uint64_t needed = set_of(&result);
    for (size_t i = import->in_count; i-- > 0;) {
        factors[i].needed_later = needed;
        needed |= set_of(&factors[i].labels);
    }
    if (!graph_is_ok(graph))
        return;

    struct factor product = take_diagonals(import, factors[0]);
    for (size_t i = 1; i < import->in_count && graph_is_ok(graph); i++)
        product = contract(graph, product, take_diagonals(import, factors[i]));
    product = sum_all_but(graph, product, set_of(&result));
    import->out[0] = arrange(graph, &product, &result);
}

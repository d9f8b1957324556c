#include "models/onnx/compose.h"

#include <string.h>

/* Shapes */

struct dims dims_filled(int rank, const struct dim *size)
{
    struct dims dims = {.rank = rank};
    for (int i = 0; i < rank; i++)
        dims.at[i] = size;
    return dims;
}

/* x with the axes in [first, end) replaced by `sizes`. */
static struct value *replace_axes(struct graph *graph, struct value *x, int first, int end,
                                  const struct dims *sizes)
{
    int rank = x->shape.rank - (end - first) + sizes->rank;
    if (first < 0 || first > end || end > x->shape.rank)
        graph_fail(graph, ST_INVALID, "%s is %s, which has too few axes", value_name(x),
                   dims_text(&x->shape).text);
    if (rank > MAX_RANK)
        graph_fail(graph, ST_UNSUPPORTED, "it needs rank %d, and the limit is %d", rank, MAX_RANK);
    if (!graph_is_ok(graph))
        return &graph->dummy;

    struct dims shape = x->shape;
    shape.rank = first;
    for (int i = 0; i < sizes->rank; i++)
        shape.at[shape.rank++] = sizes->at[i];
    for (int i = end; i < x->shape.rank; i++)
        shape.at[shape.rank++] = x->shape.at[i];
    return build_reshape(graph, x, &shape);
}

struct value *drop_axes(struct graph *graph, struct value *x, unsigned axes)
{
    struct dims shape = {0};
    for (int i = 0; i < x->shape.rank; i++)
        if (!(axes >> i & 1))
            shape.at[shape.rank++] = x->shape.at[i];
    return build_reshape(graph, x, &shape);
}

struct value *insert_axis(struct graph *graph, struct value *x, int axis)
{
    return replace_axes(graph, x, axis, axis, &(struct dims){1, {&dim_one}});
}

struct value *move_axis(struct graph *graph, struct value *x, int from, int to)
{
    if (!require_axis(graph, x, from) || !require_axis(graph, x, to))
        return &graph->dummy;

    int permutation[MAX_RANK];
    for (int i = 0; i < MAX_RANK; i++) {
        int among_others = i - (i > to);
        permutation[i] = i == to ? from : among_others + (among_others >= from);
    }
    return build_transpose(graph, x, permutation);
}

struct value *split_axis(struct graph *graph, struct value *x, int axis, const struct dim *outer,
                         const struct dim *inner)
{
    if (!require_axis(graph, x, axis))
        return &graph->dummy;

    const struct dim *rest = dim_div(graph->dims, x->shape.at[axis], outer ? outer : inner);
    struct dims sizes = {2, {outer ? outer : rest, inner ? inner : rest}};
    return replace_axes(graph, x, axis, axis + 1, &sizes);
}

struct value *join_axes(struct graph *graph, struct value *x, int first, int end)
{
    struct dims sizes = {1, {&dim_one}};
    if (first >= 0 && end <= x->shape.rank)
        sizes.at[0] = dims_product(graph->dims, &x->shape, first, end);
    return replace_axes(graph, x, first, end, &sizes);
}

struct value *flatten_at(struct graph *graph, struct value *x, int axis)
{
    if (!graph_is_ok(graph))
        return &graph->dummy;

    const struct dim *rows = dims_product(graph->dims, &x->shape, 0, axis);
    const struct dim *columns = dims_product(graph->dims, &x->shape, axis, x->shape.rank);
    return build_reshape(graph, x, &(struct dims){2, {rows, columns}});
}

struct value *align_at(struct graph *graph, struct value *x, int axis, int rank)
{
    while (axis + x->shape.rank < rank && graph_is_ok(graph))
        x = insert_axis(graph, x, x->shape.rank);
    return x;
}

struct value *take_at(struct graph *graph, struct value *x, int axis, int64_t position)
{
    if (!require_axis(graph, x, axis))
        return &graph->dummy;

    const struct dim *start = dim_constant(graph->dims, position);
    graph_require(graph, dim_less(graph->dims, start, x->shape.at[axis]), x, NULL,
                  "it is too short");
    return drop_axes(graph, build_slice(graph, x, axis, start, &dim_one, 1), 1U << axis);
}

struct value *repeat_axis(struct graph *graph, struct value *x, int axis, const struct dim *times,
                          enum repetition how)
{
    if (!require_axis(graph, x, axis) || times == &dim_one)
        return x;

    int copies = how == REPEAT_EACH ? axis + 1 : axis;
    x = insert_axis(graph, x, copies);
    struct dims shape = x->shape;
    if (graph_is_ok(graph))
        shape.at[copies] = times;
    return join_axes(graph, build_expand(graph, x, &shape), axis, axis + 2);
}

/* Positions */

struct value *count_up(struct graph *graph, enum dtype dtype, const struct dim *count)
{
    return build_range(graph, graph_scalar(graph, dtype, 0), graph_scalar(graph, dtype, 1),
                       dim_max(graph->dims, count, &dim_zero));
}

struct value *positions_along(struct graph *graph, const struct value *x, int axis)
{
    if (!require_axis(graph, x, axis))
        return &graph->dummy;
    return align_at(graph, count_up(graph, DT_I64, x->shape.at[axis]), axis, x->shape.rank);
}

struct value *forbid_negative(struct graph *graph, struct value *indices, const struct dim *size)
{
    struct value *shift = build_cast(graph, graph_size(graph, size), indices->dtype);
    return build_where(graph, with_number(graph, FN_LESS, indices, 0),
                       build_binary(graph, FN_SUB, indices, shift), indices);
}

/* Arithmetic */

struct value *with_number(struct graph *graph, enum function function, struct value *x,
                          double number)
{
    return build_binary(graph, function, x, graph_scalar(graph, x->dtype, number));
}

struct value *scale_by(struct graph *graph, struct value *x, double factor)
{
    return factor == 1 ? x : with_number(graph, FN_MUL, x, factor);
}

struct value *clamp(struct graph *graph, struct value *x, double low, double high)
{
    return with_number(graph, FN_MIN, with_number(graph, FN_MAX, x, low), high);
}

struct value *round_up(struct graph *graph, struct value *x)
{
    return build_unary(graph, FN_NEG, build_unary(graph, FN_FLOOR, build_unary(graph, FN_NEG, x)));
}

struct value *swish_of(struct graph *graph, struct value *x, double alpha)
{
    return build_binary(graph, FN_MUL, x,
                        build_unary(graph, FN_SIGMOID, scale_by(graph, x, alpha)));
}

struct value *reduce_axes(struct graph *graph, struct value *x, enum reduction kind, unsigned axes)
{
    return build_reduce(graph, x, (struct reduce_attrs){kind, axes});
}

/* Integers are rare, and small where they occur, so every product is written out and summed. */
struct value *multiply_matrices(struct graph *graph, struct value *a, struct value *b)
{
    if (!dtype_is_integer(a->dtype))
        return build_product(graph, &op_matmul, a, b, NULL, FN_COPY);

    graph_require(
        graph, dim_equal(graph->dims, dims_from_end(&a->shape, -1), dims_from_end(&b->shape, -2)),
        a, b, "the first must have as many columns as the second has rows");
    struct value *terms = build_binary(graph, FN_MUL, insert_axis(graph, a, a->shape.rank),
                                       insert_axis(graph, b, b->shape.rank - 2));
    unsigned inner = axis_bits(terms->shape.rank - 2, terms->shape.rank - 1);
    return drop_axes(graph, reduce_axes(graph, terms, REDUCE_SUM, inner), inner);
}

struct value *multiply_as_numpy(struct graph *graph, struct value *a, struct value *b)
{
    bool is_row = a->shape.rank == 1;
    bool is_column = b->shape.rank == 1;
    if (is_row)
        a = flatten_at(graph, a, 0);
    if (is_column)
        b = flatten_at(graph, b, 1);

    struct value *c = multiply_matrices(graph, a, b);
    if (!graph_is_ok(graph))
        return c;
    return drop_axes(graph, c, (unsigned)(is_row + 2 * is_column) << (c->shape.rank - 2));
}

struct value *add_optional(struct graph *graph, struct value *a, struct value *b)
{
    return b ? build_binary(graph, FN_ADD, a, b) : a;
}

struct value *widen(struct graph *graph, struct value *x)
{
    return x->dtype == DT_F16 || x->dtype == DT_BF16 ? build_cast(graph, x, DT_F32) : x;
}

struct value *copy_numbers(struct graph *graph, enum dtype dtype, const void *numbers,
                           struct shape shape)
{
    struct blob *blob = blob_create((size_t)shape_elements(&shape) * dtype_size(dtype));
    if (blob && blob->size_bytes > 0)
        memcpy(blob->data, numbers, blob->size_bytes);

    struct value *value = graph_constant(graph, dtype, &shape, blob);
    blob_release(&blob);
    return value;
}

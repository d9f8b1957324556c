#include "models/onnx/containers.h"

#include <string.h>

#include "base/macros.h"

struct container *as_container(struct value *value)
{
    return value && value->dtype == DT_NONE ? CONTAINER_OF(value, struct container, handle) : NULL;
}

/* Types */

static struct container_type type_of_item(const struct value *item)
{
    return (struct container_type){.dtype = item->dtype, .shape = item->shape};
}

struct container_type join_types(struct graph *graph, struct container_type a,
                                 struct container_type b)
{
    if (a.dtype != b.dtype)
        graph_fail(graph, ST_INVALID, "a sequence of %s cannot hold %s", dtype_name(a.dtype),
                   dtype_name(b.dtype));

    a.is_optional_tensor |= b.is_optional_tensor;
    if (a.shape.rank == NO_ITEMS)
        a.shape = b.shape;
    else if (a.shape.rank != b.shape.rank && b.shape.rank != NO_ITEMS)
        a.shape.rank = MIXED_RANKS;

    for (int axis = 0; axis < MIN(a.shape.rank, b.shape.rank); axis++)
        if (a.shape.at[axis] != b.shape.at[axis])
            a.shape.at[axis] = NULL;
    return a;
}

struct container_type type_outside(const struct graph *subgraph, struct container_type type)
{
    for (int axis = 0; axis < type.shape.rank; axis++)
        if (type.shape.at[axis] && !subgraph_shares(subgraph, type.shape.at[axis]))
            type.shape.at[axis] = NULL;
    return type;
}

/* Making containers */

struct value *container_value(struct graph *graph, struct container container)
{
    struct container *kept = graph_alloc(graph, 1, sizeof *kept);
    if (!kept || !graph_is_ok(graph))
        return &graph->dummy;

    *kept = container;
    kept->handle = (struct value){.kind = VALUE_INPUT};
    return &kept->handle;
}

struct container container_of_list(struct graph *graph, enum dtype dtype,
                                   struct value *const *items, size_t count)
{
    struct container draft = {
        .type = {dtype, .shape.rank = NO_ITEMS},
        .items = graph_alloc(graph, count, sizeof *items),
        .parts[PART_PRESENCE] = graph_scalar(graph, DT_BOOL, 1),
    };
    for (; draft.items && draft.item_count < count; draft.item_count++) {
        draft.items[draft.item_count] = items[draft.item_count];
        draft.type = join_types(graph, draft.type, type_of_item(items[draft.item_count]));
    }
    return draft;
}

static struct value *find_offsets(struct graph *graph, struct value *sizes)
{
    struct value *lengths = reduce_axes(graph, sizes, REDUCE_PRODUCT, 1U << 1);
    struct value *parts[] = {copy_numbers(graph, DT_I64, &(int64_t){0}, (struct shape){1, {1}}),
                             join_axes(graph, lengths, 0, 2)};
    return build_cumsum(graph, build_concat(graph, parts, 2, 0), (struct cumsum_attrs){0});
}

struct container container_of_parts(struct graph *graph, struct container_type type,
                                    struct value *const *parts)
{
    struct container draft = {.type = type, .offsets = find_offsets(graph, parts[PART_SIZES])};
    memcpy(draft.parts, parts, sizeof draft.parts);
    return draft;
}

struct container container_from(struct graph *graph, struct value *value)
{
    if (as_container(value))
        return *as_container(value);

    struct container optional = container_of_list(graph, value->dtype, &value, 1);
    optional.type.is_optional_tensor = true;
    return optional;
}

/* [1,MAX_RANK] */
static struct value *row_of_sizes(struct graph *graph, const struct dims *shape)
{
    struct dims row = dims_filled(MAX_RANK, &dim_one);
    memcpy(row.at, shape->at, (size_t)shape->rank * sizeof *row.at);
    return graph_sizes(graph, DT_I64, &(struct shape){2, {1, MAX_RANK}}, row.at);
}

struct container optional_of(struct graph *graph, struct value *x, const struct dim *presence)
{
    struct value *elements = join_axes(graph, x, 0, x->shape.rank);
    const struct dim *total = dim_mul(graph->dims, presence, dims_elements(graph->dims, &x->shape));
    struct value *parts[] = {
        build_slice(graph, elements, 0, &dim_zero, total, 1),
        build_slice(graph, row_of_sizes(graph, &x->shape), 0, &dim_zero, presence, 1),
        build_cast(graph, graph_size(graph, presence), DT_BOOL),
    };
    return container_of_parts(graph, (struct container_type){x->dtype, x->shape, true}, parts);
}

static struct value *empty_tensor(struct graph *graph, enum dtype dtype, struct dims shape)
{
    return build_expand(graph, graph_scalar(graph, dtype, 0), &shape);
}

struct value *const *container_pack(struct graph *graph, struct container *container)
{
    struct value **parts = container->parts;
    size_t count = container->item_count;
    if (parts[PART_ELEMENTS])
        return parts;

    struct value **elements = graph_alloc(graph, count, sizeof *elements);
    struct value **rows = graph_alloc(graph, count, sizeof *rows);
    if (count == 0 || !container->items || !elements || !rows) {
        parts[PART_ELEMENTS] =
            empty_tensor(graph, container->type.dtype, (struct dims){1, {&dim_zero}});
        parts[PART_SIZES] = empty_tensor(
            graph, DT_I64, (struct dims){2, {&dim_zero, dim_constant(graph->dims, MAX_RANK)}});
    } else {
        for (size_t i = 0; i < count; i++) {
            struct value *item = container->items[i];
            elements[i] = join_axes(graph, item, 0, item->shape.rank);
            rows[i] = row_of_sizes(graph, &item->shape);
        }
        parts[PART_ELEMENTS] = build_concat(graph, elements, count, 0);
        parts[PART_SIZES] = build_concat(graph, rows, count, 0);
    }
    container->offsets = find_offsets(graph, parts[PART_SIZES]);
    return parts;
}

/* A list is packed where it is at home, so that no loop packs it on each trip. What the subgraph
 * does not read is not passed, and then not computed. */
struct value *capture_value(struct graph *graph, struct graph *home, struct value *value)
{
    struct container *outer = as_container(value);
    if (!outer || graph == home)
        return subgraph_capture(graph, home, value);

    container_pack(home, outer);
    struct container draft = *outer;
    draft.offsets = subgraph_capture(graph, home, outer->offsets);
    for (int i = 0; i < PART_COUNT; i++)
        draft.parts[i] = subgraph_capture(graph, home, outer->parts[i]);

    if (outer->items)
        draft.items = graph_alloc(graph, outer->item_count, sizeof *draft.items);
    for (size_t i = 0; draft.items && i < outer->item_count; i++)
        draft.items[i] = subgraph_capture(graph, home, outer->items[i]);
    return container_value(graph, draft);
}

/* Using containers */

const struct dim *container_length(struct graph *graph, const struct container *container)
{
    if (!graph_is_ok(graph))
        return &dim_zero;
    return container->items ? dim_constant(graph->dims, (int64_t)container->item_count)
                            : container->parts[PART_SIZES]->shape.at[0];
}

/* Where an item starts among the elements of a packed container, or where the last ends. */
static const struct dim *offset_of(struct graph *graph, const struct container *container,
                                   const struct dim *position)
{
    const struct dims *shape = &container->type.shape;
    if (position == &dim_zero || !graph_is_ok(graph))
        return &dim_zero;

    const struct dim *total = container->parts[PART_ELEMENTS]->shape.at[0];
    if (position == container_length(graph, container))
        return total;

    bool is_even = shape->rank >= 0;
    for (int axis = 0; axis < shape->rank; axis++)
        is_even &= shape->at[axis] != NULL;
    if (is_even)
        return dim_mul(graph->dims, position, dims_elements(graph->dims, shape));
    return build_late_size(graph, build_slice(graph, container->offsets, 0, position, &dim_one, 1),
                           total);
}

struct value *container_item(struct graph *graph, struct container *container,
                             const struct dim *position)
{
    struct dims shape = container->type.shape;
    if (shape.rank == NO_ITEMS)
        graph_fail(graph, ST_INVALID, "it reads a sequence or an optional that is always empty");
    if (!graph_is_ok(graph))
        return &graph->dummy;

    if (container->items && dim_is_constant(position))
        return container->items[position->low];
    if (shape.rank == MIXED_RANKS)
        return graph_fail(graph, ST_UNSUPPORTED,
                          "its sequence has items of several ranks, which is supported only at "
                          "constant positions");

    struct value *const *parts = container_pack(graph, container);
    struct value *row = build_slice(graph, parts[PART_SIZES], 0, position, &dim_one, 1);
    for (int axis = 0; axis < shape.rank; axis++)
        if (!shape.at[axis])
            shape.at[axis] = build_late_size(graph, take_at(graph, row, 1, axis),
                                             dim_constant(graph->dims, MAX_TENSOR_ELEMENTS));

    struct value *elements =
        build_slice(graph, parts[PART_ELEMENTS], 0, offset_of(graph, container, position),
                    dims_elements(graph->dims, &shape), 1);
    return build_reshape(graph, elements, &shape);
}

static struct container splice_lists(struct graph *graph, const struct container *list, size_t from,
                                     size_t to, const struct container *middle)
{
    size_t added = middle ? middle->item_count : 0;
    size_t count = list->item_count - (to - from) + added;
    struct value **items = graph_alloc(graph, count, sizeof *items);
    for (size_t i = 0; items && i < count; i++)
        items[i] = i < from           ? list->items[i]
                   : i < from + added ? middle->items[i - from]
                                      : list->items[i - from - added + to];
    return container_of_list(graph, list->type.dtype, items, items ? count : 0);
}

/* Along the first axis. */
static struct value *splice(struct graph *graph, struct value *x, const struct dim *from,
                            const struct dim *to, struct value *middle)
{
    if (!graph_is_ok(graph))
        return &graph->dummy;

    const struct dim *rest = dim_sub(graph->dims, x->shape.at[0], to);
    struct value *parts[3] = {build_slice(graph, x, 0, &dim_zero, from, 1), middle};
    size_t count = middle ? 2 : 1;
    if (rest != &dim_zero)
        parts[count++] = build_slice(graph, x, 0, to, rest, 1);
    return build_concat(graph, parts, count, 0);
}

struct container container_splice(struct graph *graph, struct container *container,
                                  const struct dim *from, const struct dim *to,
                                  struct container *middle)
{
    if (!graph_is_ok(graph))
        return *container;

    bool are_lists = container->items && (!middle || middle->items);
    if (are_lists && dim_is_constant(from) && dim_is_constant(to) &&
        container->item_count < MAX_LISTED_ITEMS)
        return splice_lists(graph, container, (size_t)from->low, (size_t)to->low, middle);

    struct value *const *own = container_pack(graph, container);
    struct value *const *added = middle ? container_pack(graph, middle) : NULL;
    struct value *parts[] = {
        splice(graph, own[PART_ELEMENTS], offset_of(graph, container, from),
               offset_of(graph, container, to), added ? added[PART_ELEMENTS] : NULL),
        splice(graph, own[PART_SIZES], from, to, added ? added[PART_SIZES] : NULL),
        own[PART_PRESENCE],
    };
    return container_of_parts(
        graph, middle ? join_types(graph, container->type, middle->type) : container->type, parts);
}

struct value *optional_tensor(struct graph *graph, struct container *container)
{
    graph_require(graph, dim_less(graph->dims, &dim_zero, container_length(graph, container)), NULL,
                  NULL, "the optional is empty");
    return container_item(graph, container, &dim_zero);
}

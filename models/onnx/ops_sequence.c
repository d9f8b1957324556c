/* ops_sequence.c: ONNX's ops on sequences and optionals; see containers.h. */
#include "models/onnx/loops.h"

/* NULL if the graph has failed. */
static struct container *sequence_input(struct import *import, size_t input)
{
    struct container *sequence = as_container(import->in[input]);
    if (!sequence || sequence->type.is_optional_tensor)
        graph_fail(import->graph, ST_INVALID, "its input %zu must be a sequence", input);
    return graph_is_ok(import->graph) ? sequence : NULL;
}

static void give(struct import *import, struct container container)
{
    import->out[0] = container_value(import->graph, container);
}

/* Counted from 0, and at most `last`, which it is if the input is left out. */
static const struct dim *position_input(struct import *import, size_t input,
                                        const struct dim *length, const struct dim *last)
{
    struct dim_table *dims = import->dims;
    const struct dim *at = import->in[input] ? import_integer(import, input, "position") : last;
    if (import->in[input])
        at = dim_add(dims, at, dim_mul(dims, dim_less(dims, at, &dim_zero), length));

    const struct value sequence = {.name = "the sequence's length", .shape = {1, {length}}};
    graph_require(
        import->graph,
        dim_min(dims, dim_less_equal(dims, &dim_zero, at), dim_less_equal(dims, at, last)),
        &sequence, NULL, "the position is out of range");
    return at;
}

static void import_empty(struct import *import)
{
    give(import,
         container_of_list(import->graph, attribute_any_dtype(import, "dtype", DT_F32), NULL, 0));
}

static void import_construct(struct import *import)
{
    struct graph *graph = import->graph;
    struct container list =
        container_of_list(graph, import->in[0]->dtype, import->in, import->in_count);
    if (list.item_count > MAX_LISTED_ITEMS)
        list = container_of_parts(graph, list.type, container_pack(graph, &list));
    give(import, list);
}

static void import_length(struct import *import)
{
    const struct container *sequence = sequence_input(import, 0);
    if (sequence)
        import->out[0] = graph_size(import->graph, container_length(import->graph, sequence));
}

static void import_at(struct import *import)
{
    struct container *sequence = sequence_input(import, 0);
    if (!sequence)
        return;

    const struct dim *length = container_length(import->graph, sequence);
    const struct dim *at =
        position_input(import, 1, length, dim_sub(import->dims, length, &dim_one));
    import->out[0] = container_item(import->graph, sequence, at);
}

static void import_insert(struct import *import)
{
    struct graph *graph = import->graph;
    struct container *sequence = sequence_input(import, 0);
    if (!sequence)
        return;

    const struct dim *length = container_length(graph, sequence);
    const struct dim *at = position_input(import, 2, length, length);
    struct container item = container_of_list(graph, sequence->type.dtype, &import->in[1], 1);
    give(import, container_splice(graph, sequence, at, at, &item));
}

static void import_erase(struct import *import)
{
    struct graph *graph = import->graph;
    struct container *sequence = sequence_input(import, 0);
    if (!sequence)
        return;

    const struct dim *length = container_length(graph, sequence);
    const struct dim *at =
        position_input(import, 1, length, dim_sub(import->dims, length, &dim_one));
    give(import, container_splice(graph, sequence, at, dim_add(import->dims, at, &dim_one), NULL));
}

static void import_map(struct import *import)
{
    struct graph *graph = import->graph;
    struct names *body = find_body(import, "body", import->in_count, import->node->n_output);
    struct walked *walked = graph_alloc(graph, import->in_count, sizeof *walked);
    const struct container *first = sequence_input(import, 0);
    if (!body || !walked || !first)
        return;

    const struct dim *length = container_length(graph, first);
    for (size_t i = 0; i < import->in_count; i++) {
        const struct container *other = as_container(import->in[i]);
        walked[i] = (struct walked){.source = import->in[i], .axis = WHOLE};
        if (other)
            graph_require(graph, dim_equal(import->dims, length, container_length(graph, other)),
                          NULL, NULL, "its sequences must be equally long");
    }

    add_loop(import->loader,
             &(struct loop){.body = body,
                            .limit = graph_size(graph, length),
                            .walked = walked,
                            .walked_count = import->in_count,
                            .gives_sequences = true},
             import->out);
}

/* ConcatFromSequence */

/* Each item's part, with the axis moved to the front, along which a loop joins. */
static struct value *concat_by_loop(struct graph *graph, struct value *sequence, int axis,
                                    bool stacks)
{
    struct graph *body = counted_loop_create(graph);
    struct container *inner = as_container(capture_value(body, graph, sequence));
    struct value *item = inner ? container_item(body, inner, loop_trip(body)) : &body->dummy;
    add_outputs(body, stacks ? insert_axis(body, item, 0) : move_axis(body, item, axis, 0), 1);

    struct value *results[2] = {&graph->dummy, &graph->dummy};
    build_loop(graph, graph_size(graph, container_length(graph, as_container(sequence))), body,
               results);
    return move_axis(graph, results[1], 0, axis);
}

/* Items of one shape lie as a tensor does that has them along its first axis. */
static struct value *concat_packed(struct graph *graph, struct container *sequence, int axis,
                                   bool stacks)
{
    const struct dims *item = &sequence->type.shape;
    struct dims shape = {item->rank + 1, {container_length(graph, sequence)}};
    for (int i = 0; i < item->rank; i++) {
        if (!item->at[i] || shape.rank > MAX_RANK)
            return concat_by_loop(graph, &sequence->handle, axis, stacks);
        shape.at[1 + i] = item->at[i];
    }

    struct value *x = build_reshape(graph, sequence->parts[PART_ELEMENTS], &shape);
    x = move_axis(graph, x, 0, axis);
    return stacks ? x : join_axes(graph, x, axis, axis + 2);
}

static void import_concat(struct import *import)
{
    struct graph *graph = import->graph;
    struct container *sequence = sequence_input(import, 0);
    bool stacks = attribute_int(import, "new_axis", 0);
    int64_t given_axis = attribute_int(import, "axis", 0);
    if (!sequence)
        return;

    graph_require(graph, dim_less(import->dims, &dim_zero, container_length(graph, sequence)), NULL,
                  NULL, "the sequence is empty");
    if (sequence->type.shape.rank < 0)
        graph_fail(graph, ST_INVALID, "its sequence must have items, and of one rank");
    int axis = import_axis(import, given_axis, sequence->type.shape.rank + stacks);
    struct value **parts = graph_alloc(graph, sequence->item_count, sizeof *parts);
    if (!parts || !graph_is_ok(graph))
        return;

    for (size_t i = 0; i < sequence->item_count; i++)
        parts[i] = stacks ? insert_axis(graph, sequence->items[i], axis) : sequence->items[i];
    import->out[0] = sequence->items ? build_concat(graph, parts, sequence->item_count, axis)
                                     : concat_packed(graph, sequence, axis, stacks);
}

/* SplitToSequence */

struct axis_parts {
    struct value *x;
    int axis;
    bool drops_axis;
    const struct dim *count;
    const struct dim *each; /* the parts' size, but for the last; or NULL, and then: */
    struct value *sizes, *starts;
};

static const struct dim *size_at(struct graph *graph, struct value *vector, const struct dim *at)
{
    struct value *size = build_resolve(graph, build_slice(graph, vector, 0, at, &dim_one, 1));
    return graph_is_ok(graph) ? size->contents[0] : &dim_zero;
}

static struct value *split_part(struct graph *graph, const struct axis_parts *split,
                                const struct dim *at)
{
    struct dim_table *dims = graph->dims;
    if (!graph_is_ok(graph))
        return &graph->dummy;

    const struct dim *total = split->x->shape.at[split->axis];
    const struct dim *start =
        split->each ? dim_mul(dims, at, split->each) : size_at(graph, split->starts, at);
    const struct dim *rest = dim_sub(dims, total, start);
    const struct dim *size = split->each;
    if (!size)
        size = size_at(graph, split->sizes, at);
    else if (!dim_div_exact(dims, total, size))
        size = dim_min(dims, size, rest);

    if (!split->each)
        graph_require(graph,
                      dim_min(dims, dim_less_equal(dims, &dim_zero, dim_min(dims, start, size)),
                              dim_less_equal(dims, size, rest)),
                      split->x, NULL, "the parts must add up to the axis that is split");
    struct value *part = build_slice(graph, split->x, split->axis, start, size, 1);
    return split->drops_axis ? drop_axes(graph, part, 1U << split->axis) : part;
}

static struct container split_to_list(struct graph *graph, const struct axis_parts *split)
{
    struct value *items[MAX_LISTED_ITEMS];
    for (int64_t i = 0; i < split->count->low; i++)
        items[i] = split_part(graph, split, dim_constant(graph->dims, i));
    return container_of_list(graph, split->x->dtype, items, (size_t)split->count->low);
}

static struct container split_by_loop(struct graph *graph, struct axis_parts split)
{
    struct graph *body = counted_loop_create(graph);
    split.x = subgraph_capture(body, graph, split.x);
    split.sizes = split.each ? NULL : subgraph_capture(body, graph, split.sizes);
    split.starts = split.each ? NULL : subgraph_capture(body, graph, split.starts);

    struct value *part = split_part(body, &split, loop_trip(body));
    struct container one = container_of_list(body, part->dtype, &part, 1);
    add_outputs(body, container_value(body, one), PART_PRESENCE);

    struct value *results[] = {&graph->dummy, &graph->dummy, &graph->dummy,
                               graph_scalar(graph, DT_BOOL, 1)};
    build_loop(graph, graph_size(graph, split.count), body, results);
    return container_of_parts(graph, type_outside(body, one.type), results + 1);
}

static void read_parts(struct import *import, struct axis_parts *split)
{
    struct graph *graph = import->graph;
    struct dim_table *dims = import->dims;
    const struct dim *total = split->x->shape.at[split->axis];
    struct value *given = import->in[1];

    if (!given || given->shape.rank == 0) {
        split->each = given ? import_integer(import, 1, "size") : &dim_one;
        graph_require(graph, dim_less(dims, &dim_zero, split->each), split->x, NULL,
                      "a part's size must be at least 1");
        split->count =
            dim_sub(dims, &dim_zero, dim_div(dims, dim_sub(dims, &dim_zero, total), split->each));
        return;
    }

    split->sizes = build_cast(graph, join_axes(graph, given, 0, given->shape.rank), DT_I64);
    split->starts = build_cumsum(graph, split->sizes, (struct cumsum_attrs){.exclusive = true});
    split->count = dims_elements(dims, &given->shape);
    const struct dim *sum =
        size_at(graph, reduce_axes(graph, split->sizes, REDUCE_SUM, 1U << 0), &dim_zero);
    graph_require(graph, dim_equal(dims, sum, total), split->x, NULL,
                  "the parts must add up to the axis that is split");
}

static void import_split(struct import *import)
{
    struct graph *graph = import->graph;
    struct axis_parts split = {
        .x = import->in[0],
        .axis = attribute_axis(import, "axis", 0),
        .drops_axis = !attribute_int(import, "keepdims", 1) && !import->in[1],
        .count = &dim_zero,
    };
    if (graph_is_ok(graph))
        read_parts(import, &split);
    if (!graph_is_ok(graph))
        return;

    bool is_short = dim_is_constant(split.count) && split.count->low <= MAX_LISTED_ITEMS;
    give(import, is_short ? split_to_list(graph, &split) : split_by_loop(graph, split));
}

/* Optionals */

static struct container empty_optional(struct import *import)
{
    struct graph *graph = import->graph;
    const Onnx__Attribute *given =
        attribute_find(import, "type", ONNX__ATTRIBUTE__TYPE__TYPE_PROTO);
    const Onnx__Type *type = given ? given->tp : NULL;
    bool is_sequence = type && type->sequence_type;
    type = is_sequence ? type->sequence_type->elem_type : type;

    struct error cause;
    enum dtype dtype = DT_F32;
    if (!type || !type->tensor_type)
        graph_fail(graph, ST_INVALID, "with no input, it needs the type of a tensor or a sequence");
    else if (onnx_any_dtype(type->tensor_type->elem_type, &dtype, &cause) != ST_OK)
        graph_fail(graph, ST_UNSUPPORTED, "%s", cause.text);

    struct container empty = container_of_list(graph, dtype, NULL, 0);
    empty.type.is_optional_tensor = !is_sequence;
    empty.parts[PART_PRESENCE] = graph_scalar(graph, DT_BOOL, 0);
    return empty;
}

static void import_optional(struct import *import)
{
    attribute_ignore(import, "type");
    give(import,
         import->in[0] ? container_from(import->graph, import->in[0]) : empty_optional(import));
}

static void import_has_element(struct import *import)
{
    struct graph *graph = import->graph;
    const struct container *optional = as_container(import->in[0]);
    if (optional && optional->type.is_optional_tensor)
        import->out[0] =
            build_cast(graph, graph_size(graph, container_length(graph, optional)), DT_BOOL);
    else if (optional)
        import->out[0] = optional->parts[PART_PRESENCE];
    else
        import->out[0] = graph_scalar(graph, DT_BOOL, import->in[0] != NULL);
}

static void import_get_element(struct import *import)
{
    struct graph *graph = import->graph;
    struct container *optional = as_container(import->in[0]);
    import->out[0] = import->in[0];
    if (optional && optional->type.is_optional_tensor) {
        import->out[0] = optional_tensor(graph, optional);
    } else if (optional) {
        const struct value *is_present = build_resolve(graph, optional->parts[PART_PRESENCE]);
        if (graph_is_ok(graph))
            graph_require(graph, is_present->contents[0], NULL, NULL, "the optional is empty");
    }
}

const struct onnx_op onnx_sequence_ops[] = {
    {"ConcatFromSequence", 1, 1, import_concat, 0},
    {"Optional", 0, 1, import_optional, 0},
    {"OptionalGetElement", 1, 1, import_get_element, 0},
    {"OptionalHasElement", 0, 1, import_has_element, 0},
    {"SequenceAt", 2, 2, import_at, 0},
    {"SequenceConstruct", 1, ANY_NUMBER, import_construct, 0},
    {"SequenceEmpty", 0, 0, import_empty, 0},
    {"SequenceErase", 1, 2, import_erase, 0},
    {"SequenceInsert", 2, 3, import_insert, 0},
    {"SequenceLength", 1, 1, import_length, 0},
    {"SequenceMap", 1, ANY_NUMBER, import_map, 0},
    {"SplitToSequence", 1, 2, import_split, 0},
    {0},
};

/* ops_loop.c: ONNX's Loop and Scan. */
#include <inttypes.h>

#include "base/macros.h"
#include "models/onnx/loops.h"
#include "models/onnx/sizes.h"

static void require_inputs(struct import *import, size_t first)
{
    for (size_t i = first; i < import->in_count; i++)
        if (!import->in[i])
            graph_fail(import->graph, ST_INVALID, "its input %zu is missing", i);
}

/* NULL if it is left out. */
static struct value *scalar_input(struct import *import, size_t input, enum dtype dtype)
{
    struct value *x = input < import->in_count ? import->in[input] : NULL;
    if (x && x->dtype != dtype)
        graph_fail(import->graph, ST_INVALID, "its input %zu is %s, not %s", input,
                   dtype_name(x->dtype), dtype_name(dtype));
    return x ? build_reshape(import->graph, x, &(struct dims){0}) : NULL;
}

void import_loop(struct import *import)
{
    struct graph *graph = import->graph;
    size_t carried_count = MAX(import->in_count, 2) - 2;
    require_inputs(import, 2);
    if (import->node->n_output < carried_count)
        graph_fail(graph, ST_INVALID, "it has fewer outputs than the %zu values that it carries",
                   carried_count);

    struct value *limit = scalar_input(import, 0, DT_I64);
    struct loop loop = {
        .body = find_body(import, "body", 2 + carried_count, 1 + import->node->n_output),
        .is_onnx_loop = true,
        .limit = limit ? limit : graph_size(graph, dim_constant(import->dims, INT64_MAX)),
        .condition = scalar_input(import, 1, DT_BOOL),
        .carried = import->in + MIN(import->in_count, 2),
        .carried_count = carried_count,
    };
    if (loop.body)
        add_loop(import->loader, &loop, import->out);
}

/* Scan */

struct scan {
    struct import *import;
    struct names *body;
    size_t state_count, walked_count;
    const Onnx__Attribute *input_axes, *input_directions, *output_axes, *output_directions;
};

/* NULL, which stands for zeros, if it is absent. */
static const Onnx__Attribute *find_list(struct import *import, const char *name, size_t count)
{
    const Onnx__Attribute *list = attribute_find(import, name, ONNX__ATTRIBUTE__TYPE__INTS);
    if (list && list->n_ints != count)
        graph_fail(import->graph, ST_INVALID, "attribute '%s' must have %zu numbers", name, count);
    return list;
}

static int64_t entry_of(const Onnx__Attribute *list, size_t index)
{
    return list ? list->ints[index] : 0;
}

static struct value *reversed(struct graph *graph, struct value *x)
{
    const struct dim *count = x->shape.at[0];
    return build_slice(graph, x, 0, dim_sub(graph->dims, count, &dim_one), count, -1);
}

/* Scans `inputs`, which are the states and then the walked ones, in the loader's graph. */
static void add_scan(const struct scan *scan, struct value *const *inputs, struct value **outputs)
{
    struct import *import = scan->import;
    struct graph *graph = import->loader->graph;
    struct walked *walked = graph_alloc(graph, scan->walked_count, sizeof *walked);

    const struct dim *length = NULL;
    for (size_t i = 0; walked && i < scan->walked_count && graph_is_ok(graph); i++) {
        struct value *x = inputs[scan->state_count + i];
        int axis = import_axis(import, entry_of(scan->input_axes, i), x->shape.rank);
        walked[i] = (struct walked){x, axis, entry_of(scan->input_directions, i) != 0};
        if (!require_axis(graph, x, axis))
            return;

        length = length ? length : x->shape.at[axis];
        graph_require(graph, dim_equal(graph->dims, length, x->shape.at[axis]), walked[0].source, x,
                      "they must be equally long along the axes that are scanned");
    }
    if (!length || !graph_is_ok(graph))
        return;

    add_loop(import->loader,
             &(struct loop){.body = scan->body,
                            .limit = graph_size(graph, length),
                            .carried = inputs,
                            .carried_count = scan->state_count,
                            .walked = walked,
                            .walked_count = scan->walked_count},
             outputs);

    for (size_t i = 0; i < import->node->n_output && graph_is_ok(graph); i++) {
        if (as_container(outputs[i]))
            graph_fail(graph, ST_INVALID, "its states must be tensors");
        if (i < scan->state_count)
            continue;

        size_t index = i - scan->state_count;
        int axis = import_axis(import, entry_of(scan->output_axes, index), outputs[i]->shape.rank);
        if (entry_of(scan->output_directions, index) != 0)
            outputs[i] = reversed(graph, outputs[i]);
        outputs[i] = move_axis(graph, outputs[i], 0, axis);
    }
}

/* The row of x that belongs to the trip, in a loop over the first axis. */
static struct value *row_of_trip(struct graph *body, struct value *x)
{
    x = subgraph_capture(body, body->outer, x);
    return drop_axes(body, build_slice(body, x, 0, loop_trip(body), &dim_one, 1), 1U << 0);
}

/* One row of a batch. Its results are filled with zeros past its own length. */
static void scan_row(const struct scan *scan, struct graph *body, const struct dim *longest)
{
    struct import *import = scan->import;
    size_t count = import->in_count - 1;
    struct value **inputs = graph_alloc(body, count, sizeof *inputs);
    const struct value *length =
        import->in[0] ? resolve_sizes(body, row_of_trip(body, import->in[0])) : NULL;
    if (length)
        graph_require(body,
                      dim_min(body->dims,
                              dim_less_equal(body->dims, &dim_zero, length->contents[0]),
                              dim_less_equal(body->dims, length->contents[0], longest)),
                      import->in[count], NULL, "no length may be negative, or longer than that");

    for (size_t i = 0; inputs && i < count; i++) {
        inputs[i] = row_of_trip(body, import->in[1 + i]);
        if (length && i >= scan->state_count)
            inputs[i] = build_slice(body, inputs[i], 0, &dim_zero, length->contents[0], 1);
    }
    if (!inputs || !graph_is_ok(body))
        return;

    import->loader->graph = body;
    add_scan(scan, inputs, import->out);
    import->loader->graph = import->graph;

    for (size_t i = 0; i < import->node->n_output && graph_is_ok(body); i++) {
        struct value *y = import->out[i];
        struct dims shape = y->shape, before = dims_filled(shape.rank, &dim_zero);
        if (i >= scan->state_count)
            shape.at[0] = longest;
        y = build_pad(body, y, PAD_CONSTANT, graph_scalar(body, y->dtype, 0), &before, &shape);
        add_outputs(body, insert_axis(body, y, 0), 1);
    }
}

/* In opset 8, the first input is the rows' lengths, and all have a batch axis before the others. */
static void scan_batch(const struct scan *scan)
{
    struct import *import = scan->import;
    struct graph *graph = import->graph;
    const struct value *last = import->in[import->in_count - 1];
    if (!require_axis(graph, last, 1))
        return;

    require_vector(graph, last, import->in[0], last->shape.at[0], "each row must have a length");
    for (size_t i = 1; i < import->in_count; i++) {
        const struct dims *shape = &import->in[i]->shape;
        for (int axis = 0;
             axis <= (i > scan->state_count) && require_axis(graph, import->in[i], axis); axis++)
            graph_require(graph, dim_equal(import->dims, shape->at[axis], last->shape.at[axis]),
                          import->in[i], last, "they must have as many rows, of one length");
    }

    struct value **results = graph_alloc(graph, 1 + import->node->n_output, sizeof *results);
    struct graph *body = counted_loop_create(graph);
    if (!results || !graph_is_ok(graph))
        return;

    scan_row(scan, body, last->shape.at[1]);
    build_loop(graph, graph_size(graph, last->shape.at[0]), body, results);
    for (size_t i = 0; i < import->node->n_output; i++)
        import->out[i] = results[1 + i];
}

void import_scan(struct import *import)
{
    bool has_batch = import->opset < 9;
    size_t input_count = MAX(import->in_count, (size_t)has_batch) - has_batch;
    size_t output_count = import->node->n_output;
    int64_t walked_count = attribute_int(import, "num_scan_inputs", 0);
    require_inputs(import, has_batch);
    if (walked_count < 1 || (uint64_t)walked_count > input_count ||
        input_count - (size_t)walked_count > output_count) {
        graph_fail(import->graph, ST_INVALID,
                   "'num_scan_inputs' is %" PRId64 ", which does not fit its inputs and outputs",
                   walked_count);
        return;
    }

    struct scan scan = {
        .import = import,
        .body = find_body(import, "body", input_count, output_count),
        .state_count = input_count - (size_t)walked_count,
        .walked_count = (size_t)walked_count,
    };
    scan.input_directions =
        find_list(import, has_batch ? "directions" : "scan_input_directions", scan.walked_count);
    if (!has_batch) {
        size_t joined_count = output_count - scan.state_count;
        scan.input_axes = find_list(import, "scan_input_axes", scan.walked_count);
        scan.output_axes = find_list(import, "scan_output_axes", joined_count);
        scan.output_directions = find_list(import, "scan_output_directions", joined_count);
    }

    if (graph_is_ok(import->graph) && has_batch)
        scan_batch(&scan);
    else if (graph_is_ok(import->graph))
        add_scan(&scan, import->in, import->out);
}

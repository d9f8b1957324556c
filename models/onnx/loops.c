/* loops.c: finds the shapes that hold for every trip.
 *
 * The body is first imported with the carried values' shapes as they are before the loop. If it
 * gives them back so, they hold by induction. Each size that it changes becomes a late one, and the
 * body is imported again. */
#include "models/onnx/loops.h"

#include <string.h>

#include "base/macros.h"

/* Exports have one or two. The bound keeps the work for each carried value constant. */
#define MOST_IDENTITIES 64

struct carried {
    struct value *initial;
    unsigned varying_axes;      /* of a tensor */
    struct container_type type; /* of a container, in any trip */
    bool is_container;

    /* A sequence that the body only appends to. Each trip starts with an empty one, and the loop
     * joins what they add, so that no trip copies what the earlier ones made. */
    bool only_grows;

    /* A value that the body hands on as it is, as tf2onnx does with weights. The body reads the
     * initial one, so it is never copied, and a constant stays one. */
    bool stays;
};

struct loop_build {
    struct onnx_loader *loader;
    struct graph *graph;
    const struct loop *loop;
    struct carried *carried;

    /* Of the latest attempt. The last two are where the carried values start. */
    struct graph *body;
    struct value **inputs, **outputs;
    struct value **carried_in, **carried_out;
    size_t result_count;
};

/* Values that need not be carried */

/* The first input of the node that gives the name, if it is that op with so many. Else NULL. */
static const char *name_before(const struct names *body, const char *text, const char *op,
                               size_t input_count)
{
    const struct name *name = names_find(body, text);
    if (!name || name->producer == NO_NODE)
        return NULL;

    const Onnx__Node *node = body->nodes[name->producer].node;
    bool is_op = onnx_is_standard_domain(node->domain) && strcmp(node->op_type, op) == 0;
    return is_op && node->n_input == input_count ? node->input[0] : NULL;
}

/* Whether that output is that input, behind Identity nodes. */
static bool stays(const struct names *body, const char *input, const char *output)
{
    for (int i = 0; output && i <= MOST_IDENTITIES; i++) {
        if (strcmp(output, input) == 0)
            return true;
        output = name_before(body, output, "Identity", 1);
    }
    return false;
}

/* Whether a chain of appends leads from that input to that output, and nothing else reads it. */
static bool only_grows(const struct names *body, const char *input, const char *output)
{
    for (const struct name *name; output && (name = names_find(body, output)) && name->uses == 1;) {
        if (strcmp(output, input) == 0)
            return true;

        const char *shorter = name_before(body, output, "SequenceInsert", 2);
        output = shorter ? shorter : name_before(body, output, "Identity", 1);
    }
    return false;
}

/* The body's inputs */

/* The trip's number and the condition have rank 1 if the body says so. */
static struct value *as_declared(struct graph *body, struct value *x, const Onnx__ValueInfo *input)
{
    const Onnx__TensorType *type = onnx_tensor_type(input);
    return type && type->shape && type->shape->n_dim == 1 ? insert_axis(body, x, 0) : x;
}

static struct value *carry_in(struct loop_build *build, const struct carried *carried)
{
    struct graph *body = build->body;
    if (carried->stays)
        return capture_value(body, build->graph, carried->initial);
    if (!carried->is_container)
        return loop_carry(body, carried->initial, carried->varying_axes);
    if (carried->only_grows)
        return container_value(body, container_of_list(body, carried->type.dtype, NULL, 0));

    struct container initial = container_from(build->graph, carried->initial);
    struct value *const *outer = container_pack(build->graph, &initial);
    struct value *parts[PART_COUNT];
    for (int i = 0; i < PART_COUNT; i++)
        parts[i] = loop_carry(body, outer[i], 1U << 0);
    return container_value(body, container_of_parts(body, carried->type, parts));
}

static struct value *walk_in(struct loop_build *build, const struct walked *walked)
{
    struct graph *body = build->body;
    struct value *source = capture_value(body, build->graph, walked->source);
    const struct dim *position = loop_trip(body);
    if (as_container(source))
        return container_item(body, as_container(source), position);
    if (walked->axis == WHOLE || !graph_is_ok(body))
        return source;

    if (walked->is_reversed)
        position = dim_sub(body->dims, source->shape.at[walked->axis],
                           dim_add(body->dims, position, &dim_one));
    return drop_axes(body, build_slice(body, source, walked->axis, position, &dim_one, 1),
                     1U << walked->axis);
}

/* Returns the condition that the next trip depends on. */
static struct value *import_body(struct loop_build *build)
{
    const struct loop *loop = build->loop;
    struct value *first =
        loop->condition ? loop->condition : graph_scalar(build->graph, DT_BOOL, 1);
    struct graph *body = build->body = subgraph_create(build->graph);

    struct value *condition = loop_carry(body, first, 0);
    if (loop->is_onnx_loop) {
        Onnx__ValueInfo *const *declared = loop->body->graph->input;
        build->inputs[0] = as_declared(body, graph_size(body, loop_trip(body)), declared[0]);
        build->inputs[1] = as_declared(body, graph_scalar(body, DT_BOOL, 1), declared[1]);
    }
    for (size_t i = 0; i < loop->carried_count; i++)
        build->carried_in[i] = carry_in(build, &build->carried[i]);
    for (size_t i = 0; i < loop->walked_count; i++)
        build->carried_in[loop->carried_count + i] = walk_in(build, &loop->walked[i]);

    add_body(build->loader, body, loop->body, build->inputs, build->outputs);
    return loop->is_onnx_loop ? build->outputs[0] : condition;
}

/* Returns whether what is assumed of the value had to be widened. */
static bool widen_carried(struct loop_build *build, size_t index)
{
    struct carried *carried = &build->carried[index];
    struct value *in = build->carried_in[index], *out = build->carried_out[index];
    const struct carried before = *carried;
    if (carried->stays)
        return false;

    if (carried->is_container || as_container(out)) {
        struct container_type type = container_from(build->body, out).type;
        carried->type = join_types(build->body, carried->type, type_outside(build->body, type));
        carried->is_container = true;

        bool is_same = before.is_container && carried->type.shape.rank == before.type.shape.rank;
        for (int axis = 0; is_same && axis < before.type.shape.rank; axis++)
            is_same = carried->type.shape.at[axis] == before.type.shape.at[axis];
        return !is_same && !carried->only_grows;
    }

    for (int axis = 0; axis < in->shape.rank && in->shape.rank == out->shape.rank; axis++)
        if (in->shape.at[axis] != out->shape.at[axis])
            carried->varying_axes |= 1U << axis;
    return carried->varying_axes != before.varying_axes;
}

/* The body's outputs */

static struct value *require_tensor(struct graph *body, struct value *value, const char *what)
{
    return as_container(value) ? graph_fail(body, ST_INVALID, "%s must be a tensor", what) : value;
}

static void add_body_outputs(struct loop_build *build, struct value *condition)
{
    const struct loop *loop = build->loop;
    struct graph *body = build->body;
    condition = require_tensor(body, condition, "its condition");
    add_outputs(body, build_reshape(body, condition, &(struct dims){0}), 1);

    for (size_t i = 0; i < loop->carried_count; i++) {
        struct value *out = build->carried_out[i];
        if (build->carried[i].is_container)
            out = container_value(body, container_from(body, out));
        if (!build->carried[i].only_grows && !build->carried[i].stays)
            add_outputs(body, out, PART_COUNT);
    }

    for (size_t i = 0; i < loop->carried_count; i++)
        if (build->carried[i].only_grows)
            add_outputs(body, build->carried_out[i], PART_PRESENCE);

    for (size_t i = loop->carried_count; i < build->result_count && graph_is_ok(body); i++) {
        struct value *out = require_tensor(body, build->carried_out[i], "what a trip gives");
        struct value *part =
            loop->gives_sequences
                ? container_value(body, container_of_list(body, out->dtype, &out, 1))
                : insert_axis(body, out, 0);
        add_outputs(body, part, PART_PRESENCE);
    }
}

/* The sequence whose elements and sizes a loop has joined. */
static struct container take_joined(struct graph *graph, struct container_type type,
                                    struct value ***tensors)
{
    struct value *parts[] = {(*tensors)[0], (*tensors)[1], graph_scalar(graph, DT_BOOL, 1)};
    *tensors += PART_PRESENCE;
    return container_of_parts(graph, type, parts);
}

/* `tensors` are the loop's results after its condition, in the order of the body's outputs. */
static void take_results(const struct loop_build *build, struct value **tensors,
                         struct value **results)
{
    const struct loop *loop = build->loop;
    struct graph *graph = build->graph;
    for (size_t i = 0; i < loop->carried_count; i++) {
        const struct carried *carried = &build->carried[i];
        if (carried->stays) {
            results[i] = carried->initial;
        } else if (!carried->is_container) {
            results[i] = *tensors++;
        } else if (!carried->only_grows) {
            results[i] = container_value(graph, container_of_parts(graph, carried->type, tensors));
            tensors += PART_COUNT;
        }
    }

    for (size_t i = 0; i < loop->carried_count; i++) {
        if (!build->carried[i].only_grows)
            continue;
        struct container *initial = as_container(build->carried[i].initial);
        struct container added = take_joined(graph, build->carried[i].type, &tensors);
        const struct dim *end = container_length(graph, initial);
        results[i] = container_value(
            graph, end == &dim_zero ? added : container_splice(graph, initial, end, end, &added));
    }

    for (size_t i = loop->carried_count; i < build->result_count; i++) {
        const struct value *out = build->carried_out[i];
        struct container_type type = {.dtype = out->dtype, .shape = out->shape};
        results[i] = loop->gives_sequences
                         ? container_value(
                               graph, take_joined(graph, type_outside(build->body, type), &tensors))
                         : *tensors++;
    }
}

static bool begin_build(struct loop_build *build)
{
    const struct loop *loop = build->loop;
    const Onnx__Graph *source = loop->body->graph;
    struct graph *graph = build->graph;
    build->carried = graph_alloc(graph, loop->carried_count, sizeof *build->carried);
    build->inputs = graph_alloc(graph, source->n_input, sizeof *build->inputs);
    build->outputs = graph_alloc(graph, source->n_output, sizeof *build->outputs);
    if (!build->carried || !build->inputs || !build->outputs || !graph_is_ok(graph))
        return false;

    size_t first_in = loop->is_onnx_loop ? 2 : 0, first_out = loop->is_onnx_loop ? 1 : 0;
    build->carried_in = build->inputs + first_in;
    build->carried_out = build->outputs + first_out;
    build->result_count = source->n_output - first_out;

    for (size_t i = 0; i < loop->carried_count; i++) {
        bool is_container = as_container(loop->carried[i]);
        const char *input = source->input[first_in + i]->name;
        const char *output = source->output[first_out + i]->name;
        bool is_handed_on = stays(loop->body, input, output);
        build->carried[i] = (struct carried){
            .initial = loop->carried[i],
            .type = container_from(graph, loop->carried[i]).type,
            .is_container = is_container,
            .only_grows = is_container && !is_handed_on && only_grows(loop->body, input, output),
            .stays = is_handed_on,
        };
    }
    return true;
}

void add_loop(struct onnx_loader *loader, const struct loop *loop, struct value **results)
{
    struct graph *graph = loader->graph;
    struct loop_build build = {.loader = loader, .graph = graph, .loop = loop};
    if (!begin_build(&build))
        return;

    struct value *condition;
    for (bool has_widened = true; has_widened;) {
        if (build.body)
            subgraph_discard(build.body);
        condition = import_body(&build);

        has_widened = false;
        for (size_t i = 0; i < loop->carried_count && graph_is_ok(build.body); i++)
            has_widened |= widen_carried(&build, i);
        if (!subgraph_is_ok(build.body))
            return;
    }

    add_body_outputs(&build, condition);
    struct value **tensors =
        graph_alloc(graph, build.body->contract->output_count, sizeof *tensors);
    if (tensors)
        build_loop(graph, loop->limit, build.body, tensors);
    if (tensors && graph_is_ok(graph))
        take_results(&build, tensors + 1, results);
}

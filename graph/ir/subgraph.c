#include "graph/ir/subgraph.h"

#include "base/macros.h"
#include "graph/ir/build.h"

/* An input of a subgraph, and what the caller passes for it. */
struct argument {
    struct value *outer, *inner;
};

struct graph *subgraph_create(struct graph *outer)
{
    struct graph *graph = graph_is_ok(outer) ? graph_create(NULL) : NULL;
    if (!graph) {
        graph_fail(outer, ST_UNAVAILABLE, "out of memory");
        return outer;
    }

    graph->outer = outer;
    graph->next_sibling = outer->subgraphs;
    outer->subgraphs = graph;

    graph->scope = outer->scope;
    graph->dims = outer->dims;
    graph->first_segment = dim_table_add_segment(graph->dims);
    graph->trip = late_size_symbol(graph, graph->first_segment);
    return graph;
}

void subgraph_discard(struct graph *graph)
{
    graph->outer->subgraphs = graph->next_sibling;
    graph_destroy(graph);
}

bool subgraph_is_ok(struct graph *graph)
{
    if (!graph_is_ok(graph) && graph->outer && graph_is_ok(graph->outer))
        graph->outer->status = graph_status(graph, &graph->outer->error);
    return graph_is_ok(graph);
}

/* Inputs */

static struct argument *add_argument(struct graph *graph, struct value *outer,
                                     const struct dims *shape)
{
    size_t count = graph->contract->input_count;
    struct argument *argument = graph_alloc(graph, 1, sizeof *argument);
    struct argument **list = arena_grow(&graph->arena, graph->arguments, count, sizeof *list);
    if (!list)
        graph_fail(graph, ST_UNAVAILABLE, "out of memory");
    if (!argument || !list || !graph_is_ok(graph))
        return NULL;

    graph->arguments = list;
    list[count] = argument;
    *argument =
        (struct argument){outer, graph_input(graph, value_name(outer), outer->dtype, shape)};
    return graph_is_ok(graph) ? argument : NULL;
}

static bool is_passed(const void *argument, const void *outer)
{
    return ((const struct argument *)argument)->outer == outer;
}

/* What is known without running is made anew, and only the rest is passed. */
static struct argument *capture(struct graph *graph, struct value *outer)
{
    if (outer->kind == VALUE_COMPUTED || outer->kind == VALUE_INPUT) {
        struct argument *argument = add_argument(graph, outer, &outer->shape);
        if (argument) {
            argument->inner->contents = outer->contents;
            argument->inner->resolved =
                outer->resolved ? subgraph_capture(graph, graph->outer, outer->resolved) : NULL;
        }
        return argument;
    }

    struct shape shape = dims_evaluate(&outer->shape, NULL);
    struct value *inner = outer->kind == VALUE_SIZES
                              ? graph_sizes(graph, outer->dtype, &shape, outer->contents)
                              : graph_view_of(graph, outer, outer->view);
    inner->name = outer->name;

    struct argument *argument = graph_alloc(graph, 1, sizeof *argument);
    if (argument)
        *argument = (struct argument){outer, inner};
    return argument;
}

struct value *subgraph_capture(struct graph *graph, struct graph *home, struct value *value)
{
    if (graph == home)
        return value;

    value = subgraph_capture(graph->outer, home, value);
    if (!graph_is_ok(graph->outer))
        graph->status = graph_status(graph->outer, &graph->error);
    if (!graph_is_ok(graph))
        return &graph->dummy;

    uint64_t hash = hash_bytes(0, &value, sizeof value);
    struct argument *argument = table_find(&graph->captures, hash, is_passed, value);
    if (argument)
        return argument->inner;

    argument = capture(graph, value);
    if (!argument || !table_add(&graph->captures, &graph->arena, hash, argument))
        return graph_fail(graph, ST_UNAVAILABLE, "out of memory");
    return argument->inner;
}

struct value *loop_carry(struct graph *body, struct value *initial, unsigned varying_axes)
{
    struct dims shape = initial->shape;
    for (int axis = 0; axis < shape.rank && graph_is_ok(body); axis++)
        if (varying_axes >> axis & 1)
            shape.at[axis] = late_size_symbol(body, body->first_segment);

    struct argument *argument = add_argument(body, initial, &shape);
    body->carried_count += argument != NULL;
    return argument ? argument->inner : &body->dummy;
}

const struct dim *loop_trip(const struct graph *body)
{
    return body->trip ? body->trip : &dim_zero;
}

/* Calling */

/* `attrs.late` has the outputs' shapes, since they hold symbols that are made only once. */
static void call_infer(struct graph *graph, struct node *node)
{
    const struct terminal *results = node->attrs.late->results;
    for (int i = 0; i < node->out_count; i++)
        node_set_output(graph, node, i, results[i].dtype, &results[i].shape);
}

static const char *call_label(const struct node *node)
{
    return node->attrs.late->trip ? "loop" : "if";
}

static const struct op op_call = {
    .name = "call",
    .attrs_bytes = sizeof(struct late *),
    .infer = call_infer,
    .follow = follow_none,
    .label = call_label,
    .starts_segment = true,
    .precision.narrowing = NARROW_AS_WRITTEN,
};

/* Attributes for a call of these bodies, with the results that the first gives. */
static struct late *begin_call(struct graph *graph, struct graph *const *bodies, int body_count)
{
    for (int i = 0; i < body_count; i++) {
        graph_sweep(bodies[i]);
        subgraph_is_ok(bodies[i]);
    }
    struct late *late = late_create(graph);
    if (!late)
        return NULL;

    const struct contract *first = bodies[0]->contract;
    late->results = ARENA_NEW(&graph->contract->arena, struct terminal, first->output_count);
    if (!late->results) {
        graph_fail(graph, ST_UNAVAILABLE, "out of memory");
        return NULL;
    }
    for (size_t i = 0; i < first->output_count; i++)
        late->results[i] = first->outputs[i];

    int input = 1;
    for (; late->body_count < body_count; late->body_count++) {
        struct graph *body = bodies[late->body_count];
        late->bodies[late->body_count] = (struct body){body, .first_input = input};
        input += (int)body->contract->input_count;
    }
    return late;
}

/* A capture of which the body reads only the shape is left out. */
static void add_call(struct graph *graph, struct value *first, struct late *late,
                     struct value **results)
{
    const struct body *last = &late->bodies[late->body_count - 1];
    int in_count = last->first_input + (int)last->graph->contract->input_count;
    int out_count = (int)last->graph->contract->output_count;
    struct value **inputs = graph_alloc(graph, (size_t)in_count, sizeof *inputs);
    if (!inputs)
        return;

    inputs[0] = first;
    for (const struct body *body = late->bodies; body <= last; body++) {
        for (int i = 0; i < (int)body->graph->contract->input_count; i++) {
            const struct argument *argument = body->graph->arguments[i];
            if (i < late->carried_count || argument->inner->uses > 0)
                inputs[body->first_input + i] = argument->outer;
        }
    }

    struct value *result = graph_add(graph, &(struct node){.op = &op_call,
                                                           .in = inputs,
                                                           .in_count = in_count,
                                                           .attrs.late = late,
                                                           .optional_outputs = ALL_OPERANDS,
                                                           .out_count = out_count});
    for (int i = 0; i < out_count && graph_is_ok(graph); i++)
        results[i] = result->producer->out[i];
}

static void require_alike(struct graph *graph, const struct terminal *a, const struct terminal *b,
                          const char *what)
{
    if (a->dtype != b->dtype || a->shape.rank != b->shape.rank)
        graph_fail(graph, a->dtype != b->dtype ? ST_INVALID : ST_UNSUPPORTED,
                   "%s %s %s and %s %s, but only one datatype and one rank are supported", what,
                   dtype_name(a->dtype), dims_text(&a->shape).text, dtype_name(b->dtype),
                   dims_text(&b->shape).text);
}

static void fill_with_dummies(struct graph *graph, const struct graph *body, struct value **results)
{
    for (size_t i = 0; body != graph && i < body->contract->output_count; i++)
        results[i] = &graph->dummy;
}

void build_if(struct graph *graph, struct value *condition, struct graph *then,
              struct graph *otherwise, struct value **results)
{
    fill_with_dummies(graph, then, results);
    struct late *late = begin_call(graph, (struct graph *[]){then, otherwise}, 2);
    const struct dim *truth = condition->contents ? condition->contents[0] : NULL;

    for (size_t i = 0; late && i < then->contract->output_count && graph_is_ok(graph); i++) {
        struct dims *shape = &late->results[i].shape;
        const struct terminal *other = &otherwise->contract->outputs[i];
        require_alike(graph, &late->results[i], other, "its branches give");

        for (int axis = 0; axis < shape->rank && graph_is_ok(graph); axis++) {
            const struct dim *a = shape->at[axis], *b = other->shape.at[axis];
            bool is_known = subgraph_shares(then, a) && subgraph_shares(otherwise, b);
            if (!is_known || (a != b && !truth))
                shape->at[axis] = late_size_symbol(graph, late->segment);
            else if (a != b)
                shape->at[axis] =
                    dim_max(graph->dims, dim_select(graph->dims, truth, a, b), &dim_zero);
        }
    }
    if (late && graph_is_ok(graph))
        add_call(graph, condition, late, results);
}

static bool is_true(const struct value *truth)
{
    return truth->contents && truth->contents[0] == &dim_one;
}

/* NULL unless it is known beforehand. */
static const struct dim *count_trips(const struct value *limit, const struct late *late)
{
    const struct graph *body = late->bodies[0].graph;
    bool is_known = late->never_breaks && is_true(body->arguments[0]->outer) && limit->contents;
    return is_known ? dim_max(body->dims, limit->contents[0], &dim_zero) : NULL;
}

static void shape_carried(struct graph *graph, struct late *late, const struct terminal *input,
                          struct terminal *result)
{
    const struct graph *body = late->bodies[0].graph;
    require_alike(graph, input, result, "a value that it carries is");

    for (int axis = 0; axis < input->shape.rank && graph_is_ok(graph); axis++) {
        if (!subgraph_shares(body, input->shape.at[axis]))
            result->shape.at[axis] = late_size_symbol(graph, late->segment);
        else if (result->shape.at[axis] != input->shape.at[axis])
            graph_fail(graph, ST_INTERNAL, "a value that it carries changes its shape");
    }
}

static void shape_joined(struct graph *graph, struct late *late, const struct dim *trips,
                         struct dims *shape)
{
    const struct graph *body = late->bodies[0].graph;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (!subgraph_shares(body, shape->at[axis]) || (axis == 0 && !trips))
            shape->at[axis] = late_size_symbol(graph, late->segment);
        else /* with no trip, no guard has kept it from being negative */
            shape->at[axis] = dim_mul(graph->dims, axis == 0 ? trips : &dim_one,
                                      dim_max(graph->dims, shape->at[axis], &dim_zero));
    }
}

void build_loop(struct graph *graph, struct value *limit, struct graph *body,
                struct value **results)
{
    fill_with_dummies(graph, body, results);
    struct late *late = begin_call(graph, &body, 1);
    if (!late)
        return;

    late->trip = body->trip;
    late->carried_count = body->carried_count;
    late->never_breaks = is_true(body->outputs[0]) || body->outputs[0] == body->arguments[0]->inner;

    const struct dim *trips = count_trips(limit, late);
    for (int i = 0; i < (int)body->contract->output_count; i++) {
        if (i < late->carried_count)
            shape_carried(graph, late, &body->contract->inputs[i], &late->results[i]);
        else
            shape_joined(graph, late, trips, &late->results[i].shape);
    }
    if (graph_is_ok(graph))
        add_call(graph, limit, late, results);
}

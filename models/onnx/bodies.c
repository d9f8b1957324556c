#include "models/onnx/bodies.h"

struct names *find_body(struct import *import, const char *attribute, size_t input_count,
                        size_t output_count)
{
    const Onnx__Attribute *found = attribute_find(import, attribute, ONNX__ATTRIBUTE__TYPE__GRAPH);
    struct names *body = import->listed->branches;
    while (body && !(found && body->graph == found->g))
        body = body->next;

    if (!body || body->graph->n_input != input_count || body->graph->n_output != output_count)
        graph_fail(import->graph, ST_INVALID,
                   "'%s' must be a graph with %zu inputs and %zu outputs", attribute, input_count,
                   output_count);
    return graph_is_ok(import->graph) ? body : NULL;
}

void add_body(struct onnx_loader *loader, struct graph *graph, struct names *body,
              struct value *const *inputs, struct value **outputs)
{
    struct graph *outer = loader->graph;
    const char *scope = graph->scope;
    loader->graph = graph;

    forget_values(body, graph);
    for (size_t i = 0; i < body->graph->n_input && graph_is_ok(graph); i++)
        name_value(graph, names_find(body, body->graph->input[i]->name), inputs[i]);
    add_nodes(loader, body);

    graph->scope = scope;
    for (size_t i = 0; i < body->graph->n_output && graph_is_ok(graph); i++)
        outputs[i] = find_output(loader, body, i);
    loader->graph = outer;
}

void add_outputs(struct graph *subgraph, struct value *value, int part_count)
{
    struct container *container = as_container(value);
    struct value *const *parts = container ? container_pack(subgraph, container) : &value;
    for (int i = 0; i < (container ? part_count : 1) && graph_is_ok(subgraph); i++)
        graph_output(subgraph, value_name(value), parts[i]);
}

struct graph *counted_loop_create(struct graph *graph)
{
    struct value *truth = graph_scalar(graph, DT_BOOL, 1);
    struct graph *body = subgraph_create(graph);
    add_outputs(body, loop_carry(body, truth, 0), 1);
    return body;
}

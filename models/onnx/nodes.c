/* nodes.c: hands each node of a graph its inputs, runs its importer, and names its outputs. */
#include <string.h>

#include "base/macros.h"
#include "models/onnx/containers.h"
#include "models/onnx/lists.h"
#include "models/onnx/loader.h"

/* Calls and branches import a node many times over, so a small file could ask for any number. No
 * node that is imported once takes fewer bytes than this. */
#define FREE_NODES (1 << 18)
#define BYTES_PER_NODE 8

void forget_values(struct names *names, struct graph *home)
{
    names->home = home;
    for (struct name *name = names->all; name; name = name->next) {
        name->value = NULL;
        name->is_output = false;
    }
}

void name_value(struct graph *graph, struct name *name, struct value *value)
{
    if (!graph_is_ok(graph))
        return;

    name->value = value;
    if (!value->name)
        value->name = graph_text(graph, "%s", name->text);
}

static struct value *value_at_home(struct onnx_loader *loader, const struct names *names,
                                   struct name *name)
{
    struct graph *graph = names->home;
    const char *text = name->text;
    if (name->value)
        return name->value;
    if (!graph_is_ok(graph))
        return &graph->dummy;

    if (!name->initializer && name->producer == NO_NODE)
        return NULL;
    if (!name->initializer)
        return graph_fail(graph, ST_UNSUPPORTED,
                          "'%.200s' is an optional output of %s, and that one is not supported",
                          text, names->nodes[name->producer].node->op_type);
    if (name->initializer->data_type == ONNX_STRING) {
        struct value *strings = import_string_tensor(graph, name->initializer);
        name_value(graph, name, strings);
        return strings;
    }

    struct error cause;
    struct weight *weight = &name->weight;
    enum status status =
        weight->blob ? ST_OK : onnx_read_weight(&loader->onnx, name->initializer, weight, &cause);
    if (status != ST_OK)
        return graph_fail(graph, status, "%s", cause.text);

    struct value *value = graph_constant(graph, weight->dtype, &weight->shape, weight->blob);
    name_value(graph, name, value);
    return value;
}

struct value *find_value(struct onnx_loader *loader, const struct names *names, const char *text)
{
    struct name *name = names_find(names, text);
    if (!name)
        return find_value(loader, names->outer, text);

    struct value *value = value_at_home(loader, names, name);
    return value ? capture_value(loader->graph, names->home, value) : NULL;
}

struct value *find_output(struct onnx_loader *loader, const struct names *names, size_t output)
{
    const char *text = names->graph->output[output]->name;
    struct value *value = find_value(loader, names, text);
    return value ? value
                 : graph_fail(loader->graph, ST_INVALID, "its output '%.200s' has no value", text);
}

/* The inputs that may be sequences or optionals. */
static unsigned container_inputs(const struct onnx_op *op)
{
    static const struct {
        const char *name;
        unsigned inputs;
    } takers[] = {
        {"ConcatFromSequence", 1},
        {"Identity", 1},
        {"Loop", ALL_OPERANDS << 2},
        {"Optional", 1},
        {"OptionalGetElement", 1},
        {"OptionalHasElement", 1},
        {"SequenceAt", 1},
        {"SequenceErase", 1},
        {"SequenceInsert", 1},
        {"SequenceLength", 1},
        {"SequenceMap", ALL_OPERANDS},
    };
    for (size_t i = 0; i < COUNT_OF(takers); i++)
        if (strcmp(takers[i].name, op->name) == 0)
            return takers[i].inputs;
    return op == &onnx_call_op ? ALL_OPERANDS : 0;
}

static void collect_inputs(const struct names *names, const struct onnx_op *op,
                           struct import *import)
{
    const Onnx__Node *node = import->node;
    if (node->n_input < op->least_inputs || node->n_input > op->most_inputs) {
        graph_fail(import->graph, ST_INVALID, "it cannot have %zu inputs", node->n_input);
        return;
    }

    bool needs_all = op->most_inputs == ANY_NUMBER && op->least_inputs > 0;
    for (size_t i = 0; i < node->n_input; i++) {
        if (*node->input[i])
            import->in[i] = find_value(import->loader, names, node->input[i]);
        if (!import->in[i] && (i < op->least_inputs || needs_all))
            graph_fail(import->graph, ST_INVALID, "its input %zu is missing", i);
        if (as_container(import->in[i]) && !has_operand(container_inputs(op), (int)i))
            graph_fail(import->graph, ST_INVALID, "its input %zu must be a tensor", i);
    }
    if (op != &onnx_call_op)
        refuse_strings(import, op->name);
}

static void add_node(struct onnx_loader *loader, const struct names *names,
                     const struct listed_node *listed)
{
    const Onnx__Node *node = listed->node;
    struct graph *graph = loader->graph;
    const struct onnx_op *op = onnx_find_op(loader, node);
    graph->scope = graph_text(graph, "%s '%.200s'", node->op_type, onnx_node_name(node));
    if (++loader->imported_nodes > FREE_NODES + loader->onnx.file.size_bytes / BYTES_PER_NODE)
        graph_fail(graph, ST_TOO_LARGE, "the file's calls and branches unfold into too many nodes");
    if (!op) {
        graph_fail(graph, ST_UNSUPPORTED, "tensord lacks this op");
        return;
    }

    size_t room = op->most_inputs == ANY_NUMBER ? node->n_input : op->most_inputs;
    struct import import = {
        .graph = graph,
        .dims = graph->dims,
        .onnx = &loader->onnx,
        .plugins = loader->config->plugins,
        .node = node,
        .opset = loader->opset,
        .variant = op->variant,
        .in = graph_alloc(graph, room, sizeof *import.in),
        .in_count = node->n_input,
        .out = graph_alloc(graph, MAX(node->n_output, ALWAYS_OUTPUTS), sizeof *import.out),
        .loader = loader,
        .listed = listed,
    };
    if (import.in && import.out)
        collect_inputs(names, op, &import);
    if (!import.out || !graph_is_ok(graph))
        return;

    op->import(&import);
    attributes_check_all_read(&import);
    if (!import.out[0])
        graph_fail(graph, ST_INVALID, "it has no value");

    for (size_t i = 0; i < node->n_output; i++)
        if (import.out[i] && *node->output[i])
            name_value(graph, names_find(names, node->output[i]), import.out[i]);
}

void add_nodes(struct onnx_loader *loader, const struct names *names)
{
    for (size_t i = 0; i < names->order_count && graph_is_ok(loader->graph); i++)
        add_node(loader, names, names->order[i]);
}

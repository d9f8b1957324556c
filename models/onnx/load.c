/* load.c: turns an ONNX file into a graph, and that into a model. */
#include <inttypes.h>
#include <string.h>

#include "base/macros.h"
#include "models/model_ops.h"
#include "models/onnx/import.h"
#include "models/onnx/names.h"

/* Earlier opsets broadcast by other rules, and later ones may change what an op means. */
#define OLDEST_OPSET 7
#define NEWEST_OPSET 29

/* A second build uses the limits that the first learned, and rarely shows more. */
#define MOST_BUILDS 3

struct loader {
    struct onnx_file onnx;
    const struct model_config *config;
    struct names names;
    int64_t opset;
    struct graph *graph;
};

static void name_value(struct graph *graph, struct name *name, struct value *value)
{
    name->value = value;
    if (!value->name)
        value->name = graph_text(graph, "%s", name->text);
}

static struct value *find_value(struct loader *loader, const char *text)
{
    struct graph *graph = loader->graph;
    struct name *name = names_find(&loader->names, text);
    if (name->value)
        return name->value;

    if (!name->initializer) {
        const Onnx__Node *producer = loader->onnx.model->graph->node[name->producer];
        return graph_fail(graph, ST_UNSUPPORTED,
                          "'%.200s' is an optional output of %s, and that one is not supported",
                          text, producer->op_type);
    }

    struct error cause;
    struct weight *weight = &name->weight;
    enum status status =
        weight->blob ? ST_OK : onnx_read_weight(&loader->onnx, name->initializer, weight, &cause);
    if (status != ST_OK)
        return graph_fail(graph, status, "%s", cause.text);

    name_value(graph, name, graph_constant(graph, weight->dtype, &weight->shape, weight->blob));
    return name->value;
}

/* Inputs */

static const struct dim *input_dim(struct graph *graph, const Onnx__Dimension *dimension,
                                   const char *input, size_t axis)
{
    if (dimension->value_case == ONNX__DIMENSION__VALUE_DIM_VALUE && dimension->dim_value >= 0)
        return dim_constant(graph->dims, dimension->dim_value);

    /* Converters write these for sizes that have nothing to do with each other. */
    static const char *const blanks[] = {"", "?", "None", "-1"};
    bool is_named = dimension->value_case == ONNX__DIMENSION__VALUE_DIM_PARAM;
    for (size_t i = 0; i < COUNT_OF(blanks) && is_named; i++)
        is_named = strcmp(dimension->dim_param, blanks[i]) != 0;
    if (is_named)
        return graph_symbol(graph, dimension->dim_param);
    return graph_symbol(graph, graph_text(graph, "dimension %zu of %s", axis, input));
}

static enum status read_input_type(const Onnx__ValueInfo *input, enum dtype *dtype,
                                   struct error *err)
{
    const Onnx__TensorType *type = input->type ? input->type->tensor_type : NULL;
    if (!type)
        return fail(err, ST_UNSUPPORTED, "only tensors are supported, not sequences or maps");
    if (!type->shape)
        return fail(err, ST_UNSUPPORTED, "the file gives no shape for it, and its rank is needed");
    if (type->shape->n_dim > MAX_RANK)
        return fail(err, ST_UNSUPPORTED, "it has rank %zu, and the limit is %d", type->shape->n_dim,
                    MAX_RANK);
    return onnx_dtype(type->elem_type, dtype, err);
}

static void add_input(struct loader *loader, const Onnx__ValueInfo *input)
{
    struct graph *graph = loader->graph;
    struct name *name = names_find(&loader->names, input->name);
    if (name->initializer)
        return;
    graph->scope = graph_text(graph, "input '%.200s'", input->name);

    struct error cause;
    enum dtype dtype;
    enum status status = read_input_type(input, &dtype, &cause);
    if (status != ST_OK) {
        graph_fail(graph, status, "%s", cause.text);
        return;
    }

    const Onnx__Shape *declared = input->type->tensor_type->shape;
    struct dims shape = {.rank = (int)declared->n_dim};
    for (size_t i = 0; i < declared->n_dim; i++)
        shape.at[i] = input_dim(graph, declared->dim[i], input->name, i);
    if (require_sane_shape(graph, &shape))
        name_value(graph, name, graph_input(graph, input->name, dtype, &shape));
}

/* Nodes */

static void collect_inputs(struct loader *loader, const struct onnx_op *op, struct import *import)
{
    const Onnx__Node *node = import->node;
    if (node->n_input < op->least_inputs || node->n_input > op->most_inputs) {
        graph_fail(loader->graph, ST_INVALID, "it cannot have %zu inputs", node->n_input);
        return;
    }

    for (size_t i = 0; i < node->n_input; i++) {
        if (*node->input[i])
            import->in[i] = find_value(loader, node->input[i]);
        else if (i < op->least_inputs || op->most_inputs == ANY_NUMBER)
            graph_fail(loader->graph, ST_INVALID, "its input %zu is missing", i);
    }
}

static void add_node(struct loader *loader, const Onnx__Node *node)
{
    struct graph *graph = loader->graph;
    const struct onnx_op *op = onnx_find_op(node, loader->config->plugins);
    graph->scope = graph_text(graph, "%s '%.200s'", node->op_type, onnx_node_name(node));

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
        .out = graph_alloc(graph, node->n_output, sizeof *import.out),
    };
    if (import.in && import.out)
        collect_inputs(loader, op, &import);
    if (!import.out || !graph_is_ok(graph))
        return;

    op->import(&import);
    attributes_check_all_read(&import);
    if (!import.out[0])
        graph_fail(graph, ST_INVALID, "it has no value");

    for (size_t i = 0; i < node->n_output; i++)
        if (import.out[i] && *node->output[i])
            name_value(graph, names_find(&loader->names, node->output[i]), import.out[i]);
}

static void add_output(struct loader *loader, const Onnx__ValueInfo *output)
{
    struct graph *graph = loader->graph;
    graph->scope = graph_text(graph, "output '%.200s'", output->name);

    for (size_t i = 0; i < graph->contract->output_count; i++)
        if (strcmp(graph->contract->outputs[i].name, output->name) == 0)
            graph_fail(graph, ST_INVALID, "the graph lists it twice");
    graph_output(graph, output->name, find_value(loader, output->name));
}

/* The model */

/* Replaces the loader's graph by a new build. */
static enum status build_graph(struct loader *loader, struct error *err)
{
    struct graph *earlier = loader->graph;
    struct graph *graph = loader->graph = graph_create(earlier);
    graph_destroy(earlier);
    if (!graph)
        return fail_no_memory(err);

    for (struct name *name = loader->names.all; name; name = name->next)
        name->value = NULL;

    const Onnx__Graph *source = loader->onnx.model->graph;
    for (size_t i = 0; i < source->n_input && graph_is_ok(graph); i++)
        add_input(loader, source->input[i]);
    for (size_t i = 0; i < loader->names.order_count && graph_is_ok(graph); i++)
        add_node(loader, loader->names.order[i]);
    for (size_t i = 0; i < source->n_output && graph_is_ok(graph); i++)
        add_output(loader, source->output[i]);
    return graph_status(graph, err);
}

static enum status read_opset(const Onnx__Model *model, int64_t *opset, struct error *err)
{
    *opset = 0;
    for (size_t i = 0; i < model->n_opset_import; i++)
        if (onnx_is_standard_domain(model->opset_import[i]->domain))
            *opset = model->opset_import[i]->version;

    if (*opset == 0)
        return fail(err, ST_INVALID, "the file names no opset; it may be truncated");
    if (*opset < OLDEST_OPSET || *opset > NEWEST_OPSET)
        return fail(err, ST_UNSUPPORTED,
                    "the model has opset %" PRId64 ", but only %d to %d are supported", *opset,
                    OLDEST_OPSET, NEWEST_OPSET);
    return ST_OK;
}

static enum status import_model(struct loader *loader, struct error *err)
{
    const Onnx__Model *model = loader->onnx.model;
    TRY(onnx_check_ops(model->graph, loader->config->plugins, err));
    TRY(read_opset(model, &loader->opset, err));
    if (model->graph->n_output == 0)
        return fail(err, ST_INVALID, "the graph has no outputs");
    TRY(names_init(&loader->names, model->graph, err));

    int builds = 0;
    do
        TRY(build_graph(loader, err));
    while (loader->graph->has_new_limits && ++builds < MOST_BUILDS);
    return ST_OK;
}

enum status onnx_import(const char *path, const struct model_config *config, struct graph **out,
                        struct error *err)
{
    struct loader loader = {.config = config};
    TRY(onnx_file_open(&loader.onnx, path, err));
    enum status status = import_model(&loader, err);
    names_fini(&loader.names);
    onnx_file_close(&loader.onnx);

    if (status == ST_OK)
        *out = loader.graph;
    else
        graph_destroy(loader.graph);
    return status;
}

enum status model_load_onnx(const char *name, const char *path, const struct model_config *config,
                            struct model **out, struct error *err)
{
    struct graph *graph;
    struct program *program;
    TRY(onnx_import(path, config, &graph, err));
    TRY(program_compile(graph, config->devices, &program, err));
    return model_from_program(name, "onnx_onnxv1", program, config, out, err);
}

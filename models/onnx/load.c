/* load.c: turns an ONNX file into a graph, and that into a model. */
#include <inttypes.h>

#include "graph/ops/strings.h"
#include "models/loading/precision.h"
#include "models/model_ops.h"
#include "models/onnx/containers.h"
#include "models/onnx/loader.h"

/* Earlier opsets broadcast by other rules, and later ones may change what an op means. */
#define OLDEST_OPSET 7
#define NEWEST_OPSET 29

/* A second build uses the limits that the first learned, and rarely shows more. */
#define MOST_BUILDS 3

/* A build shows which axes belong together, and rarely do their ties show more. */
#define MOST_TYING_BUILDS 4

/* Inputs */

static enum status read_input_type(const Onnx__ValueInfo *input, enum dtype *dtype,
                                   struct error *err)
{
    const Onnx__TensorType *type = onnx_tensor_type(input);
    if (!type)
        return fail(err, ST_UNSUPPORTED, "only tensors are supported, not sequences or maps");
    if (!type->shape)
        return fail(err, ST_UNSUPPORTED, "the file gives no shape for it, and its rank is needed");
    if (type->shape->n_dim > MAX_RANK)
        return fail(err, ST_UNSUPPORTED, "it has rank %zu, and the limit is %d", type->shape->n_dim,
                    MAX_RANK);
    return onnx_any_dtype(type->elem_type, dtype, err);
}

static void add_input(struct onnx_loader *loader, const Onnx__ValueInfo *input)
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

    struct dims shape = free_axes_next_shape(&loader->axes, graph, onnx_tensor_type(input)->shape);
    if (!require_sane_shape(graph, &shape))
        return;

    struct value *value = graph_input(graph, input->name, dtype, &shape);
    if (input->type->optional_type)
        value =
            container_value(graph, optional_of(graph, value, graph_make_optional(graph, value)));
    name_value(graph, name, value);
}

/* Outputs */

static void add_output(struct onnx_loader *loader, const Onnx__ValueInfo *output)
{
    struct graph *graph = loader->graph;
    graph->scope = graph_text(graph, "output '%.200s'", output->name);

    struct name *name = names_find(&loader->names, output->name);
    if (name->is_output)
        graph_fail(graph, ST_INVALID, "the graph lists it twice");
    name->is_output = true;

    struct value *value = find_value(loader, &loader->names, output->name);
    struct container *container = as_container(value);
    if (container && container->type.is_optional_tensor)
        value = optional_tensor(graph, container);
    else if (container)
        value = graph_fail(graph, ST_UNSUPPORTED,
                           "only tensors are supported, since no API can carry a sequence");
    graph_output(graph, output->name, build_own_strings(graph, value));
}

static bool has_declared_ranks(const struct onnx_loader *loader)
{
    const Onnx__Graph *source = loader->onnx.model->graph;
    for (size_t i = 0; i < source->n_output; i++) {
        const Onnx__Type *type = source->output[i]->type;
        const Onnx__Shape *shape = type && type->tensor_type ? type->tensor_type->shape : NULL;
        if (shape && shape->n_dim != (size_t)loader->graph->outputs[i]->shape.rank)
            return false;
    }
    return true;
}

/* The model */

/* Replaces the loader's graph by a new build. */
static enum status build_graph(struct onnx_loader *loader, struct error *err)
{
    struct graph *earlier = loader->graph;
    struct graph *graph = loader->graph = graph_create(earlier);
    graph_destroy(earlier);
    if (!graph)
        return fail_no_memory(err);

    loader->imported_nodes = 0;
    forget_values(&loader->names, graph);
    free_axes_start_build(&loader->axes, graph);
    const Onnx__Graph *source = loader->onnx.model->graph;
    for (size_t i = 0; i < source->n_input && graph_is_ok(graph); i++)
        add_input(loader, source->input[i]);
    add_nodes(loader, &loader->names);
    for (size_t i = 0; i < source->n_output && graph_is_ok(graph); i++)
        add_output(loader, source->output[i]);
    return graph_status(graph, err);
}

/* Where an If made us choose, the branch that the rest of the file fits is the one that is meant.
 */
static enum status build_first_graph(struct onnx_loader *loader, struct error *err)
{
    for (int attempt = 0;; attempt++) {
        if (loader->has_chosen) {
            graph_destroy(loader->graph);
            loader->graph = NULL;
        }

        loader->prefers_else = attempt == 1;
        enum status status = build_graph(loader, err);
        if (!loader->has_chosen || attempt == 2 || (status == ST_OK && has_declared_ranks(loader)))
            return status;
    }
}

/* A file that does not build while some of its names stand for several sizes gets one for each. */
static enum status build_and_tie_axes(struct onnx_loader *loader, struct error *err)
{
    for (int builds = 1;; builds++) {
        enum status status = build_first_graph(loader, err);
        if (status == ST_UNAVAILABLE)
            return status;

        bool has_tied = free_axes_tie_aligned(&loader->axes, loader->graph);
        if (has_tied ? builds == MOST_TYING_BUILDS : status != ST_OK)
            has_tied |= free_axes_tie_all(&loader->axes);
        if (!has_tied)
            return graph_status(loader->graph, err);
    }
}

/* XGBoost's exporter writes such files, and names no opset for the standard ops, or any. */
static bool has_only_ml_ops(const Onnx__Graph *graph)
{
    for (size_t i = 0; i < graph->n_node; i++)
        if (strcmp(graph->node[i]->domain, ONNX_ML_DOMAIN) != 0)
            return false;
    return graph->n_node > 0;
}

static enum status read_opset(const Onnx__Model *model, int64_t *opset, struct error *err)
{
    *opset = NEWEST_OPSET;
    if (model->n_opset_import > 0 && model->n_functions == 0 && has_only_ml_ops(model->graph))
        return ST_OK;

    *opset = 0;
    for (size_t i = 0; i < model->n_opset_import; i++)
        if (onnx_is_standard_domain(model->opset_import[i]->domain))
            *opset = model->opset_import[i]->version;

    if (*opset == 0)
        return fail(err, ST_INVALID, "the file names no opset; it may be truncated");
    if (*opset > 0 && *opset < OLDEST_OPSET)
        return fail(err, ST_UNSUPPORTED,
                    "the model has opset %" PRId64 ", but only %d to %d are supported; convert it: "
                    "python -c \"import onnx; onnx.save(onnx.version_converter.convert_version("
                    "onnx.load('old.onnx'), %d), 'new.onnx')\"",
                    *opset, OLDEST_OPSET, NEWEST_OPSET, OLDEST_OPSET);
    if (*opset < OLDEST_OPSET || *opset > NEWEST_OPSET)
        return fail(err, ST_UNSUPPORTED,
                    "the model has opset %" PRId64 ", but only %d to %d are supported", *opset,
                    OLDEST_OPSET, NEWEST_OPSET);
    return ST_OK;
}

static enum status import_model(struct onnx_loader *loader, struct error *err)
{
    const Onnx__Model *model = loader->onnx.model;
    TRY(functions_init(loader, err));
    TRY(onnx_check_ops(loader, err));
    TRY(read_opset(model, &loader->opset, err));
    if (model->graph->n_output == 0)
        return fail(err, ST_INVALID, "the graph has no outputs");
    TRY(names_init(&loader->names, model->graph, &loader->arena, err));
    TRY(free_axes_init(&loader->axes, &loader->names, &loader->arena, err));

    TRY(build_and_tie_axes(loader, err));
    for (int builds = 1; loader->graph->has_new_limits && builds < MOST_BUILDS; builds++)
        TRY(build_graph(loader, err));
    return ST_OK;
}

enum status onnx_import(const char *path, const struct model_config *config, struct graph **out,
                        struct error *err)
{
    struct onnx_loader loader = {.config = config};
    TRY(onnx_file_open(&loader.onnx, path, err));
    loader.onnx.refuses_external_data = config->refuses_external_data;

    enum status status = import_model(&loader, err);
    names_fini(&loader.names);
    functions_fini(&loader);
    for (struct read_tensor *read = loader.last_constant; read; read = read->earlier)
        blob_release(&read->weight.blob);
    arena_fini(&loader.arena);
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
    TRY(compile_in_precision(graph, config, &program, err));
    return model_from_program(name, "onnx_onnxv1", program, config, out, err);
}

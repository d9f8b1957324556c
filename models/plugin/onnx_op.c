/* onnx_op.c: checks an ONNX node against a plugin's op, and turns its attributes into the op's
 * parameters. The file will be gone when kernels read those, so lists and strings are copied. */
#include "models/plugin/onnx_op.h"

#include <inttypes.h>
#include <string.h>

#include "models/plugin/custom.h"

/* A copy that lasts as long as the model, or zeros if there are no `bytes`. */
static void *keep(struct graph *graph, const void *bytes, size_t size_bytes)
{
    void *copy = arena_calloc(&graph->contract->arena, 1, size_bytes);
    if (!copy)
        graph_fail(graph, ST_UNAVAILABLE, "out of memory");
    else if (bytes)
        memcpy(copy, bytes, size_bytes);
    return copy;
}

static void store_attribute(struct graph *graph, const Onnx__Attribute *given, void *field)
{
    switch (given->type) {
    case ONNX__ATTRIBUTE__TYPE__FLOAT:
        *(float *)field = given->f;
        break;
    case ONNX__ATTRIBUTE__TYPE__INT:
        *(int64_t *)field = given->i;
        break;
    case ONNX__ATTRIBUTE__TYPE__STRING:
        *(const char **)field = keep(graph, given->s, strlen(given->s) + 1);
        break;
    case ONNX__ATTRIBUTE__TYPE__FLOATS:
        *(struct tensord_floats *)field = (struct tensord_floats){
            keep(graph, given->floats, given->n_floats * sizeof *given->floats), given->n_floats};
        break;
    default: /* plugins_open() admits no other type */
        *(struct tensord_ints *)field = (struct tensord_ints){
            keep(graph, given->ints, given->n_ints * sizeof *given->ints), given->n_ints};
    }
}

static const void *read_parameters(struct import *import, const struct tensord_op *op)
{
    char *parameters = keep(import->graph, op->default_parameters, op->parameters_bytes);
    for (size_t i = 0; parameters && i < op->attribute_count; i++) {
        const struct tensord_attribute *attribute = &op->attributes[i];
        const Onnx__Attribute *given =
            attribute_find(import, attribute->name, (Onnx__Attribute__Type)attribute->type);
        if (given)
            store_attribute(import->graph, given, parameters + attribute->offset);
        else if (attribute->is_required)
            graph_fail(import->graph, ST_INVALID, "attribute '%s' is missing", attribute->name);
    }
    return parameters;
}

static void check_counts(struct import *import, const struct tensord_op *op)
{
    if (import->in_count > op->input_count)
        graph_fail(import->graph, ST_INVALID, "it has %zu inputs, and the op takes %" PRIu32,
                   import->in_count, op->input_count);
    if (import->node->n_output > op->output_count)
        graph_fail(import->graph, ST_INVALID, "it has %zu outputs, and the op gives %" PRIu32,
                   import->node->n_output, op->output_count);

    for (uint32_t i = 0; i < op->input_count - op->optional_input_count; i++)
        if (!import->in[i])
            graph_fail(import->graph, ST_INVALID, "its input %" PRIu32 " is missing", i);
}

static void import_custom(struct import *import)
{
    const Onnx__Node *node = import->node;
    const struct plugin_op *op = plugins_find(import->plugins, node->domain, node->op_type);
    check_counts(import, &op->definition);
    const void *parameters = read_parameters(import, &op->definition);
    attributes_check_all_read(import); /* a misspelt one is why inference would fail */
    if (!graph_is_ok(import->graph))
        return;

    struct value *out[PLUGIN_MAX_OPERANDS];
    build_custom(import->graph, op, parameters, import->in, out);
    for (size_t i = 0; i < node->n_output; i++)
        import->out[i] = out[i];
}

const struct onnx_op onnx_plugin_op = {.name = "plugin",
                                       .least_inputs = 1,
                                       .most_inputs = PLUGIN_MAX_OPERANDS,
                                       .import = import_custom};

/* functions.c: the functions that a file defines for itself. Each call is inlined. */
#include <string.h>

#include "models/onnx/loader.h"

static bool is_called_by(const void *entry, const void *key)
{
    const Onnx__Function *function = ((const struct local_function *)entry)->proto;
    const Onnx__Node *node = key;
    return strcmp(function->name, node->op_type) == 0 &&
           strcmp(function->domain, node->domain) == 0 &&
           strcmp(function->overload, node->overload) == 0;
}

static uint64_t hash_name(const char *name, const char *overload)
{
    return hash_bytes(hash_bytes(0, name, strlen(name)), overload, strlen(overload));
}

struct local_function *function_find(const struct onnx_loader *loader, const Onnx__Node *node)
{
    return table_find(&loader->function_table, hash_name(node->op_type, node->overload),
                      is_called_by, node);
}

/* NULL if memory runs out. */
static Onnx__ValueInfo **list_ports(struct arena *arena, char *const *names, size_t count)
{
    Onnx__ValueInfo *ports = ARENA_NEW(arena, Onnx__ValueInfo, count);
    Onnx__ValueInfo **list = ports ? ARENA_NEW(arena, Onnx__ValueInfo *, count) : NULL;
    for (size_t i = 0; list && i < count; i++) {
        ports[i].name = names[i];
        list[i] = &ports[i];
    }
    return list;
}

static enum status add_function(struct onnx_loader *loader, struct local_function *function,
                                const Onnx__Function *proto, struct error *err)
{
    struct arena *arena = &loader->arena;
    function->proto = proto;
    function->body = (Onnx__Graph){
        .n_node = proto->n_node,
        .node = proto->node,
        .n_input = proto->n_input,
        .input = list_ports(arena, proto->input, proto->n_input),
        .n_output = proto->n_output,
        .output = list_ports(arena, proto->output, proto->n_output),
    };
    if (!function->body.input || !function->body.output ||
        !table_add(&loader->function_table, arena, hash_name(proto->name, proto->overload),
                   function))
        return fail_no_memory(err);

    enum status status = names_init(&function->names, &function->body, arena, err);
    if (status != ST_OK)
        error_prefix(err, "function '%.200s'", proto->name);
    return status;
}

enum status functions_init(struct onnx_loader *loader, struct error *err)
{
    const Onnx__Model *model = loader->onnx.model;
    loader->functions = ARENA_NEW(&loader->arena, struct local_function, model->n_functions);
    if (!loader->functions)
        return fail_no_memory(err);

    for (size_t i = 0; i < model->n_functions; i++)
        TRY(add_function(loader, &loader->functions[i], model->functions[i], err));
    return ST_OK;
}

void functions_fini(struct onnx_loader *loader)
{
    for (size_t i = 0; loader->functions && i < loader->onnx.model->n_functions; i++)
        names_fini(&loader->functions[i].names);
}

static const Onnx__Attribute *find_named(Onnx__Attribute *const *list, size_t count,
                                         const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(list[i]->name, name) == 0)
            return list[i];
    return NULL;
}

const Onnx__Attribute *resolve_attribute(const struct function_call *call,
                                         const Onnx__Attribute *attribute)
{
    if (!attribute || !call || !*attribute->ref_attr_name)
        return attribute;

    const char *name = attribute->ref_attr_name;
    const Onnx__Function *proto = call->function->proto;
    const Onnx__Attribute *given = resolve_attribute(
        call->caller, find_named(call->node->attribute, call->node->n_attribute, name));
    return given ? given : find_named(proto->attribute_proto, proto->n_attribute_proto, name);
}

static void inline_call(struct import *import, struct local_function *function,
                        const struct function_call *call)
{
    struct onnx_loader *loader = import->loader;
    const char *scope = import->graph->scope;
    forget_values(&function->names, import->graph);
    for (size_t i = 0; i < import->in_count; i++)
        names_find(&function->names, function->proto->input[i])->value = import->in[i];

    function->is_running = true;
    loader->call = call;
    add_nodes(loader, &function->names);
    loader->call = call->caller;
    function->is_running = false;

    import->graph->scope = scope;
    for (size_t i = 0; i < import->node->n_output; i++)
        if (i == 0 || *import->node->output[i])
            import->out[i] = find_output(loader, &function->names, i);
}

static void import_call(struct import *import)
{
    const Onnx__Node *node = import->node;
    const struct function_call *caller = import->loader->call;
    struct local_function *function = function_find(import->loader, node);
    struct function_call call = {node, function, caller, caller ? caller->depth + 1 : 1};

    /* What they mean is up to the function's nodes. */
    for (size_t i = 0; i < node->n_attribute; i++)
        attribute_ignore(import, node->attribute[i]->name);

    if (function->is_running || call.depth > MAX_CALL_DEPTH)
        graph_fail(import->graph, ST_INVALID,
                   "its function calls itself, or calls nest over %d deep", MAX_CALL_DEPTH);
    else if (node->n_input > function->proto->n_input || node->n_output > function->proto->n_output)
        graph_fail(import->graph, ST_INVALID, "it has more inputs or outputs than its function");
    else
        inline_call(import, function, &call);
}

const struct onnx_op onnx_call_op = {
    .name = "call", .most_inputs = ANY_NUMBER, .import = import_call};

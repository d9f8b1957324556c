/* families.c: finds an ONNX op among the tables of importers. */
#include <string.h>

#include "models/onnx/import.h"
#include "models/plugin/onnx_op.h"

const struct onnx_family onnx_families[] = {
    {"Elementwise", "", onnx_math_ops},
    {"Activations", "", onnx_activation_ops},
    {"Reductions", "", onnx_reduce_ops},
    {"Shapes and constants", "", onnx_shape_ops},
    {"Indexing", "", onnx_index_ops},
    {"Arranging", "", onnx_arrange_ops},
    {"Products", "", onnx_product_ops},
    {"Normalization", "", onnx_norm_ops},
    {"Attention", "", onnx_attention_ops},
    {"Windows", "", onnx_window_ops},
    {"Resizing", "", onnx_resize_ops},
    {"Quantization", "", onnx_quantize_ops},
    {"Control", "", onnx_branch_ops},
    {"ONNX Runtime's", "com.microsoft", onnx_microsoft_ops},
    {0},
};

bool onnx_is_standard_domain(const char *domain)
{
    return !*domain || strcmp(domain, "ai.onnx") == 0;
}

const struct onnx_op *onnx_find_op(const Onnx__Node *node, const struct plugin_set *plugins)
{
    if (plugins_find(plugins, node->domain, node->op_type))
        return &onnx_plugin_op;

    const char *domain = onnx_is_standard_domain(node->domain) ? "" : node->domain;
    for (const struct onnx_family *family = onnx_families; family->title; family++)
        for (const struct onnx_op *op = family->ops; op->name; op++)
            if (strcmp(op->name, node->op_type) == 0 && strcmp(family->domain, domain) == 0)
                return op;
    return NULL;
}

/* Adds " NAME," for each op that is not in the list yet. The reader has bounded the depth. */
static void list_missing_ops(const Onnx__Graph *graph, const struct plugin_set *plugins,
                             struct error *list)
{
    for (size_t i = 0; i < graph->n_node; i++) {
        const Onnx__Node *node = graph->node[i];
        if (!onnx_find_op(node, plugins)) {
            struct error entry;
            error_set(&entry, " %.60s%s%.60s,", node->domain, *node->domain ? "." : "",
                      node->op_type);
            if (!strstr(list->text, entry.text))
                error_append(list, "%s", entry.text);
        }

        for (size_t j = 0; j < node->n_attribute; j++)
            if (node->attribute[j]->g)
                list_missing_ops(node->attribute[j]->g, plugins, list);
    }
}

enum status onnx_check_ops(const Onnx__Graph *graph, const struct plugin_set *plugins,
                           struct error *err)
{
    struct error list = {""};
    list_missing_ops(graph, plugins, &list);
    if (!*list.text)
        return ST_OK;
    return fail(err, ST_UNSUPPORTED, "it uses ops that tensord lacks:%.*s",
                (int)strlen(list.text) - 1, list.text);
}

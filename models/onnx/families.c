/* families.c: finds an ONNX op among the tables of importers. */
#include <string.h>

#include "models/onnx/loader.h"
#include "models/plugin/onnx_op.h"

const struct onnx_family onnx_families[] = {
    {"Elementwise", "", onnx_math_ops},
    {"Activations", "", onnx_activation_ops},
    {"Reductions", "", onnx_reduce_ops},
    {"Shapes and constants", "", onnx_shape_ops},
    {"Indexing", "", onnx_index_ops},
    {"Selecting", "", onnx_select_ops},
    {"Arranging", "", onnx_arrange_ops},
    {"Products", "", onnx_product_ops},
    {"Normalization", "", onnx_norm_ops},
    {"Attention", "", onnx_attention_ops},
    {"Windows", "", onnx_window_ops},
    {"Resizing", "", onnx_resize_ops},
    {"Signals", "", onnx_signal_ops},
    {"Random numbers", "", onnx_random_ops},
    {"Strings", "", onnx_string_ops},
    {"Quantization", "", onnx_quantize_ops},
    {"Control", "", onnx_branch_ops},
    {"Sequences and optionals", "", onnx_sequence_ops},
    {"ONNX Runtime's", "com.microsoft", onnx_microsoft_ops},
    {"Words", "com.microsoft", onnx_tokenizer_ops},
    {"Trees", ONNX_ML_DOMAIN, onnx_tree_ops},
    {"Linear models and SVMs", ONNX_ML_DOMAIN, onnx_linear_model_ops},
    {"Features and labels", ONNX_ML_DOMAIN, onnx_feature_ops},
    {0},
};

bool onnx_is_standard_domain(const char *domain)
{
    return !*domain || strcmp(domain, "ai.onnx") == 0;
}

const struct onnx_op *onnx_find_op(const struct onnx_loader *loader, const Onnx__Node *node)
{
    if (plugins_find(loader->config->plugins, node->domain, node->op_type))
        return &onnx_plugin_op;
    if (function_find(loader, node))
        return &onnx_call_op;

    const char *domain = onnx_is_standard_domain(node->domain) ? "" : node->domain;
    for (const struct onnx_family *family = onnx_families; family->title; family++)
        for (const struct onnx_op *op = family->ops; op->name; op++)
            if (strcmp(op->name, node->op_type) == 0 && strcmp(family->domain, domain) == 0)
                return op;
    return NULL;
}

/* Adds " NAME," for each op that is not in the list yet. The reader has bounded how deep graphs
 * nest, and calls that go too deep fail when they are imported. */
static void list_missing_ops(const struct onnx_loader *loader, const Onnx__Graph *graph, int depth,
                             struct error *list)
{
    for (size_t i = 0; i < graph->n_node; i++) {
        const Onnx__Node *node = graph->node[i];
        const struct onnx_op *op = onnx_find_op(loader, node);
        struct local_function *function = op == &onnx_call_op ? function_find(loader, node) : NULL;

        if (function && !function->is_checked && depth < MAX_CALL_DEPTH) {
            function->is_checked = true;
            list_missing_ops(loader, &function->body, depth + 1, list);
        } else if (!op) {
            struct error entry;
            error_set(&entry, " %.60s%s%.60s,", node->domain, *node->domain ? "." : "",
                      node->op_type);
            if (!strstr(list->text, entry.text))
                error_append(list, "%s", entry.text);
        }

        for (size_t j = 0; j < node->n_attribute; j++)
            if (node->attribute[j]->g)
                list_missing_ops(loader, node->attribute[j]->g, depth, list);
    }
}

enum status onnx_check_ops(const struct onnx_loader *loader, struct error *err)
{
    struct error list = {""};
    list_missing_ops(loader, loader->onnx.model->graph, 0, &list);
    if (!*list.text)
        return ST_OK;
    return fail(err, ST_UNSUPPORTED, "it uses ops that tensord lacks:%.*s",
                (int)strlen(list.text) - 1, list.text);
}

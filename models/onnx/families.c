/* families.c: finds an ONNX op among the tables of importers. */
#include <string.h>

#include "base/macros.h"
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
    {"Layers with a state", "", onnx_stateful_ops},
    {"Windows", "", onnx_window_ops},
    {"Recurrent layers", "", onnx_recurrent_ops},
    {"Resizing", "", onnx_resize_ops},
    {"Sampling", "", onnx_sample_ops},
    {"Signals", "", onnx_signal_ops},
    {"Random numbers", "", onnx_random_ops},
    {"Strings", "", onnx_string_ops},
    {"Losses", "", onnx_loss_ops},
    {"Quantization", "", onnx_quantize_ops},
    {"Control", "", onnx_branch_ops},
    {"Sequences and optionals", "", onnx_sequence_ops},
    {"Retired at opset 10", "", onnx_retired_ops},
    {"ONNX Runtime's encoders", "com.microsoft", onnx_microsoft_ops},
    {"Its decoders", "com.microsoft", onnx_microsoft_decoder_ops},
    {"Its quantized ops", "com.microsoft", onnx_microsoft_quantized_ops},
    {"Its other ops", "com.microsoft", onnx_microsoft_fused_ops},
    {"Its recurrent layers", "com.microsoft", onnx_quantized_recurrent_ops},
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

static const struct onnx_op *find_listed(const char *domain, const char *name)
{
    for (const struct onnx_family *family = onnx_families; family->title; family++)
        for (const struct onnx_op *op = family->ops; op->name; op++)
            if (strcmp(op->name, name) == 0 && strcmp(family->domain, domain) == 0)
                return op;
    return NULL;
}

const struct onnx_op *onnx_find_op(const struct onnx_loader *loader, const Onnx__Node *node)
{
    if (plugins_find(loader->config->plugins, node->domain, node->op_type))
        return &onnx_plugin_op;
    if (function_find(loader, node))
        return &onnx_call_op;

    return find_listed(onnx_is_standard_domain(node->domain) ? "" : node->domain, node->op_type);
}

struct value *import_as(struct import *import, const char *name, struct value *const *inputs,
                        size_t count)
{
    const struct onnx_op *op = find_listed("", name);
    struct import other = *import;
    size_t room = op->most_inputs == ANY_NUMBER ? count : MAX(count, op->most_inputs);
    other.in = graph_alloc(import->graph, room, sizeof *other.in);
    if (!graph_is_ok(import->graph))
        return &import->graph->dummy;

    memcpy(other.in, inputs, count * sizeof *inputs);
    other.in_count = count;
    other.variant = op->variant;
    op->import(&other);
    import->read_attributes = other.read_attributes;
    return graph_is_ok(import->graph) ? other.out[0] : &import->graph->dummy;
}

void import_standard(struct import *import)
{
    import->out[0] = import_as(import, import->node->op_type, import->in, import->in_count);
}

static bool takes_map(const Onnx__Node *node)
{
    return strcmp(node->domain, ONNX_ML_DOMAIN) == 0 &&
           (strcmp(node->op_type, "DictVectorizer") == 0 || strcmp(node->op_type, "CastMap") == 0);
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
            error_set(&entry, " %.60s%s%.60s%s,", node->domain, *node->domain ? "." : "",
                      node->op_type,
                      takes_map(node) ? " (it takes a map, which no API can carry)" : "");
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

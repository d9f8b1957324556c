/* text_tower.c: makes an ordinary embedder of the half of a dual encoder that reads texts. */
#include <string.h>

#include "models/checkpoint/images/architecture.h"

/* The first configs have the settings twice, and it is the copy in KEY_dict that counts. */
struct settings tower_settings(const struct settings *config, const char *key)
{
    struct settings older = settings_child(config, graph_text(config->graph, "%s_dict", key));
    return older.json ? older : settings_child(config, key);
}

/* SigLIP was trained with no mask, which its files say by leaving that out of this list. */
static bool masks_padding(const struct settings *file)
{
    const json_t *names = setting_json(file, "model_input_names");
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (name && strcmp(name, "attention_mask") == 0)
            return true;
    }
    return !names;
}

/* Fills the network's ids up, and returns how many of them are attended to, or NULL for all. */
static const struct dim *pad_ids(struct network *network, const char *folder,
                                 const struct text_info *info)
{
    struct graph *graph = network->graph;
    struct settings file = settings_open(graph, folder, "tokenizer_config.json");
    setting_require(&file, "padding_side", "right");
    int32_t padding = tokenizer_traits(info->tokenizer)->padding_id;
    if (padding < 0)
        setting_refuse(&file, "pad_token");
    const struct dim *key_count = masks_padding(&file) ? network->length : NULL;
    settings_close(&file);

    network->length = dim_constant(graph->dims, (int64_t)info->max_tokens);
    network->ids = build_pad(
        graph, network->ids, PAD_CONSTANT, graph_scalar(graph, DT_I64, padding),
        &(struct dims){2, {&dim_zero, &dim_zero}}, &(struct dims){2, {&dim_one, network->length}});
    return key_count;
}

void text_tower_build(const struct text_tower *tower, struct network *network, const char *folder,
                      struct text_draft *draft)
{
    struct graph *graph = network->graph;
    struct text_info *info = &draft->info;
    struct error cause;
    enum status status = tokenizer_load(folder, &info->tokenizer, &cause);
    if (status != ST_OK) {
        graph_fail(graph, status, "%s", cause.text);
        return;
    }

    int64_t positions =
        setting_size(network->config, "max_position_embeddings", tower->usual_positions);
    info->kind = TEXT_EMBEDDER;
    info->max_tokens = (size_t)positions;
    info->pooling = "model";

    graph_limit(graph, "tokens", positions);
    network->length = graph_symbol(graph, "tokens");
    network->ids =
        graph_input(graph, "input_ids", DT_I64, &(struct dims){2, {&dim_one, network->length}});
    const struct dim *key_count = tower->pads ? pad_ids(network, folder, info) : NULL;

    struct value *embedding = tower->embed(network, key_count);
    info->width = dims_from_end(&embedding->shape, -1)->low;
    graph_output(graph, "result", embedding);
}

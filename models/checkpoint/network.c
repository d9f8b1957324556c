/* network.c: builds a checkpoint's transformer from its weights, and accounts for every tensor. */
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "models/checkpoint/buildable.h"
#include "models/checkpoint/checkpoint.h"
#include "models/loading/precision.h"

const struct architecture *network_find_architecture(const struct settings *config)
{
#define ROW(model_type, architecture) {model_type, &architecture_##architecture},
    static const struct {
        const char *model_type;
        const struct architecture *architecture;
    } rows[] = {MODEL_TYPE_LIST(ROW)};

    for (size_t i = 0; i < COUNT_OF(rows); i++)
        if (setting_is(config, "model_type", rows[i].model_type))
            return rows[i].architecture;
    return NULL;
}

void config_refuse_common(const struct settings *config)
{
    static const char *const keys[] = {"configuration_files", "per_layer_config", "pruned_heads"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (setting_has_content(config, keys[i]))
            setting_refuse(config, keys[i]);
    setting_require(config, "transformers_weights", "model.safetensors");
}

/* Leftovers: tensors that many checkpoints have, and that the reference does not use either. */

/* Buffers that older versions saved, and the heads of pretraining. */
static const char *const usual_leftovers[] = {"embeddings.position_ids",
                                              "embeddings.token_type_ids",
                                              "pooler.dense.",
                                              "cls.predictions.",
                                              "cls.seq_relationship.",
                                              "lm_head.",
                                              "vocab_transform.",
                                              "vocab_layer_norm.",
                                              "vocab_projector.",
                                              "head.dense.",
                                              "head.norm.",
                                              "decoder.weight",
                                              "decoder.bias",
                                              NULL};

/* A model that names its pooling has chosen to do without the head that it was tuned with. */
static const char *const task_heads[] = {"classifier.", "pre_classifier.", "score.", "qa_outputs.",
                                         NULL};

static bool is_leftover(const void *context, const char *name)
{
    const struct network *network = context;
    const char *inner = tensor_name_after(name, network->architecture->base);
    if (inner)
        name = inner;

    /* A config may name fewer layers than there are, for a model that is faster. */
    const char *layer = tensor_name_after(name, network->architecture->layers);
    return tensor_name_starts_with_any(name, usual_leftovers) ||
           strstr(name, "rotary_emb.inv_freq") ||
           (layer && strtoll(layer, NULL, 10) >= layer_count(network));
}

static bool is_leftover_or_head(const void *context, const char *name)
{
    return is_leftover(context, name) || tensor_name_starts_with_any(name, task_heads);
}

static void refuse_unused(const struct checkpoint *checkpoint, const struct network *network,
                          bool drops_head)
{
    const char *name = weights_find_unused(network->weights,
                                           drops_head ? is_leftover_or_head : is_leftover, network);

    network->graph->scope = NULL;
    if (name)
        graph_fail(network->graph, ST_UNSUPPORTED,
                   "%s: the weights hold '%.200s', which is no part of the model that config.json "
                   "describes; it may belong to a head that tensord lacks, and an answer without "
                   "it would be wrong",
                   checkpoint->transformer_folder, name);
}

struct value *network_build(struct checkpoint *checkpoint, enum feature_kind wanted)
{
    struct graph *graph = checkpoint->graph;
    const struct architecture *architecture = checkpoint->architecture;
    const struct text_info *info = &checkpoint->draft.info;
    config_refuse_common(&checkpoint->config);
    if (wanted == FEATURE_SENTENCE && !architecture->pool)
        setting_refuse(&checkpoint->sentence, "modality_config");

    enum precision precision = checkpoint_precision(&checkpoint->model_config);
    checkpoint->model_config.precision = precision;
    graph_limit(graph, "tokens", (int64_t)info->max_tokens);

    struct network network = {
        .graph = graph,
        .architecture = architecture,
        .config = &checkpoint->config,
        .weights = &checkpoint->weights,
        .matrices = checkpoint->matrices,
        .base = weights_has(&checkpoint->weights, architecture->probe) ? "" : architecture->base,
        .approximates_gelu = is_only_on_gpus(checkpoint->model_config.devices) &&
                             (precision == PRECISION_F16 || precision == PRECISION_BF16),
        .has_token_types = tokenizer_traits(info->tokenizer)->gives_token_types,
        .length = graph_symbol(graph, "tokens"),
    };
    network.ids =
        graph_input(graph, "input_ids", DT_I64, &(struct dims){2, {&dim_one, network.length}});
    if (!graph_is_ok(graph))
        return &graph->dummy;

    struct value *x = architecture->encode(&network);
    if (wanted == FEATURE_SENTENCE)
        x = architecture->pool(&network, x);
    if (wanted == FEATURE_SCORES)
        x = architecture->classify(&network, x);

    bool names_pooling = wanted == FEATURE_SENTENCE || modules_follow(checkpoint);
    refuse_unused(checkpoint, &network, wanted != FEATURE_SCORES && names_pooling);
    return x;
}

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
    const struct architecture *architecture = network->architecture;
    const char *inner =
        tensor_name_after(name, *network->base ? network->base : architecture->base);
    if (inner)
        name = inner;

    /* A config may name fewer layers than there are, for a model that is faster. */
    const char *layer = tensor_name_after(name, architecture->layers);
    return tensor_name_starts_with_any(name, usual_leftovers) ||
           (architecture->leftovers &&
            tensor_name_starts_with_any(name, architecture->leftovers)) ||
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

static struct value *apply_head(const struct checkpoint *checkpoint, struct network *network,
                                struct value *hidden, enum feature_kind wanted)
{
    const struct architecture *architecture = network->architecture;
    if (colbert_is_stanfords(checkpoint)) {
        enter_head(network);
        return layer_dense(network, hidden, "linear", NO_BIAS);
    }

    switch (wanted) {
    case FEATURE_SENTENCE:
        return architecture->pool(network, hidden);
    case FEATURE_SCORES:
        return architecture->classify(network, hidden);
    case FEATURE_TOKEN_SCORES:
        return token_heads_apply(checkpoint, network, hidden);
    case FEATURE_TOKEN_LOGITS:
        return architecture->predict_tokens(network, hidden);
    case FEATURE_CAUSAL_LOGITS:
        return token_at(network->graph, hidden,
                        dim_sub(network->graph->dims, network->length, &dim_one));
    default:
        return hidden;
    }
}

static void refuse_missing_head(const struct checkpoint *checkpoint, enum feature_kind wanted)
{
    const struct architecture *architecture = checkpoint->architecture;
    if (wanted == FEATURE_SENTENCE && !architecture->pool)
        setting_refuse(&checkpoint->sentence, "modality_config");

    bool is_masked = wanted == FEATURE_TOKEN_LOGITS;
    if (is_masked ? !architecture->predict_tokens
                  : wanted == FEATURE_CAUSAL_LOGITS && !architecture->logit_of)
        graph_fail(checkpoint->graph, ST_UNSUPPORTED,
                   "%s: it needs the head of a %s language model, which tensord lacks for '%s'",
                   checkpoint->folder, is_masked ? "masked" : "causal",
                   setting_string(&checkpoint->config, "model_type", ""));
}

/* The tokens that expand a query may be hidden from all others. */
static struct value *encode(const struct checkpoint *checkpoint, struct network *network)
{
    const struct query_expansion *expansion = &checkpoint->draft.multi_vector.expansion;
    if (expansion->length > 0 && !expansion->is_attended)
        network->key_count = token_count_input(network->graph, "attended_tokens", network->length);

    struct value *hidden = network->architecture->encode(network);
    network->graph->scope = NULL;
    if (network->key_count && !network->has_cut_keys)
        graph_fail(network->graph, ST_UNSUPPORTED,
                   "%s: it hides the tokens that expand a query, which tensord cannot do in '%s'",
                   checkpoint->folder, setting_string(network->config, "model_type", ""));
    return hidden;
}

static const char *find_base(const struct checkpoint *checkpoint)
{
    const struct architecture *architecture = checkpoint->architecture;
    const char *const others[] = {"", architecture->first_base};
    for (size_t i = 0; i < COUNT_OF(others) && others[i]; i++)
        if (weights_has(&checkpoint->weights,
                        graph_text(checkpoint->graph, "%s%s", others[i], architecture->probe)))
            return others[i];
    return architecture->base;
}

static enum precision choose_precision(const struct checkpoint *checkpoint)
{
    enum precision precision = checkpoint_precision(&checkpoint->model_config);
    bool is_our_choice = checkpoint->model_config.precision == PRECISION_AUTO;
    if (precision == PRECISION_F16 && is_our_choice && checkpoint->architecture->overflows_f16)
        return PRECISION_BF16;
    return precision;
}

struct value *network_build(struct checkpoint *checkpoint, enum feature_kind wanted)
{
    struct graph *graph = checkpoint->graph;
    const struct architecture *architecture = checkpoint->architecture;
    const struct text_info *info = &checkpoint->draft.info;
    config_refuse_common(&checkpoint->config);
    refuse_missing_head(checkpoint, wanted);

    enum precision precision = choose_precision(checkpoint);
    checkpoint->model_config.precision = precision;
    graph_limit(graph, "tokens",
                (int64_t)MAX(info->max_tokens, checkpoint->draft.multi_vector.query_tokens));

    struct network network = {
        .graph = graph,
        .architecture = architecture,
        .config = &checkpoint->config,
        .weights = &checkpoint->weights,
        .matrices = checkpoint->matrices,
        .base = find_base(checkpoint),
        .host = checkpoint->model_config.devices->host,
        .approximates_gelu = is_only_on_gpus(checkpoint->model_config.devices) &&
                             (precision == PRECISION_F16 || precision == PRECISION_BF16),
        .has_token_types = tokenizer_traits(info->tokenizer)->gives_token_types,
        .length = graph_symbol(graph, "tokens"),
    };
    network.ids =
        graph_input(graph, "input_ids", DT_I64, &(struct dims){2, {&dim_one, network.length}});
    if (!graph_is_ok(graph))
        return &graph->dummy;

    struct value *x = apply_head(checkpoint, &network, encode(checkpoint, &network), wanted);
    checkpoint->network = network;

    bool names_pooling = wanted == FEATURE_SENTENCE || modules_follow(checkpoint);
    refuse_unused(checkpoint, &network, wanted != FEATURE_SCORES && names_pooling);
    return x;
}

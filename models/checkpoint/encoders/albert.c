/* albert.c: ALBERT, which is BERT with narrower embeddings, and layers that run many times.
 *
 * A layer's weights are loaded once, so that all of its runs share them. */
#include "models/checkpoint/architecture.h"

/* No tensors bound how often the layers run, so this does. The largest model has 24 runs. */
#define MOST_RUNS 1024

struct weight_and_bias {
    struct value *weight, *bias;
};

struct albert_layer {
    const char *scope;
    struct weight_and_bias projections[3], attention_output, attention_norm;
    struct weight_and_bias up, down, output_norm;
};

static struct weight_and_bias load_norm(struct network *network, const char *name)
{
    return (struct weight_and_bias){load_weight(network, name, "weight"),
                                    load_optional(network, name, "bias")};
}

static struct weight_and_bias load_dense(struct network *network, const char *name)
{
    return (struct weight_and_bias){load_matrix(network, name),
                                    load_optional(network, name, "bias")};
}

static struct albert_layer load_layer(struct network *network, int64_t group, int64_t index)
{
    enter_encoder(network, graph_text(network->graph, "%s%d.albert_layers.%d.",
                                      network->architecture->layers, (int)group, (int)index));
    struct albert_layer layer = {.scope = network->prefix};
    layer.projections[0] = load_dense(network, "attention.query");
    layer.projections[1] = load_dense(network, "attention.key");
    layer.projections[2] = load_dense(network, "attention.value");
    layer.attention_output = load_dense(network, "attention.dense");
    layer.attention_norm = load_norm(network, "attention.LayerNorm");
    layer.up = load_dense(network, "ffn");
    layer.down = load_dense(network, "ffn_output");
    layer.output_norm = load_norm(network, "full_layer_layer_norm");
    return layer;
}

static struct value *apply_dense(struct network *network, struct value *x,
                                 struct weight_and_bias dense)
{
    return build_product(network->graph, &op_matmul, x, dense.weight, dense.bias, FN_COPY);
}

static struct value *apply_norm(struct network *network, struct value *x,
                                struct weight_and_bias norm)
{
    return build_layer_norm(network->graph, x, norm.weight, norm.bias, NULL,
                            post_norm_epsilon(network, &bert_stack));
}

static struct value *activate(struct network *network, struct value *x)
{
    return layer_activation(network, x, "hidden_act", "gelu_new");
}

static struct value *run_layer(struct network *network, const struct albert_layer *layer,
                               struct value *x)
{
    network->graph->scope = layer->scope;
    struct value *qkv[3];
    for (int i = 0; i < 3; i++)
        qkv[i] =
            as_heads(network, apply_dense(network, x, layer->projections[i]), head_count(network));

    struct value *y = attend(network, qkv, NULL, ATTENTION_OVER_ALL);
    y = apply_dense(network, y, layer->attention_output);
    x = apply_norm(network, sum_of(network, y, x), layer->attention_norm);

    y = apply_dense(network, activate(network, apply_dense(network, x, layer->up)), layer->down);
    return apply_norm(network, sum_of(network, y, x), layer->output_norm);
}

/* Each of num_hidden_layers rounds runs all layers of a group, and the groups share the rounds. */
static struct value *run_groups(struct network *network, struct value *x)
{
    const struct settings *config = network->config;
    int64_t rounds = layer_count(network);
    int64_t group_size = setting_size(config, "inner_group_num", 1);
    double rounds_per_group = (double)rounds / (double)setting_size(config, "num_hidden_groups", 1);
    if (rounds * group_size > MOST_RUNS) {
        setting_refuse(config, rounds > group_size ? "num_hidden_layers" : "inner_group_num");
        return x;
    }

    struct albert_layer *layers = graph_alloc(network->graph, (size_t)group_size, sizeof *layers);
    int64_t loaded_group = -1;
    for (int64_t round = 0; round < rounds && graph_is_ok(network->graph); round++) {
        int64_t group = (int64_t)((double)round / rounds_per_group);
        for (int64_t i = 0; i < group_size; i++) {
            if (group != loaded_group)
                layers[i] = load_layer(network, group, i);
            x = run_layer(network, &layers[i], x);
        }
        loaded_group = group;
    }
    return x;
}

static struct value *albert_encode(struct network *network)
{
    struct value *x = normalize_embeddings(network, &bert_stack, bert_embed(network));
    enter_encoder(network, "encoder.");
    return run_groups(network, layer_dense(network, x, "embedding_hidden_mapping_in", WITH_BIAS));
}

static struct value *albert_pool(struct network *network, struct value *hidden)
{
    enter_encoder(network, "");
    struct value *x = token_at(network->graph, hidden, &dim_zero);
    return build_unary(network->graph, FN_TANH, layer_dense(network, x, "pooler", WITH_BIAS));
}

static struct value *albert_classify(struct network *network, struct value *hidden)
{
    struct value *x = albert_pool(network, hidden);
    enter_head(network);
    return layer_dense(network, x, "classifier", WITH_BIAS);
}

static struct value *albert_predict_tokens(struct network *network, struct value *hidden)
{
    static const struct vocabulary_layer last = {"predictions.decoder",
                                                 "embeddings.word_embeddings", "predictions"};
    enter_head(network);
    struct value *x =
        activate(network, layer_dense(network, hidden, "predictions.dense", WITH_BIAS));
    x = layer_norm(network, x, "predictions.LayerNorm", WITH_BIAS,
                   post_norm_epsilon(network, &bert_stack));
    return layer_vocabulary(network, x, &last, WITH_BIAS);
}

const struct architecture architecture_albert = {
    .base = "albert.",
    .probe = "embeddings.word_embeddings.weight",
    .layers = "encoder.albert_layer_groups.",
    .leftovers = (const char *const[]){"pooler.", "predictions.", "sop_classifier.", NULL},
    .usual_positions = 512,
    .encode = albert_encode,
    .pool = albert_pool,
    .classify = albert_classify,
    .predict_tokens = albert_predict_tokens,
};

/* resnet.c: ResNet, by transformers' names, or by timm's as a detector's backbone. */
#include <string.h>

#include "base/macros.h"
#include "models/checkpoint/images/architecture.h"

#define MAX_STAGES 8
#define BATCH_NORM_EPSILON 1e-5

/* A convolution, and the batch norm after it. */
struct unit_names {
    const char *conv, *norm;
};

struct resnet_names {
    struct unit_names stem, units[3], shortcut;
    const char *before_stage, *before_block; /* their numbers */
    int first_stage;
};

struct resnet {
    const struct resnet_names *names;
    const struct settings *config; /* for the activation at the end of a block */
    int64_t depths[MAX_STAGES];
    size_t stage_count;
    int unit_count; /* of a block: 2, or 3 in a bottleneck */
    int strided_unit;
    bool strides_first_stage;
    bool dilates_last_stage; /* in place of its stride */
};

/* The compiler folds the norm into the convolution. */
static struct value *run_unit(struct network *network, struct value *x, struct unit_names names,
                              int32_t stride, int32_t dilation)
{
    struct graph *graph = network->graph;
    x = layer_conv(network, x, names.conv, NO_BIAS, stride, dilation);

    struct value *variance = sum_of(network, load_weight(network, names.norm, "running_var"),
                                    graph_scalar(graph, DT_F32, BATCH_NORM_EPSILON));
    struct value *scale = build_binary(graph, FN_DIV, load_weight(network, names.norm, "weight"),
                                       build_unary(graph, FN_SQRT, variance));
    struct value *mean =
        build_binary(graph, FN_MUL, load_weight(network, names.norm, "running_mean"), scale);
    struct value *shift =
        build_binary(graph, FN_SUB, load_weight(network, names.norm, "bias"), mean);
    return sum_of(network, build_binary(graph, FN_MUL, x, scale), shift);
}

static struct value *activate(const struct network *network, const struct resnet *resnet,
                              struct value *x)
{
    struct network view = *network;
    view.config = resnet->config;
    return layer_activation(&view, x, "hidden_act", "relu");
}

static struct value *run_block(struct network *network, const struct resnet *resnet,
                               struct value *x, int32_t stride, int32_t dilation)
{
    const struct resnet_names *names = resnet->names;
    struct value *y = x;
    for (int i = 0; i < resnet->unit_count; i++) {
        y = i > 0 ? build_unary(network->graph, FN_RELU, y) : y;
        y = run_unit(network, y, names->units[i], i == resnet->strided_unit ? stride : 1, dilation);
    }

    if (stride > 1 || dims_from_end(&x->shape, -1) != dims_from_end(&y->shape, -1))
        x = run_unit(network, x, names->shortcut, stride, 1);
    return activate(network, resnet, sum_of(network, y, x));
}

static struct value *run_resnet(struct network *network, const struct resnet *resnet,
                                struct value *pixels)
{
    static const struct pool_attrs halving = {.window.axes = {{3, 2, 1, 1, 1}, {3, 2, 1, 1, 1}},
                                              .kind = POOL_MAX};
    struct graph *graph = network->graph;
    const struct resnet_names *names = resnet->names;

    enter_encoder(network, "");
    struct value *x = activate(network, resnet, run_unit(network, pixels, names->stem, 2, 1));
    x = build_pool(graph, x, &halving);

    for (size_t stage = 0; stage < resnet->stage_count; stage++) {
        bool dilates = resnet->dilates_last_stage && stage + 1 == resnet->stage_count;
        bool strides = !dilates && (stage > 0 || resnet->strides_first_stage);
        for (int block = 0; block < resnet->depths[stage] && graph_is_ok(graph); block++) {
            enter_encoder(network,
                          graph_text(graph, "%s%d%s%d.", names->before_stage,
                                     names->first_stage + (int)stage, names->before_block, block));
            x = run_block(network, resnet, x, strides && block == 0 ? 2 : 1,
                          dilates && block > 0 ? 2 : 1);
        }
    }
    return x;
}

/* timm's */

struct value *timm_resnet_features(struct network *network, struct value *pixels, const char *name,
                                   bool dilates)
{
    static const struct resnet_names names = {
        .stem = {"conv1", "bn1"},
        .units = {{"conv1", "bn1"}, {"conv2", "bn2"}, {"conv3", "bn3"}},
        .shortcut = {"downsample.0", "downsample.1"},
        .before_stage = "layer",
        .before_block = ".",
        .first_stage = 1,
    };

    bool is_deep = strcmp(name, "resnet101") == 0;
    if (!is_deep && strcmp(name, "resnet50") != 0)
        return NULL;

    struct resnet resnet = {
        .names = &names,
        .config = &(struct settings){.graph = network->graph},
        .depths = {3, 4, is_deep ? 23 : 6, 3},
        .stage_count = 4,
        .unit_count = 3,
        .strided_unit = 1,
        .dilates_last_stage = dilates,
    };
    return run_resnet(network, &resnet, pixels);
}

/* transformers' */

static void read_depths(const struct settings *config, struct resnet *resnet)
{
    const json_t *depths = setting_json(config, "depths");
    if (!depths)
        return;

    resnet->stage_count = MIN(json_array_size(depths), MAX_STAGES);
    bool is_understood = resnet->stage_count > 0 && resnet->stage_count == json_array_size(depths);
    for (size_t i = 0; i < resnet->stage_count; i++) {
        resnet->depths[i] = json_integer_value(json_array_get(depths, i));
        is_understood &= resnet->depths[i] > 0;
    }
    if (!is_understood)
        setting_refuse(config, "depths");
}

/* As a backbone, it may be told to give the maps of some of its stages, of which the last counts.
 */
static void require_last_stage(const struct settings *config, size_t stage_count)
{
    const json_t *names = setting_json(config, "out_features");
    const json_t *list = names ? names : setting_json(config, "out_indices");
    const json_t *last = json_array_get(list, json_array_size(list) - 1);
    const char *name = json_string_value(last);
    bool is_last = name ? strcmp(name, graph_text(config->graph, "stage%zu", stage_count)) == 0
                        : json_integer_value(last) == (json_int_t)stage_count ||
                              json_integer_value(last) == -1;
    if (last && !is_last)
        setting_refuse(config, names ? "out_features" : "out_indices");
}

static struct resnet read_resnet(const struct settings *config)
{
    static const struct resnet_names names = {
        .stem = {"embedder.embedder.convolution", "embedder.embedder.normalization"},
        .units = {{"layer.0.convolution", "layer.0.normalization"},
                  {"layer.1.convolution", "layer.1.normalization"},
                  {"layer.2.convolution", "layer.2.normalization"}},
        .shortcut = {"shortcut.convolution", "shortcut.normalization"},
        .before_stage = "encoder.stages.",
        .before_block = ".layers.",
    };

    bool is_basic = setting_is(config, "layer_type", "basic");
    if (!is_basic)
        setting_require(config, "layer_type", "bottleneck");

    struct resnet resnet = {
        .names = &names,
        .config = config,
        .depths = {3, 4, 6, 3},
        .stage_count = 4,
        .unit_count = is_basic ? 2 : 3,
        .strided_unit = !is_basic && !setting_bool(config, "downsample_in_bottleneck", false),
        .strides_first_stage = setting_bool(config, "downsample_in_first_stage", false),
    };
    read_depths(config, &resnet);
    return resnet;
}

struct value *resnet_features(struct network *network, struct value *pixels)
{
    struct resnet resnet = read_resnet(network->config);
    require_last_stage(network->config, resnet.stage_count);
    return run_resnet(network, &resnet, pixels);
}

static struct image_results resnet_build(struct network *network, struct value *pixels,
                                         bool classifies)
{
    struct graph *graph = network->graph;
    struct resnet resnet = read_resnet(network->config);
    struct value *tokens = map_as_tokens(graph, run_resnet(network, &resnet, pixels));
    struct image_results results = {pool_tokens(graph, tokens, REDUCE_MEAN), .pooling = "mean"};

    enter_head(network);
    if (classifies)
        results.logits = layer_dense(network, results.embedding, "classifier.1", WITH_BIAS);
    return results;
}

const struct image_architecture architecture_resnet = {
    .class_name = "ResNetModel",
    .task = TASK_IMAGE_FEATURE_EXTRACTION,
    .classifier_class = "ResNetForImageClassification",
    .base = "resnet.",
    .processor = "ConvNext",
    .build = resnet_build,
};

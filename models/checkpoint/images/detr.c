/* detr.c: the Detection Transformer. An encoder reads a ResNet's last feature map, and a decoder
 * turns each of a fixed number of learned queries into one object, or into none. */
#include <math.h>

#include "models/checkpoint/images/architecture.h"

#define EPSILON 1e-5
#define USUAL_LAYER_COUNT 6
#define USUAL_HEAD_COUNT 8

/* Of the waves that tell positions. */
#define TEMPERATURE 10000
#define EXTENT_EPSILON 1e-6

/* Tokens, and what is added to them where they are queries or keys. */
struct placed_tokens {
    struct value *x, *positions;
};

/* The backbone */

static struct value *run_timm_backbone(struct network *network, struct value *pixels,
                                       const struct settings *settings, bool dilates)
{
    const char *name = setting_string(settings, "backbone", "resnet50");
    struct value *map = timm_resnet_features(network, pixels, name, dilates);
    if (!map)
        setting_refuse(settings, "backbone");
    return map ? map : pixels;
}

static bool has_half_stride(const struct settings *timm)
{
    int64_t stride = setting_size(timm, "output_stride", 32);
    if (stride != 16 && stride != 32)
        setting_refuse(timm, "output_stride");
    return stride == 16;
}

/* Older configs name one of timm's models, and have its settings among their own. */
static struct value *run_backbone(const struct network *whole, struct value *pixels)
{
    const struct settings *config = whole->config;
    struct settings own = settings_child(config, "backbone_config");
    struct network network = *whole;
    network.base = "model.backbone.conv_encoder.model.";
    network.config = &own;

    if (setting_is(&own, "model_type", "timm_backbone"))
        return run_timm_backbone(&network, pixels, &own, has_half_stride(&own));
    if (own.json || !setting_bool(config, "use_timm_backbone", true)) {
        setting_require(&own, "model_type", "resnet");
        return resnet_features(&network, pixels);
    }

    struct settings arguments = settings_child(config, "backbone_kwargs");
    settings_refuse_others(&arguments,
                           (const char *[]){"in_chans", "out_indices", "output_stride", NULL});
    return run_timm_backbone(&network, pixels, config,
                             has_half_stride(&arguments) ||
                                 setting_bool(config, "dilation", false));
}

/* Positions */

static struct value *count_from(struct graph *graph, double first, const struct dim *count)
{
    return build_range(graph, graph_scalar(graph, DT_F32, first), graph_scalar(graph, DT_F32, 1),
                       count);
}

/* [extent,width]: sines and cosines by turns, of an angle that grows to a whole turn. */
static struct value *waves_along(struct graph *graph, const struct dim *extent,
                                 const struct dim *width)
{
    struct value *channels = count_from(graph, 0, width);
    struct value *is_odd = build_binary(graph, FN_MOD, channels, graph_scalar(graph, DT_F32, 2));
    struct value *exponents =
        scaled_by(graph, build_binary(graph, FN_SUB, channels, is_odd), -1 / (double)width->low);
    struct value *rates =
        build_binary(graph, FN_POW, graph_scalar(graph, DT_F32, TEMPERATURE), exponents);

    struct value *whole =
        build_binary(graph, FN_ADD, build_cast(graph, graph_size(graph, extent), DT_F32),
                     graph_scalar(graph, DT_F32, EXTENT_EPSILON));
    struct value *turns = build_binary(graph, FN_DIV, count_from(graph, 1, extent), whole);
    turns = build_reshape(graph, turns, &(struct dims){2, {extent, &dim_one}});

    struct value *angles = build_binary(graph, FN_MUL, turns, scaled_by(graph, rates, 2 * M_PI));
    return build_unary(graph, FN_SIN,
                       build_binary(graph, FN_ADD, angles, scaled_by(graph, is_odd, M_PI / 2)));
}

/* The first half of the channels tell the row, and the others the column. */
static struct value *positions_of(struct graph *graph, const struct value *map)
{
    const struct dim *rows = dims_from_end(&map->shape, -3);
    const struct dim *columns = dims_from_end(&map->shape, -2);
    const struct dim *half =
        dim_div(graph->dims, dims_from_end(&map->shape, -1), dim_constant(graph->dims, 2));
    struct dims shape = {4, {&dim_one, rows, columns, half}};

    struct value *down = build_reshape(graph, waves_along(graph, rows, half),
                                       &(struct dims){3, {rows, &dim_one, half}});
    struct value *halves[] = {build_expand(graph, down, &shape),
                              build_expand(graph, waves_along(graph, columns, half), &shape)};
    return map_as_tokens(graph, build_concat(graph, halves, 2, 3));
}

/* Layers */

static struct value *add_attention(struct network *network, const char *name, int64_t heads,
                                   struct placed_tokens own, struct placed_tokens other)
{
    static const char *const projections[] = {"q_proj", "k_proj", "v_proj"};
    struct graph *graph = network->graph;
    struct value *qkv[3];
    qkv[0] = sum_of(network, own.x, own.positions);
    qkv[1] = sum_of(network, other.x, other.positions);
    qkv[2] = other.x;
    for (int i = 0; i < 3; i++)
        qkv[i] = layer_dense(network, qkv[i], graph_text(graph, "%s.%s", name, projections[i]),
                             WITH_BIAS);

    struct value *y = attend_by_heads(network, qkv, heads, CAUSAL_NONE);
    y = layer_dense(network, y, graph_text(graph, "%s.out_proj", name), WITH_BIAS);
    return layer_norm(network, sum_of(network, y, own.x), graph_text(graph, "%s_layer_norm", name),
                      WITH_BIAS, EPSILON);
}

static struct value *add_mlp(struct network *network, struct value *x)
{
    struct value *y = layer_activation(network, layer_dense(network, x, "fc1", WITH_BIAS),
                                       "activation_function", "relu");
    y = layer_dense(network, y, "fc2", WITH_BIAS);
    return layer_norm(network, sum_of(network, y, x), "final_layer_norm", WITH_BIAS, EPSILON);
}

static struct placed_tokens encode(struct network *network, struct value *map)
{
    struct graph *graph = network->graph;
    int64_t count = setting_size(network->config, "encoder_layers", USUAL_LAYER_COUNT);
    int64_t heads = setting_size(network->config, "encoder_attention_heads", USUAL_HEAD_COUNT);
    setting_require(network->config, "position_embedding_type", "sine");

    network->prefix = "model.";
    map = layer_conv(network, map, "input_projection", WITH_BIAS, 1, 1);
    struct placed_tokens image = {map_as_tokens(graph, map), positions_of(graph, map)};
    for (int i = 0; i < count && graph_is_ok(graph); i++) {
        network->prefix = graph_text(graph, "model.encoder.layers.%d.", i);
        image.x = add_mlp(network, add_attention(network, "self_attn", heads, image, image));
    }
    return image;
}

static struct value *decode(struct network *network, struct placed_tokens image)
{
    struct graph *graph = network->graph;
    int64_t count = setting_size(network->config, "decoder_layers", USUAL_LAYER_COUNT);
    int64_t heads = setting_size(network->config, "decoder_attention_heads", USUAL_HEAD_COUNT);

    network->prefix = "model.";
    struct value *queries = load_weight(network, "query_position_embeddings", "weight");
    struct dims shape = {
        3, {&dim_one, dims_from_end(&queries->shape, -2), dims_from_end(&queries->shape, -1)}};
    struct placed_tokens objects = {build_expand(graph, graph_scalar(graph, DT_F32, 0), &shape),
                                    queries};

    /* With that loss, transformers norms after each layer, and goes on from the result. */
    bool norms_each = setting_bool(network->config, "auxiliary_loss", false);
    struct network decoder = *network;
    decoder.prefix = "model.decoder.";
    for (int i = 0; i < count && graph_is_ok(graph); i++) {
        network->prefix = graph_text(graph, "model.decoder.layers.%d.", i);
        objects.x = add_attention(network, "self_attn", heads, objects, objects);
        objects.x = add_mlp(network, add_attention(network, "encoder_attn", heads, objects, image));
        if (norms_each)
            objects.x = layer_norm(&decoder, objects.x, "layernorm", WITH_BIAS, EPSILON);
    }
    return layer_norm(&decoder, objects.x, "layernorm", WITH_BIAS, EPSILON);
}

static struct image_results detr_build(struct network *network, struct value *pixels,
                                       bool classifies)
{
    (void)classifies;
    struct graph *graph = network->graph;
    struct value *x = decode(network, encode(network, run_backbone(network, pixels)));

    enter_head(network);
    struct value *logits = layer_dense(network, x, "class_labels_classifier", WITH_BIAS);
    for (int i = 0; i < 3; i++) {
        x = layer_dense(network, x, graph_text(graph, "bbox_predictor.layers.%d", i), WITH_BIAS);
        x = build_unary(graph, i < 2 ? FN_RELU : FN_SIGMOID, x);
    }
    return (struct image_results){.logits = logits, .boxes = x};
}

const struct image_architecture architecture_detr = {
    .class_name = "DetrForObjectDetection",
    .task = TASK_OBJECT_DETECTION,
    .processor = "Detr",
    .build = detr_build,
};

/* clip.c: CLIP and SigLIP, whose two towers embed images and texts into one space. */
#include "models/checkpoint/images/architecture.h"

#define CLIP_END_TOKEN 49407

/* The first configs give this as the end token, wrongly. Theirs has the highest id. */
#define MISTAKEN_END_TOKEN 2

#define STACK_NAMES                                                                       \
    .layers = "encoder.layers.", .attention_norm = "layer_norm1",                         \
    .projections = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},          \
    .attention_output = "self_attn.out_proj", .mlp_norm = "layer_norm2", .up = "mlp.fc1", \
    .down = "mlp.fc2"

static const struct pre_norm_stack clip_vision_stack = {
    STACK_NAMES, .heads = 12, .activation = "quick_gelu", .epsilon = 1e-5};
static const struct pre_norm_stack clip_text_stack = {STACK_NAMES, .heads = 8,
                                                      .activation = "quick_gelu", .epsilon = 1e-5};
static const struct pre_norm_stack siglip_stack = {
    STACK_NAMES, .heads = 12, .activation = "gelu_pytorch_tanh", .epsilon = 1e-6};

static struct value *embed_patches(struct network *network, struct value *pixels, bool has_bias)
{
    network->base = network->prefix = "vision_model.";
    return map_as_tokens(network->graph,
                         layer_patches(network, pixels, "embeddings.patch_embedding", has_bias));
}

static struct value *add_positions(struct network *network, struct value *tokens)
{
    return add_patch_positions(network->graph, tokens,
                               load_weight(network, "embeddings.position_embedding", "weight"));
}

static struct value *encode_text(struct network *network, const struct pre_norm_stack *stack,
                                 struct stack_use use)
{
    network->base = network->prefix = "text_model.";
    struct value *x = layer_embedding(network, network->ids, "embeddings.token_embedding");
    x = sum_of(network, x, first_positions(network, "embeddings.position_embedding"));
    x = run_pre_norm_stack(network, stack, x, use);
    return pre_norm_normalize(network, stack, x, "final_layer_norm");
}

/* CLIP */

static struct image_results clip_build(struct network *network, struct value *pixels,
                                       bool classifies)
{
    (void)classifies;
    struct graph *graph = network->graph;
    const struct pre_norm_stack *stack = &clip_vision_stack;
    struct value *x = embed_patches(network, pixels, NO_BIAS);
    x = prepend_token(graph, load_weight(network, "embeddings", "class_embedding"), x);
    x = pre_norm_normalize(network, stack, add_positions(network, x), "pre_layrnorm");
    x = run_pre_norm_stack(network, stack, x, (struct stack_use){.only_token = &dim_zero});
    x = pre_norm_normalize(network, stack, token_at(graph, x, &dim_zero), "post_layernorm");

    enter_head(network);
    return (struct image_results){layer_dense(network, x, "visual_projection", NO_BIAS),
                                  .pooling = "cls"};
}

/* The place of the first end token, as [1]. */
static struct value *find_end(struct network *network)
{
    struct graph *graph = network->graph;
    int64_t end = setting_count(network->config, "eos_token_id", CLIP_END_TOKEN);
    struct value *keys = build_reshape(graph, network->ids, &(struct dims){1, {network->length}});
    if (end != MISTAKEN_END_TOKEN) {
        keys = build_binary(graph, FN_EQUAL, keys, graph_scalar(graph, DT_I64, (double)end));
        keys = build_cast(graph, keys, DT_I64);
    }
    return build_top_k(graph, keys, &dim_one, (struct top_k_attrs){.picks_largest = true});
}

static struct value *clip_embed_text(struct network *network, const struct dim *key_count)
{
    (void)key_count;
    struct graph *graph = network->graph;
    struct value *x =
        encode_text(network, &clip_text_stack, (struct stack_use){.causal = CAUSAL_TOP_LEFT});
    x = token_at(graph, build_gather(graph, &op_gather, x, find_end(network), 1), &dim_zero);

    enter_head(network);
    return layer_dense(network, x, "text_projection", NO_BIAS);
}

const struct image_architecture architecture_clip = {
    .class_name = "CLIPModel",
    .task = TASK_ZERO_SHOT_IMAGE_CLASSIFICATION,
    .processor = "CLIP",
    .build = clip_build,
    .text_tower = &(const struct text_tower){.usual_positions = 77,
                                             .embed = clip_embed_text,
                                             .scores = SCORE_SOFTMAX},
};

/* SigLIP */

/* One learned query attends to all patches. */
static struct value *pool_by_attention(struct network *network, struct value *tokens)
{
    struct graph *graph = network->graph;
    struct value *probe = load_weight(network, "head", "probe");
    enter_encoder(network, "head.");
    struct value *weights =
        build_swap_axes(graph, load_weight(network, "attention", "in_proj_weight"), 0, 1);
    struct value *biases = load_weight(network, "attention", "in_proj_bias");

    struct value *qkv[3];
    for (int i = 0; i < 3; i++)
        qkv[i] =
            build_product(graph, &op_matmul, i == 0 ? probe : tokens, part_of(graph, weights, i, 3),
                          part_of(graph, biases, i, 3), FN_COPY);

    struct value *x =
        attend_by_heads(network, qkv, pre_norm_heads(network, &siglip_stack), CAUSAL_NONE);
    x = layer_dense(network, x, "attention.out_proj", WITH_BIAS);
    struct value *y = pre_norm_normalize(network, &siglip_stack, x, "layernorm");
    return token_at(graph, sum_of(network, x, pre_norm_mlp(network, &siglip_stack, y)), &dim_zero);
}

static struct image_results siglip_build(struct network *network, struct value *pixels,
                                         bool classifies)
{
    (void)classifies;
    if (!setting_bool(network->config, "vision_use_head", true))
        setting_refuse(network->config, "vision_use_head");

    struct value *x = add_positions(network, embed_patches(network, pixels, WITH_BIAS));
    x = run_pre_norm_stack(network, &siglip_stack, x, (struct stack_use){0});
    x = pre_norm_normalize(network, &siglip_stack, x, "post_layernorm");
    return (struct image_results){pool_by_attention(network, x), .pooling = "model"};
}

/* The last position stands for the text, though it is mostly padding. */
static struct value *siglip_embed_text(struct network *network, const struct dim *key_count)
{
    struct graph *graph = network->graph;
    struct stack_use use = {.key_count = key_count,
                            .only_token = dim_sub(graph->dims, network->length, &dim_one)};
    struct value *x = token_at(graph, encode_text(network, &siglip_stack, use), &dim_zero);
    return layer_dense(network, x, "head", WITH_BIAS);
}

const struct image_architecture architecture_siglip = {
    .class_name = "SiglipModel",
    .task = TASK_ZERO_SHOT_IMAGE_CLASSIFICATION,
    .processor = "Siglip",
    .build = siglip_build,
    .text_tower = &(const struct text_tower){.usual_positions = 64,
                                             .pads = true,
                                             .embed = siglip_embed_text,
                                             .scores = SCORE_SIGMOID},
};

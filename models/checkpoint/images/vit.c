/* vit.c: the Vision Transformer, and DINOv2, which is one that scales each block. */
#include <math.h>
#include <string.h>

#include "base/macros.h"
#include "models/checkpoint/images/architecture.h"

#define PATCHES "embeddings.patch_embeddings.projection"

static const struct pre_norm_stack vit_stack = {
    .layers = "encoder.layer.",
    .attention_norm = "layernorm_before",
    .projections = {"attention.attention.query", "attention.attention.key",
                    "attention.attention.value"},
    .attention_output = "attention.output.dense",
    .mlp_norm = "layernorm_after",
    .up = "intermediate.dense",
    .down = "output.dense",
    .heads = 12,
    .activation = "gelu",
    .epsilon = 1e-12,
};

/* The class token is the first. */
static struct value *encode(struct network *network, const struct pre_norm_stack *stack,
                            struct value *patches, struct value *positions, bool wants_patches)
{
    struct graph *graph = network->graph;
    struct value *x = prepend_token(graph, load_weight(network, "embeddings", "cls_token"),
                                    map_as_tokens(graph, patches));
    x = run_pre_norm_stack(network, stack, add_patch_positions(graph, x, positions),
                           (struct stack_use){.only_token = wants_patches ? NULL : &dim_zero});
    return pre_norm_normalize(network, stack, x, "layernorm");
}

static struct value *classify(struct network *network, struct value *x)
{
    enter_head(network);
    return layer_dense(network, x, "classifier", WITH_BIAS);
}

static struct image_results vit_build(struct network *network, struct value *pixels,
                                      bool classifies)
{
    struct value *patches = layer_patches(network, pixels, PATCHES, WITH_BIAS);
    struct value *positions = load_weight(network, "embeddings", "position_embeddings");
    struct value *x = encode(network, &vit_stack, patches, positions, false);
    x = token_at(network->graph, x, &dim_zero);

    if (classifies)
        return (struct image_results){x, classify(network, x), .pooling = "cls"};
    if (!has_weight(network, "pooler.dense", "weight"))
        return (struct image_results){x, .pooling = "cls"};

    x = layer_dense(network, x, "pooler.dense", WITH_BIAS);
    return (struct image_results){layer_activation(network, x, "pooler_act", "tanh"),
                                  .pooling = "model"};
}

const struct image_architecture architecture_vit = {
    .class_name = "ViTModel",
    .task = TASK_IMAGE_FEATURE_EXTRACTION,
    .classifier_class = "ViTForImageClassification",
    .base = "vit.",
    .processor = "ViT",
    .build = vit_build,
};

/* DINOv2 */

/* PyTorch's cubic without antialiasing, which is sharper than the one that resizes images. */
static double cubic(double distance)
{
    const double a = -0.75;
    if (distance < 1)
        return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return ((distance - 5) * distance + 8) * distance * a - 4 * a;
}

/* The matrix [new_size,old_size] that interpolates along one axis. */
static struct value *interpolation(struct graph *graph, int64_t old_size, int64_t new_size)
{
    struct blob *blob = blob_create((size_t)(new_size * old_size) * sizeof(float));
    if (!blob)
        return graph_fail(graph, ST_UNAVAILABLE, "out of memory");

    float *weights = memset(blob->data, 0, blob->size_bytes);
    for (int64_t row = 0; row < new_size; row++, weights += old_size) {
        double centre = ((double)row + 0.5) * (double)old_size / (double)new_size - 0.5;
        int64_t first = (int64_t)floor(centre) - 1;
        for (int64_t at = first; at < first + 4; at++)
            weights[MIN(MAX(at, 0), old_size - 1)] += (float)cubic(fabs((double)at - centre));
    }

    struct value *matrix =
        graph_constant(graph, DT_F32, &(struct shape){2, {new_size, old_size}}, blob);
    blob_release(&blob);
    return matrix;
}

/* The positions were learned for one square grid, and are stretched to that of the patches. All of
 * this is folded at load. */
static struct value *fit_positions(struct graph *graph, struct value *table,
                                   const struct value *patches)
{
    struct dim_table *dims = graph->dims;
    const struct dim *rows = dims_from_end(&patches->shape, -3);
    const struct dim *columns = dims_from_end(&patches->shape, -2);
    const struct dim *width = dims_from_end(&table->shape, -1);
    const struct dim *count = dim_sub(dims, dims_from_end(&table->shape, -2), &dim_one);
    if (!graph_is_ok(graph) || count->low < 1)
        return table;
    const struct dim *side = dim_constant(dims, (int64_t)sqrt((double)count->low));

    struct value *grid = build_slice(graph, table, 1, &dim_one, count, 1);
    grid = build_reshape(graph, grid, &(struct dims){2, {side, dim_mul(dims, side, width)}});
    grid = build_product(graph, &op_matmul, interpolation(graph, side->low, rows->low), grid, NULL,
                         FN_COPY);
    grid = build_reshape(graph, grid, &(struct dims){4, {&dim_one, rows, side, width}});
    grid = build_product(graph, &op_matmul, interpolation(graph, side->low, columns->low), grid,
                         NULL, FN_COPY);
    return prepend_token(graph, token_at(graph, table, &dim_zero), map_as_tokens(graph, grid));
}

static struct pre_norm_stack dinov2_stack(const struct settings *config)
{
    struct pre_norm_stack stack = vit_stack;
    stack.attention_norm = "norm1";
    stack.attention_scale = "layer_scale1";
    stack.mlp_norm = "norm2";
    stack.mlp_scale = "layer_scale2";
    stack.is_gated = setting_bool(config, "use_swiglu_ffn", false);
    stack.up = stack.is_gated ? "mlp.weights_in" : "mlp.fc1";
    stack.down = stack.is_gated ? "mlp.weights_out" : "mlp.fc2";
    stack.epsilon = 1e-6;
    return stack;
}

static struct image_results dinov2_build(struct network *network, struct value *pixels,
                                         bool classifies)
{
    struct graph *graph = network->graph;
    struct pre_norm_stack stack = dinov2_stack(network->config);
    struct value *patches = layer_patches(network, pixels, PATCHES, WITH_BIAS);
    struct value *positions =
        fit_positions(graph, load_weight(network, "embeddings", "position_embeddings"), patches);
    struct value *x = encode(network, &stack, patches, positions, classifies);

    struct image_results results = {token_at(graph, x, &dim_zero), .pooling = "cls"};
    if (classifies) {
        const struct dim *count = dim_sub(graph->dims, dims_from_end(&x->shape, -2), &dim_one);
        struct value *mean =
            pool_tokens(graph, build_slice(graph, x, 1, &dim_one, count, 1), REDUCE_MEAN);
        results.logits = classify(
            network, build_concat(graph, (struct value *[]){results.embedding, mean}, 2, 1));
    }
    return results;
}

const struct image_architecture architecture_dinov2 = {
    .class_name = "Dinov2Model",
    .task = TASK_IMAGE_FEATURE_EXTRACTION,
    .classifier_class = "Dinov2ForImageClassification",
    .base = "dinov2.",
    .processor = "Bit",
    .build = dinov2_build,
};

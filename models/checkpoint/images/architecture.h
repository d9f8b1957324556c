/* architecture.h: what builds the graph of one family of image models, and the layers they share.
 *
 * A graph computes one image. Its pixels and its feature maps are [1,height,width,channels], and
 * its tokens are [1,S,width]. Failures go to the graph, and building on after one is safe. */
#pragma once

#include "models/checkpoint/architecture.h"
#include "models/image/draft.h"

/* Those that the task has no use for are NULL. */
struct image_results {
    struct value *embedding; /* [1,width] */
    struct value *logits;    /* [1,labels], or a detector's [1,objects,labels+1] */
    struct value *boxes;     /* [1,objects,4]: a centre and a size, as parts of the image's */
    const char *pooling;
};

/* The half of a dual encoder that embeds texts. */
struct text_tower {
    int64_t usual_positions;
    bool pads; /* it reads each text filled up to its last position */

    /* Gives [1,width] from the network's ids. `key_count` is as in `struct stack_use`. */
    struct value *(*embed)(struct network *network, const struct dim *key_count);
    enum score_function scores;
};

struct image_architecture {
    const char *class_name; /* of transformers' model for `task` */
    enum model_task task;
    const char *classifier_class; /* optional */
    const char *base;             /* what a classifier's other tensors start with */
    const char *processor;        /* its usual class of image processor */

    struct image_results (*build)(struct network *network, struct value *pixels, bool classifies);
    const struct text_tower *text_tower; /* optional */
};

extern const struct image_architecture architecture_vit, architecture_dinov2, architecture_resnet,
    architecture_detr, architecture_clip, architecture_siglip;

/* Convolutions */

/* The padding keeps the map's size, but for the stride. */
struct value *layer_conv(struct network *network, struct value *x, const char *name, bool has_bias,
                         int32_t stride, int32_t dilation);

/* Makes a token of each patch, and gives the grid of them as a feature map. */
struct value *layer_patches(struct network *network, struct value *pixels, const char *name,
                            bool has_bias);

/* A feature map's positions as tokens, row after row. */
struct value *map_as_tokens(struct graph *graph, struct value *map);

/* Puts one more token of that width first, whatever its rank. */
struct value *prepend_token(struct graph *graph, struct value *token, struct value *tokens);

/* Adds a table that has a row for each of an image's tokens. */
struct value *add_patch_positions(struct graph *graph, struct value *tokens, struct value *table);

/* Transformers */

/* From projected queries, keys and values, of which the first may have a length of its own. */
struct value *attend_by_heads(struct network *network, struct value *const qkv[3], int64_t heads,
                              enum causal causal);

/* A stack of layers that normalise before each block. The last three are the config's defaults. */
struct pre_norm_stack {
    const char *layers; /* what a layer's tensors start with, before its number */
    const char *attention_norm, *projections[3], *attention_output, *attention_scale;
    const char *mlp_norm, *up, *down, *mlp_scale; /* both scales are optional */
    bool is_gated;                                /* SwiGLU, with both halves in `up` */

    int64_t heads;
    const char *activation;
    double epsilon;
};

struct stack_use {
    enum causal causal;
    const struct dim *key_count; /* optional: only so many of the first tokens are attended to */

    /* Optional: the one token that is wanted. The last layer then computes no other. */
    const struct dim *only_token;
};

struct value *run_pre_norm_stack(struct network *network, const struct pre_norm_stack *stack,
                                 struct value *x, struct stack_use use);

/* Its parts, for the layers around it. */
int64_t pre_norm_heads(const struct network *network, const struct pre_norm_stack *stack);
struct value *pre_norm_normalize(struct network *network, const struct pre_norm_stack *stack,
                                 struct value *x, const char *name);
struct value *pre_norm_mlp(struct network *network, const struct pre_norm_stack *stack,
                           struct value *x);

/* resnet.c: these give the last feature map. */

/* By the network's config, which is transformers' for a ResNet. */
struct value *resnet_features(struct network *network, struct value *pixels);

/* By timm's names, and its name for the model. NULL if that is none that we build. */
struct value *timm_resnet_features(struct network *network, struct value *pixels, const char *name,
                                   bool dilates);

/* text_tower.c: builds the graph, and fills in the draft but for its program. */
void text_tower_build(const struct text_tower *tower, struct network *network, const char *folder,
                      struct text_draft *draft);

/* The settings of one half of a dual encoder: "text_config" or "vision_config". */
struct settings tower_settings(const struct settings *config, const char *key);

/* stages.h: the stages of a model that takes images, and what they hand each other. Private to this
 * folder. model.c lists them. */
#pragma once

#include "models/image/draft.h"
#include "models/stages/stage.h"

enum image_input {
    INPUT_IMAGE,
    INPUT_CAPTION,
    IMAGE_INPUT_COUNT,
};

enum dual_output {
    DUAL_EMBEDDING,
    DUAL_CAPTION_EMBEDDING,
    DUAL_LOGITS,
    MAX_IMAGE_OUTPUTS,
};

struct image_model {
    struct model model;
    struct image_draft parts;
    struct port outputs[MAX_IMAGE_OUTPUTS];
};

/* The binding's state. */
struct image_state {
    const struct image_draft *parts;
    size_t count;
    int64_t dimensions; /* of an embedding */
    bool normalizes;

    size_t next, scored;      /* how many images are prepared, and have their captions' logits */
    struct image_size *sizes; /* of each, upright and before it is resized */

    /* By port, and whether or not they are wanted. */
    struct tensor outputs[MAX_IMAGE_OUTPUTS];

    /* While the twin has the binding: its one output, and the request's outputs. */
    struct named_tensor twin_output;
    struct named_tensor *own_outputs;
};

/* Gives the tensor its memory, within the limit on a request's outputs. */
MUST_CHECK enum status image_make_output(struct binding *binding, const struct shape *shape,
                                         struct tensor *out, struct error *err);

/* Euclidean, and never so small that dividing by it would overflow. */
double vector_length(const float *vector, int64_t count);

typedef enum status image_stage_fn(struct binding *binding, struct error *err);

/* stages.c */

image_stage_fn image_read_request;   /* checks it, and makes the state */
image_stage_fn image_make_tasks;     /* decodes and prepares each image */
image_stage_fn image_require_finite; /* of what the graph has made */
image_stage_fn image_finish_vectors; /* cuts and normalizes the embeddings */
image_stage_fn image_place_boxes;    /* in the pixels of their images */
image_stage_fn image_give_outputs;

/* captions.c */

image_stage_fn captions_check;  /* that they are there, if an output needs them */
image_stage_fn captions_embed;  /* has the twin's stages run next */
image_stage_fn captions_return; /* takes the binding back from those */
image_stage_fn captions_score;

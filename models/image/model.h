/* model.h: what the APIs know about a model that takes images.
 *
 * Each image becomes a task of its own, so nothing is padded. The model's task tells its ports:
 *
 *   all          image              BYTES [N]: files, as they are or in base64
 *   an embedder  embedding          FP32 [N,width]
 *   a classifier logits             FP32 [N,labels], and on request the embedding
 *   a detector   logits             FP32 [N,objects,labels+1], of which the last means no object
 *                boxes              FP32 [N,objects,4]: left, top, right and bottom, in pixels
 *
 * A dual encoder is an embedder whose twin embeds texts into the same space. It may also be given
 *
 *                caption            BYTES [M], and then be asked for
 *                caption_embedding  FP32 [M,width]
 *                logits             FP32 [N,M], for how well each caption fits each image
 *
 * The parameters are `normalize` and `dimensions`, for embeddings, and the twin's for captions. */
#pragma once

#include "media/image/prepare.h"
#include "models/text/model.h"

#define BOX_SIDES 4

struct image_info {
    struct image_recipe recipe;

    int64_t width; /* of an embedding; 0 if it has none */
    const char *pooling;
    bool normalizes; /* unless a request says otherwise */

    const char *const *labels; /* of a classifier or a detector */
    int64_t label_count;
    enum score_function scores; /* of labels, or of captions */

    double logit_scale, logit_bias; /* a caption's logit is its cosine times one, plus the other */
};

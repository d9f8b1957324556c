/* prepare.h: makes a model's input of an image: resize, crop the centre, and normalize. */
#pragma once

#include "base/tensor.h"
#include "media/image/resize.h"

struct image_recipe {
    /* The new size is `exact` if that is set. Or else the proportions stay, and the shorter side
     * becomes `shortest_side`, unless the longer would then pass `longest_side`. 0 is unset. */
    struct image_size exact;
    int64_t shortest_side, longest_side;
    enum resize_filter filter;

    struct image_size crop; /* zeros for none */

    /* A byte becomes (byte * scale - mean) / deviation. */
    double scale, mean[IMAGE_CHANNELS], deviation[IMAGE_CHANNELS];
};

/* What every image comes to. Zeros if that depends on the image. */
struct image_size image_recipe_size(const struct image_recipe *recipe);

/* Gives FP32 [1,height,width,3] in `arena`, and leaves its working memory in `scratch`. */
MUST_CHECK enum status image_prepare(const struct image *image, const struct image_recipe *recipe,
                                     struct arena *scratch, struct arena *arena, struct tensor *out,
                                     struct error *err);

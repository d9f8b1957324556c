/* resize.h: resizes an image to the very bytes that torchvision gives, with antialiasing.
 *
 * A filter widens as the image shrinks, so that every pixel counts. Rows are resized first and
 * columns then, and each pass rounds to 8 bits. Pillow does the same with finer weights. */
#pragma once

#include "media/image/image.h"

enum resize_filter {
    FILTER_BILINEAR,
    FILTER_BICUBIC,
    FILTER_LANCZOS,
};

/* A part of the resized image. It may reach over the edges, and is black there. */
struct image_window {
    int64_t left, top;
    struct image_size size;
};

/* Computes only the window, which must overlap the resized image. The result has no gaps, and lies
 * in the arena with the working memory. */
MUST_CHECK enum status image_resize(const struct image *image, struct image_size size,
                                    enum resize_filter filter, struct image_window window,
                                    struct arena *arena, struct image *out, struct error *err);

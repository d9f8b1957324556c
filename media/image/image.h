/* image.h: decodes JPEG, PNG and WebP files to the pixels that transformers' pipelines see.
 *
 * Those open a file with Pillow, turn it as its EXIF orientation says, and convert it to RGB. That
 * drops alpha without blending, and applies no colour profile. An animation is its first frame.
 *
 * Decoding computes, so it belongs off the event loop. */
#pragma once

#include <stdint.h>

#include "base/arena.h"
#include "base/text.h"

#define IMAGE_CHANNELS 3

/* JPEG's own limit, which the other formats are held to. */
#define MAX_IMAGE_SIDE 65535

struct image_size {
    int64_t width, height;
};

/* A view of pixels, each a byte of red, green and blue. Turning one only changes its strides. */
struct image {
    struct image_size size;
    uint8_t *corner;                     /* the top left pixel */
    ptrdiff_t column_stride, row_stride; /* in bytes; below 0 runs backwards */
};

static inline uint8_t *image_pixel(const struct image *image, int64_t column, int64_t row)
{
    return image->corner + column * image->column_stride + row * image->row_stride;
}

/* Mirrored at its diagonal, so that rows are columns. */
static inline struct image image_transposed(struct image image)
{
    return (struct image){
        {image.size.height, image.size.width}, image.corner, image.row_stride, image.column_stride};
}

/* Uninitialised rows with no gaps between them. */
MUST_CHECK enum status image_allocate(struct image_size size, struct arena *arena,
                                      struct image *out, struct error *err);

/* The file is known by its first bytes. It may also be in base64, or be a data URL. One whose
 * header gives more than `max_pixels` is refused before they are allocated; 0 is no limit. */
MUST_CHECK enum status image_decode(struct text file, size_t max_pixels, struct arena *arena,
                                    struct image *out, struct error *err);

/* codec.h: what image.c and the decoders of each format hand each other. Private to this folder. */
#pragma once

#include "media/image/image.h"

struct image_decoding {
    struct text file;
    const char *format; /* its name, for messages */
    size_t max_pixels;
    struct arena *arena;
    struct error *err;

    struct image image;    /* as the file stores it */
    struct text exif, xmp; /* in the file or the arena; empty if it has none */
};

/* Each fills in the last three members. */
MUST_CHECK enum status decode_jpeg(struct image_decoding *decoding);
MUST_CHECK enum status decode_png(struct image_decoding *decoding);
MUST_CHECK enum status decode_webp(struct image_decoding *decoding);

/* Checks the size that the header gives, and allocates the image. */
MUST_CHECK enum status decoding_admit(struct image_decoding *decoding, struct image_size size);

/* Charges the arena for memory that a library takes for itself, with bytes that are never touched.
 */
MUST_CHECK enum status decoding_charge(struct image_decoding *decoding, size_t pixel_bytes);

MUST_CHECK enum status decoding_fail_cut(struct image_decoding *decoding);
MUST_CHECK enum status decoding_fail_damaged(struct image_decoding *decoding, const char *cause);

/* What comes before the EXIF data in a JPEG file, and in some others. */
#define EXIF_HEADER "Exif\0\0"

/* For a string literal, which may hold NULs. */
#define BYTES_OF(literal)            \
    {                                \
        literal, sizeof(literal) - 1 \
    }

static inline bool bytes_start_with(struct text bytes, struct text prefix)
{
    return bytes.length >= prefix.length && memcmp(bytes.bytes, prefix.bytes, prefix.length) == 0;
}

/* orientation.c: turns the image upright, as its metadata says. */
MUST_CHECK enum status decoding_turn_upright(struct image_decoding *decoding);

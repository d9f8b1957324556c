/* orientation.c: a camera stores the rows as its sensor has them, and notes which way it was held.
 *
 * As in Pillow, EXIF's note goes before XMP's, and metadata that cannot be read says nothing. */
#include <libexif/exif-data.h>

#include "base/macros.h"
#include "media/image/codec.h"

/* libexif reads no more, as a JPEG file's segment holds no more. */
#define MAX_EXIF_BYTES (64 * KIB)

#define NO_ORIENTATION (-1)

static int64_t entry_number(const ExifEntry *entry, ExifByteOrder order)
{
    if (entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= sizeof(ExifShort))
        return exif_get_short(entry->data, order);
    if (entry && entry->format == EXIF_FORMAT_LONG && entry->size >= sizeof(ExifLong))
        return exif_get_long(entry->data, order);
    return NO_ORIENTATION;
}

static enum status read_exif(struct image_decoding *decoding, int64_t *orientation)
{
    static const struct text header = BYTES_OF(EXIF_HEADER);
    size_t start = bytes_start_with(decoding->exif, header) ? 0 : header.length;
    size_t length = MIN(start + decoding->exif.length, MAX_EXIF_BYTES);
    unsigned char *segment = arena_alloc(decoding->arena, length);
    if (!segment)
        return arena_fail(decoding->arena, decoding->err);
    memcpy(segment, header.bytes, start);
    memcpy(segment + start, decoding->exif.bytes, length - start);

    ExifData *data = exif_data_new();
    if (!data)
        return fail_no_memory(decoding->err);
    exif_data_unset_option(data, EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
    exif_data_load_data(data, segment, (unsigned)length);
    *orientation = entry_number(exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION),
                                exif_data_get_byte_order(data));
    exif_data_unref(data);
    return ST_OK;
}

static int64_t read_xmp(struct text xmp)
{
    static const char *const keys[] = {"tiff:Orientation=\"", "tiff:Orientation>"};
    for (size_t i = 0; i < COUNT_OF(keys) && xmp.length > 0; i++) {
        const char *key = memmem(xmp.bytes, xmp.length - 1, keys[i], strlen(keys[i]));
        if (key)
            return key[strlen(keys[i])] - '0';
    }
    return NO_ORIENTATION;
}

static struct image mirrored(struct image image)
{
    image.corner = image_pixel(&image, image.size.width - 1, 0);
    image.column_stride = -image.column_stride;
    return image;
}

enum status decoding_turn_upright(struct image_decoding *decoding)
{
    /* By the tag's value, and in this order. */
    static const struct {
        bool transposes, mirrors, flips;
    } turns[] = {
        [2] = {.mirrors = true},
        [3] = {.mirrors = true, .flips = true},
        [4] = {.flips = true},
        [5] = {.transposes = true},
        [6] = {.transposes = true, .mirrors = true},
        [7] = {.transposes = true, .mirrors = true, .flips = true},
        [8] = {.transposes = true, .flips = true},
    };

    int64_t orientation = NO_ORIENTATION;
    if (decoding->exif.length > 0)
        TRY(read_exif(decoding, &orientation));
    if (orientation == NO_ORIENTATION)
        orientation = read_xmp(decoding->xmp);
    if (orientation < 0 || orientation >= (int64_t)COUNT_OF(turns))
        return ST_OK;

    struct image *image = &decoding->image;
    if (turns[orientation].transposes)
        *image = image_transposed(*image);
    if (turns[orientation].mirrors)
        *image = mirrored(*image);
    if (turns[orientation].flips)
        *image = image_transposed(mirrored(image_transposed(*image)));
    return ST_OK;
}

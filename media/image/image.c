/* image.c: tells a file's format by its first bytes, and has that format's decoder read it. */
#include <inttypes.h>

#include "base/macros.h"
#include "formats/base64.h"
#include "media/image/codec.h"

#define FORMATS_WE_READ "only JPEG, PNG and WebP are supported"

struct image_signature {
    size_t offset;
    struct text bytes;
    const char *name;
    enum status (*decode)(struct image_decoding *decoding); /* NULL if it is only named */
};

static const struct image_signature signatures[] = {
    {0, BYTES_OF("\xff\xd8\xff"), "JPEG", decode_jpeg},
    {0, BYTES_OF("\x89PNG"), "PNG", decode_png},
    {8, BYTES_OF("WEBP"), "WebP", decode_webp},

    {0, BYTES_OF("GIF8"), .name = "GIF"},
    {0, BYTES_OF("BM"), .name = "BMP"},
    {0, BYTES_OF("II*\0"), .name = "TIFF"},
    {0, BYTES_OF("MM\0*"), .name = "TIFF"},
    {4, BYTES_OF("ftypavi"), .name = "AVIF"},
    {4, BYTES_OF("ftyphei"), .name = "HEIC"},
    {4, BYTES_OF("ftypmif"), .name = "HEIF"},
    {4, BYTES_OF("ftyp"), .name = "MP4"},
    {4, BYTES_OF("jP  "), .name = "JPEG 2000"},
    {4, BYTES_OF("JXL "), .name = "JPEG XL"},
    {0, BYTES_OF("\xff\x0a"), .name = "JPEG XL"},
    {0, BYTES_OF("%PDF"), .name = "PDF"},
    {8, BYTES_OF("WAVE"), .name = "WAV"},
    {0, BYTES_OF("<"), .name = "SVG, HTML or XML"},
};

static const struct image_signature *find_signature(struct text file)
{
    for (size_t i = 0; i < COUNT_OF(signatures); i++) {
        size_t offset = signatures[i].offset;
        if (file.length > offset &&
            bytes_start_with((struct text){file.bytes + offset, file.length - offset},
                             signatures[i].bytes))
            return &signatures[i];
    }
    return NULL;
}

/* Whether it starts as one of our formats does in base64, or as a URL. JSON has no other way to
 * carry bytes. Of URLs, base64_decode_file() takes those that hold their data. */
static bool is_in_text(struct text file)
{
    static const char *const starts[] = {"/9j/", "iVBOR", "UklGR", "data:", "http:", "https:"};
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (bytes_start_with(file, text_of(starts[i])))
            return true;
    return false;
}

static enum status refuse_unknown(struct text file, struct error *err)
{
    if (file.length == 0)
        return fail(err, ST_INVALID, "the file is empty");

    error_set(err, "the file is not an image that is known: it starts with the bytes");
    for (size_t i = 0; i < MIN(file.length, 8); i++)
        error_append(err, " %02x", (unsigned char)file.bytes[i]);
    error_append(err, "; " FORMATS_WE_READ);
    return ST_INVALID;
}

enum status image_decode(struct text file, size_t max_pixels, struct arena *arena,
                         struct image *out, struct error *err)
{
    if (is_in_text(file))
        TRY(base64_decode_file(file, arena, &file, err));

    const struct image_signature *signature = find_signature(file);
    if (!signature)
        return refuse_unknown(file, err);
    if (!signature->decode)
        return fail(err, ST_UNSUPPORTED, "the file is %s; " FORMATS_WE_READ, signature->name);

    struct image_decoding decoding = {file, signature->name, max_pixels, arena, .err = err};
    TRY(signature->decode(&decoding));
    TRY(decoding_turn_upright(&decoding));
    *out = decoding.image;
    return ST_OK;
}

enum status image_allocate(struct image_size size, struct arena *arena, struct image *out,
                           struct error *err)
{
    ptrdiff_t row_bytes = size.width * IMAGE_CHANNELS;
    uint8_t *pixels = arena_alloc(arena, (size_t)(row_bytes * size.height));
    *out = (struct image){size, pixels, IMAGE_CHANNELS, row_bytes};
    return pixels ? ST_OK : arena_fail(arena, err);
}

/* For the decoders */

#define IMAGE_HAS_PIXELS "the image has %" PRId64 " x %" PRId64 " pixels"

enum status decoding_admit(struct image_decoding *decoding, struct image_size size)
{
    size_t limit = decoding->max_pixels;
    if (limit > 0 && (uint64_t)saturating_mul(size.width, size.height) > limit)
        return fail(decoding->err, ST_TOO_LARGE,
                    IMAGE_HAS_PIXELS "; the limit is %zu (--max-image-pixels)", size.width,
                    size.height, limit);
    if (MAX(size.width, size.height) > MAX_IMAGE_SIDE)
        return fail(decoding->err, ST_TOO_LARGE, IMAGE_HAS_PIXELS ", and a side may have %d",
                    size.width, size.height, MAX_IMAGE_SIDE);
    return image_allocate(size, decoding->arena, &decoding->image, decoding->err);
}

enum status decoding_charge(struct image_decoding *decoding, size_t pixel_bytes)
{
    struct image_size size = decoding->image.size;
    if (!arena_alloc(decoding->arena, (size_t)(size.width * size.height) * pixel_bytes))
        return arena_fail(decoding->arena, decoding->err);
    return ST_OK;
}

enum status decoding_fail_cut(struct image_decoding *decoding)
{
    return fail(decoding->err, ST_INVALID,
                "the %s file is cut short: its %zu bytes end before the image does",
                decoding->format, decoding->file.length);
}

enum status decoding_fail_damaged(struct image_decoding *decoding, const char *cause)
{
    return fail(decoding->err, ST_INVALID, "the %s file cannot be decoded: %s", decoding->format,
                cause);
}

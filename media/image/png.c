/* png.c: PNG files, by libspng. */
#include <spng.h>

#include "base/macros.h"
#include "media/image/codec.h"

/* Of texts and profiles together, once they are inflated. Pillow has the same limit. */
#define MAX_METADATA_BYTES (64 * MIB)

static enum status check(struct image_decoding *decoding, int result)
{
    if (result == SPNG_OK)
        return ST_OK;
    if (result == SPNG_EMEM)
        return fail_no_memory(decoding->err);
    if (result == SPNG_IO_EOF || result == SPNG_EOF)
        return decoding_fail_cut(decoding);
    return decoding_fail_damaged(decoding, spng_strerror(result));
}

/* Pixels */

/* Pillow cuts colours of 16 bits to their high bytes, but takes such greys for plain numbers, and
 * clips them. This works from the end, where the pixels overwrite no sample that is still needed.
 */
static void convert_wide_greys(uint8_t *bytes, size_t count)
{
    for (size_t i = count; i-- > 0;) {
        uint16_t grey;
        memcpy(&grey, bytes + i * sizeof grey, sizeof grey);
        memset(bytes + i * IMAGE_CHANNELS, MIN(grey, UINT8_MAX), IMAGE_CHANNELS);
    }
}

static enum status read_pixels(struct image_decoding *decoding, spng_ctx *png)
{
    struct spng_ihdr header;
    TRY(check(decoding, spng_set_chunk_limits(png, MAX_METADATA_BYTES, MAX_METADATA_BYTES)));
    TRY(check(decoding, spng_set_png_buffer(png, decoding->file.bytes, decoding->file.length)));
    TRY(check(decoding, spng_get_ihdr(png, &header)));
    TRY(decoding_admit(decoding, (struct image_size){header.width, header.height}));

    size_t count = (size_t)header.width * header.height;
    bool is_wide_grey = header.color_type == SPNG_COLOR_TYPE_GRAYSCALE && header.bit_depth == 16;
    TRY(check(decoding, spng_decode_image(png, decoding->image.corner, count * IMAGE_CHANNELS,
                                          is_wide_grey ? SPNG_FMT_PNG : SPNG_FMT_RGB8, 0)));
    if (is_wide_grey)
        convert_wide_greys(decoding->image.corner, count);
    return ST_OK;
}

/* Metadata */

static enum status keep(struct image_decoding *decoding, const char *bytes, size_t length,
                        struct text *out)
{
    *out = (struct text){arena_strndup(decoding->arena, bytes, length), length};
    return out->bytes ? ST_OK : arena_fail(decoding->arena, decoding->err);
}

/* ImageMagick writes three lines of heading, and then the bytes in hexadecimal. */
static enum status keep_raw_exif(struct image_decoding *decoding, const struct spng_text *text)
{
    static const char digits[16] = "0123456789abcdef";
    uint8_t *bytes = arena_calloc(decoding->arena, text->length / 2 + 1, 1);
    if (!bytes)
        return arena_fail(decoding->arena, decoding->err);

    size_t lines = 0, count = 0;
    for (size_t i = 0; i < text->length; i++) {
        const char *digit = memchr(digits, text->text[i], sizeof digits);
        lines += text->text[i] == '\n';
        if (digit && lines >= 3) {
            bytes[count / 2] = (uint8_t)(bytes[count / 2] << 4 | (digit - digits));
            count++;
        }
    }
    decoding->exif = (struct text){(const char *)bytes, count / 2};
    return ST_OK;
}

static enum status read_texts(struct image_decoding *decoding, spng_ctx *png)
{
    uint32_t count;
    if (spng_get_text(png, NULL, &count) != SPNG_OK)
        return ST_OK;

    struct spng_text *texts = ARENA_NEW(decoding->arena, struct spng_text, count);
    if (!texts)
        return arena_fail(decoding->arena, decoding->err);
    TRY(check(decoding, spng_get_text(png, texts, &count)));

    for (const struct spng_text *text = texts; text < texts + count; text++) {
        if (strcmp(text->keyword, "XML:com.adobe.xmp") == 0)
            TRY(keep(decoding, text->text, text->length, &decoding->xmp));
        if (strcmp(text->keyword, "Raw profile type exif") == 0 && !decoding->exif.bytes)
            TRY(keep_raw_exif(decoding, text));
    }
    return ST_OK;
}

static enum status read_metadata(struct image_decoding *decoding, spng_ctx *png)
{
    /* It may follow the pixels. A fault there would have the library forget all that it has read.
     */
    TRY(check(decoding, spng_decode_chunks(png)));

    struct spng_exif exif;
    if (spng_get_exif(png, &exif) == SPNG_OK)
        TRY(keep(decoding, exif.data, exif.length, &decoding->exif));
    return read_texts(decoding, png);
}

enum status decode_png(struct image_decoding *decoding)
{
    spng_ctx *png = spng_ctx_new(0);
    if (!png)
        return fail_no_memory(decoding->err);

    enum status status = read_pixels(decoding, png);
    if (status == ST_OK)
        status = read_metadata(decoding, png);
    spng_ctx_free(png);
    return status;
}

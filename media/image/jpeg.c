/* jpeg.c: JPEG files, by libjpeg, which reports a failure by calling a function that must not
 * return. */
#include <setjmp.h>
#include <stdio.h>

/* These need <stdio.h>, and the first has to come first. */
/* clang-format off */
#include <jpeglib.h>
#include <jerror.h>
/* clang-format on */

#include "base/macros.h"
#include "media/image/codec.h"

/* Each scan of a progressive file is a pass over the whole image, and takes only a few bytes.
 * Encoders write about ten. */
#define MAX_SCANS 100

#define CMYK_CHANNELS 4

struct jpeg_reading {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    struct image_decoding *decoding;
    enum status status;
    jmp_buf exit;
};

/* Failures */

static _Noreturn void give_up(struct jpeg_reading *reading, enum status status)
{
    reading->status = status;
    longjmp(reading->exit, 1);
}

static void on_error(j_common_ptr jpeg)
{
    struct jpeg_reading *reading = jpeg->client_data;
    if (jpeg->err->msg_code == JERR_OUT_OF_MEMORY)
        give_up(reading, fail_no_memory(reading->decoding->err));

    char cause[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, cause);
    give_up(reading, decoding_fail_damaged(reading->decoding, cause));
}

/* After these warnings, the library would make up the pixels that are lost. */
static void on_message(j_common_ptr jpeg, int level)
{
    (void)level;
    struct jpeg_reading *reading = jpeg->client_data;
    int code = jpeg->err->msg_code;
    if (code == JWRN_JPEG_EOF)
        give_up(reading, decoding_fail_cut(reading->decoding));
    if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC)
        on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg)
{
    struct jpeg_reading *reading = jpeg->client_data;
    if (reading->jpeg.input_scan_number > MAX_SCANS)
        give_up(reading, fail(reading->decoding->err, ST_UNSUPPORTED,
                              "the JPEG file has more than %d scans", MAX_SCANS));
}

/* Metadata */

/* The library's own way to keep segments takes time in the square of their number. */
static boolean on_metadata(j_decompress_ptr jpeg)
{
    struct jpeg_reading *reading = jpeg->client_data;
    struct image_decoding *decoding = reading->decoding;
    const JOCTET *next = jpeg->src->next_input_byte;
    size_t left = jpeg->src->bytes_in_buffer;
    size_t length = left < 2 ? 2 : MAX((size_t)next[0] << 8 | next[1], 2);
    if (length > left)
        give_up(reading, decoding_fail_cut(decoding));

    struct text segment = {(const char *)next + 2, length - 2};
    if (bytes_start_with(segment, (struct text)BYTES_OF(EXIF_HEADER)) && !decoding->exif.bytes)
        decoding->exif = segment;
    if (bytes_start_with(segment, text_of("http://ns.adobe.com/xap/1.0/")))
        decoding->xmp = segment;
    jpeg->src->skip_input_data(jpeg, (long)length);
    return TRUE;
}

/* Pixels */

/* Files hold each ink inverted, as Adobe writes them. */
static void convert_inks(const uint8_t *inks, uint8_t *pixels, int64_t count)
{
    for (int64_t i = 0; i < count; i++, inks += CMYK_CHANNELS, pixels += IMAGE_CHANNELS) {
        unsigned light = inks[CMYK_CHANNELS - 1];
        for (int channel = 0; channel < IMAGE_CHANNELS; channel++)
            pixels[channel] = (uint8_t)((inks[channel] * light + UINT8_MAX / 2) / UINT8_MAX);
    }
}

static enum status read_image(struct jpeg_reading *reading)
{
    struct jpeg_decompress_struct *jpeg = &reading->jpeg;
    struct image_decoding *decoding = reading->decoding;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &reading->progress;
    jpeg_mem_src(jpeg, (const unsigned char *)decoding->file.bytes, decoding->file.length);
    jpeg_set_marker_processor(jpeg, JPEG_APP0 + 1, on_metadata);

    jpeg_read_header(jpeg, TRUE);
    TRY(decoding_admit(decoding, (struct image_size){jpeg->image_width, jpeg->image_height}));
    if (jpeg_has_multiple_scans(jpeg))
        TRY(decoding_charge(decoding, (size_t)jpeg->num_components * sizeof(JCOEF)));

    uint8_t *inks = NULL;
    if (jpeg->out_color_space != JCS_CMYK)
        jpeg->out_color_space = JCS_RGB;
    else if (!(inks = arena_alloc(decoding->arena, (size_t)jpeg->image_width * CMYK_CHANNELS)))
        return arena_fail(decoding->arena, decoding->err);

    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < jpeg->output_height) {
        uint8_t *row = image_pixel(&decoding->image, 0, jpeg->output_scanline);
        jpeg_read_scanlines(jpeg, inks ? &inks : &row, 1);
        if (inks)
            convert_inks(inks, row, jpeg->output_width);
    }
    return ST_OK;
}

/* Apart from its caller, whose variables a jump could otherwise spoil. */
static void try_reading(struct jpeg_reading *reading)
{
    if (setjmp(reading->exit) == 0)
        reading->status = read_image(reading);
}

enum status decode_jpeg(struct image_decoding *decoding)
{
    struct jpeg_reading reading = {.progress.progress_monitor = on_progress, .decoding = decoding};
    reading.jpeg.client_data = &reading;
    reading.jpeg.err = jpeg_std_error(&reading.errors);
    reading.errors.error_exit = on_error;
    reading.errors.emit_message = on_message;

    try_reading(&reading);
    jpeg_destroy_decompress(&reading.jpeg);
    return reading.status;
}

/* webp.c: WebP files, by libwebp. */
#include <webp/decode.h>
#include <webp/demux.h>

#include "media/image/codec.h"

/* It lies in the file. */
static struct text find_chunk(const WebPDemuxer *container, const char *name)
{
    WebPChunkIterator found;
    if (!WebPDemuxGetChunk(container, name, 1, &found))
        return (struct text){0};

    struct text chunk = {(const char *)found.chunk.bytes, found.chunk.size};
    WebPDemuxReleaseChunkIterator(&found);
    return chunk;
}

/* An animation's frame may cover only a part of the image, which the container has checked. */
static enum status read_frame(struct image_decoding *decoding, const WebPIterator *frame)
{
    const struct image *image = &decoding->image;
    uint8_t *start = image_pixel(image, frame->x_offset, frame->y_offset);
    uint8_t *end = image_pixel(image, 0, image->size.height);
    if (frame->width != image->size.width || frame->height != image->size.height)
        memset(image->corner, 0, (size_t)(end - image->corner));

    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config))
        return fail(decoding->err, ST_INTERNAL,
                    "libwebp is not the one that tensord was built for");
    config.output.colorspace = MODE_RGB;
    config.output.is_external_memory = true;
    config.output.u.RGBA = (WebPRGBABuffer){start, (int)image->row_stride, (size_t)(end - start)};

    VP8StatusCode result = WebPDecode(frame->fragment.bytes, frame->fragment.size, &config);
    if (result == VP8_STATUS_OUT_OF_MEMORY)
        return fail_no_memory(decoding->err);
    return result == VP8_STATUS_OK ? ST_OK
                                   : decoding_fail_damaged(decoding, "its pixels are damaged");
}

static enum status read_container(struct image_decoding *decoding, const WebPDemuxer *container)
{
    TRY(decoding_admit(decoding,
                       (struct image_size){WebPDemuxGetI(container, WEBP_FF_CANVAS_WIDTH),
                                           WebPDemuxGetI(container, WEBP_FF_CANVAS_HEIGHT)}));
    TRY(decoding_charge(decoding,
                        sizeof(uint32_t))); /* lossless pixels, and alpha, are kept whole */
    decoding->exif = find_chunk(container, "EXIF");
    decoding->xmp = find_chunk(container, "XMP ");

    WebPIterator frame;
    if (!WebPDemuxGetFrame(container, 1, &frame))
        return decoding_fail_damaged(decoding, "it has no frame");
    enum status status = read_frame(decoding, &frame);
    WebPDemuxReleaseIterator(&frame);
    return status;
}

/* A file starts with "RIFF", and then gives the length of all that follows these 8 bytes. */
static bool is_cut(const WebPData *file)
{
    size_t length = 0;
    for (int i = 7; i >= 4; i--)
        length = length << 8 | file->bytes[i];
    return file->size - 8 < length;
}

enum status decode_webp(struct image_decoding *decoding)
{
    WebPData file = {(const uint8_t *)decoding->file.bytes, decoding->file.length};
    if (is_cut(&file))
        return decoding_fail_cut(decoding);

    WebPDemuxer *container = WebPDemux(&file);
    if (!container)
        return decoding_fail_damaged(decoding, "its chunks are damaged");
    enum status status = read_container(decoding, container);
    WebPDemuxDelete(container);
    return status;
}

#include "formats/deflate.h"

#define ZLIB_CONST
#include <limits.h>
#include <stdlib.h>
#include <strings.h>
#include <zlib.h>

#include "base/macros.h"

#define STEP_BYTES (64 * KIB)

/* The q-value that the list gives to a coding, or else to "*". */
static double weight_of(const char *list, const char *coding)
{
    double otherwise = 0;
    for (const char *item = list; *(item += strspn(item, ", \t")); item += strcspn(item, ",")) {
        size_t length = strcspn(item, ",; \t");
        const char *equals = memchr(item, '=', strcspn(item, ","));
        double weight = equals ? strtod(equals + 1, NULL) : 1;

        if (length == strlen(coding) && strncasecmp(item, coding, length) == 0)
            return weight;
        if (length == 1 && *item == '*')
            otherwise = weight;
    }
    return otherwise;
}

const char *encoding_choose(const char *accepted)
{
    if (!accepted)
        return NULL;

    double gzip = weight_of(accepted, "gzip"), zlib = weight_of(accepted, "deflate");
    if (gzip > 0 && gzip >= zlib)
        return "gzip";
    return zlib > 0 ? "deflate" : NULL;
}

/* With no bytes, it finishes the stream. */
static void feed(z_stream *stream, const char *bytes, size_t size_bytes, size_t step_bytes,
                 struct buffer *out)
{
    stream->next_in = (const Bytef *)bytes;
    for (int result = Z_OK; bytes ? size_bytes > 0 : result != Z_STREAM_END;) {
        if (!(stream->next_out = (Bytef *)buffer_reserve(out, step_bytes)))
            return;

        uInt offered = stream->avail_in = (uInt)MIN(size_bytes, UINT_MAX);
        stream->avail_out = (uInt)step_bytes;
        result = deflate(stream, bytes ? Z_NO_FLUSH : Z_FINISH);
        size_bytes -= offered - stream->avail_in;
        buffer_commit(out, step_bytes - stream->avail_out);
    }
}

void deflate_buffer(struct buffer *buffer, const char *encoding)
{
    /* Tensors hardly shrink with more effort, and a small window is quicker to set up. */
    const int gzip_wrapper = 16;
    bool is_small = buffer->size_bytes <= 4 * KIB;
    int window_bits =
        (is_small ? 12 : MAX_WBITS) + (strcmp(encoding, "gzip") == 0 ? gzip_wrapper : 0);

    z_stream stream = {0};
    if (buffer->has_failed || deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, window_bits,
                                           is_small ? 5 : 8, Z_DEFAULT_STRATEGY) != Z_OK) {
        buffer->has_failed = true;
        return;
    }

    struct buffer out = {.arena = buffer->arena};
    size_t step_bytes = is_small ? KIB : STEP_BYTES;
    for (const struct buffer_piece *piece = buffer->first; piece; piece = piece->next)
        if (piece->size_bytes > 0)
            feed(&stream, piece->bytes, piece->size_bytes, step_bytes, &out);
    feed(&stream, NULL, 0, step_bytes, &out);

    deflateEnd(&stream);
    *buffer = out;
}

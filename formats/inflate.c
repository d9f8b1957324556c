#include "formats/inflate.h"

#define ZLIB_CONST
#include <limits.h>
#include <strings.h>
#include <zlib.h>

#include "base/macros.h"

#define STEP_BYTES (32 * KIB)

/* Inflates into `out`, or with NULL only counts. Stops once it is past the limit. */
static int run(z_stream *stream, struct text compressed, char *out, size_t limit_bytes)
{
    Bytef scratch[STEP_BYTES];
    int result = inflateReset(stream);
    while (result == Z_OK && stream->total_out <= limit_bytes) {
        stream->next_in = (const Bytef *)compressed.bytes + stream->total_in;
        stream->avail_in = (uInt)MIN(compressed.length - stream->total_in, UINT_MAX);
        stream->next_out = out ? (Bytef *)out + stream->total_out : scratch;
        stream->avail_out =
            (uInt)MIN(limit_bytes - stream->total_out, out ? GIB : STEP_BYTES - 1) + 1;
        result = inflate(stream, Z_NO_FLUSH);
    }
    stream->next_out = NULL;
    return result;
}

/* Neither format says truly how large it is, so a first pass finds out. */
static enum status measure(z_stream *stream, const char *encoding, struct text compressed,
                           size_t limit_bytes, struct error *err)
{
    int result = run(stream, compressed, NULL, limit_bytes);
    if (stream->total_out > limit_bytes)
        return fail(err, ST_TOO_LARGE,
                    "the body inflates to over the limit of %zu (--max-body-bytes)", limit_bytes);
    if (result == Z_MEM_ERROR)
        return fail_no_memory(err);
    if (result != Z_STREAM_END)
        return fail(err, ST_INVALID, "malformed %s data: %s", encoding,
                    stream->msg ? stream->msg : "it is cut short");
    if (stream->total_in < compressed.length)
        return fail(err, ST_INVALID, "malformed %s data: other bytes follow it", encoding);
    return ST_OK;
}

static enum status expand(z_stream *stream, struct text compressed, struct arena *arena,
                          struct text *out, struct error *err)
{
    size_t size_bytes = stream->total_out;
    char *bytes = arena_alloc(arena, size_bytes + 1);
    if (!bytes)
        return arena_fail(arena, err);
    if (run(stream, compressed, bytes, size_bytes) != Z_STREAM_END)
        return fail_no_memory(err);

    bytes[size_bytes] = '\0';
    *out = (struct text){bytes, size_bytes};
    return ST_OK;
}

enum status inflate_body(const char *encoding, struct text compressed, size_t limit_bytes,
                         struct arena *arena, struct text *out, struct error *err)
{
    bool is_gzip = strcasecmp(encoding, "gzip") == 0;
    if (!is_gzip && strcasecmp(encoding, "deflate") != 0)
        return fail(err, ST_UNSUPPORTED, "the encoding '%.40s' is not one of gzip, deflate",
                    encoding);

    const int gzip_wrapper = 16;
    z_stream stream = {0};
    if (inflateInit2(&stream, MAX_WBITS + (is_gzip ? gzip_wrapper : 0)) != Z_OK)
        return fail_no_memory(err);

    enum status status = measure(&stream, encoding, compressed, limit_bytes, err);
    if (status == ST_OK)
        status = expand(&stream, compressed, arena, out, err);
    inflateEnd(&stream);
    return status;
}

/* container.c: tells a file's format from its bytes, whatever its name says.
 *
 * The libraries play a WAV or an Ogg file that is cut short as if it were whole, so their framing
 * is checked here. libsndfile also reads two dozen rare formats, which never reach it. */
#include <endian.h>
#include <stdio.h>

#include "base/macros.h"
#include "media/audio/codec.h"

#define ADVICE "send WAV, FLAC, Ogg (Vorbis or Opus) or MP3"

#define ID3_HEADER_BYTES 10
#define RIFF_HEADER_BYTES 12
#define CHUNK_HEADER_BYTES 8
#define OGG_HEADER_BYTES 27
#define OGG_FIRST_PACKET (OGG_HEADER_BYTES + 1) /* on a page of one segment */
#define OGG_BEGINS_STREAM 0x02

/* A program that writes WAV to a pipe cannot know the length, and gives one of about 2 or 4 GiB. */
#define LEAST_PLACEHOLDER_BYTES 0x7FFF0000

/* Any file has the mark NULL. */
static bool has_mark(struct text bytes, size_t at, const char *mark)
{
    return !mark ||
           (at + strlen(mark) <= bytes.length && memcmp(bytes.bytes + at, mark, strlen(mark)) == 0);
}

/* 0 past the end. */
static unsigned byte_at(struct text bytes, size_t at)
{
    return at < bytes.length ? (unsigned char)bytes.bytes[at] : 0;
}

static enum status check_wav(struct text bytes, struct error *err)
{
    for (size_t at = RIFF_HEADER_BYTES; at + CHUNK_HEADER_BYTES <= bytes.length;) {
        uint32_t field;
        memcpy(&field, bytes.bytes + at + 4, sizeof field);
        size_t size = le32toh(field), left = bytes.length - at - CHUNK_HEADER_BYTES;

        if (!has_mark(bytes, at, "data"))
            at += CHUNK_HEADER_BYTES + ROUND_UP(size, 2);
        else if (size <= left || size >= LEAST_PLACEHOLDER_BYTES)
            return ST_OK;
        else
            return fail(err, ST_INVALID,
                        "the WAV file is cut short: its header promises %zu bytes of sound, and "
                        "%zu follow",
                        size, left);
    }
    return fail(err, ST_INVALID, "the WAV file is cut short or damaged: it has no 'data' chunk");
}

/* Voice notes often lack the flag that ends a stream, so only a broken page shows a cut. */
static enum status check_ogg(struct text bytes, struct error *err)
{
    if (byte_at(bytes, OGG_HEADER_BYTES - 1) != 1)
        return fail(err, ST_INVALID, "the Ogg file is damaged: its first page is not one header");

    bool has_data = false;
    for (size_t at = 0; has_mark(bytes, at, "OggS");) {
        bool begins_stream = byte_at(bytes, at + 5) & OGG_BEGINS_STREAM;
        if (begins_stream && has_data)
            return fail(err, ST_UNSUPPORTED,
                        "the Ogg file is a chain of several streams; send each by itself");
        has_data |= !begins_stream;

        size_t segments = byte_at(bytes, at + OGG_HEADER_BYTES - 1), sizes = at + OGG_HEADER_BYTES;
        at = sizes + segments;
        for (size_t i = 0; i < segments; i++)
            at += byte_at(bytes, sizes + i);
        if (at > bytes.length)
            return fail(err, ST_INVALID, "the Ogg file is cut short: it ends inside a page");
    }
    return ST_OK;
}

/* The first row whose two marks a file has is its format. */
static const struct sound_format {
    const char *name, *start;
    size_t at;
    const char *mark;
    const struct sound_codec *codec; /* NULL if it is refused */
    enum status (*check)(struct text bytes, struct error *err);
} formats[] = {
    {"WAV", "RIFF", 8, "WAVE", &sndfile_codec, check_wav},
    {"WAV", "RF64", 8, "WAVE", &sndfile_codec, check_wav},
    {"FLAC", "fLaC", .codec = &sndfile_codec},
    {"Ogg", "OggS", OGG_FIRST_PACKET, "\1vorbis", &vorbis_codec, check_ogg},
    {"Ogg", "OggS", OGG_FIRST_PACKET, "OpusHead", &sndfile_codec, check_ogg},
    {"Ogg with another codec", .start = "OggS"},
    {"M4A or MP4 (AAC)", .at = 4, .mark = "ftyp"},
    {"WebM or Matroska", .start = "\x1A\x45\xDF\xA3"},
    {"AAC", .start = "\xFF\xF1"},
    {"AAC", .start = "\xFF\xF9"},
    {"AMR", .start = "#!AMR"},
    {"WMA", .start = "\x30\x26\xB2\x75"},
    {"AIFF", .at = 8, .mark = "AIF"},
    {"CAF", .start = "caff"},
    {"AVI", .at = 8, .mark = "AVI "},
    {"a JPEG image", .start = "\xFF\xD8\xFF"},
    {"a PNG image", .start = "\x89PNG"},
    {"a WebP image", .at = 8, .mark = "WEBP"},
};

static struct text skip(struct text bytes, size_t count)
{
    count = MIN(count, bytes.length);
    return (struct text){bytes.bytes + count, bytes.length - count};
}

/* Taggers put these before MP3, and also before FLAC and AAC. A size has seven bits in each byte.
 */
static struct text skip_id3_tags(struct text bytes)
{
    while (has_mark(bytes, 0, "ID3")) {
        size_t size = 0;
        for (size_t at = ID3_HEADER_BYTES - 4; at < ID3_HEADER_BYTES; at++)
            size = size << 7 | (byte_at(bytes, at) & 0x7F);
        bytes = skip(bytes, ID3_HEADER_BYTES + size);
    }
    return bytes;
}

/* Eleven set bits, a version, and then layer II or III. Layer I would match UTF-16's mark. */
static bool starts_mpeg_frame(struct text bytes)
{
    unsigned second = byte_at(bytes, 1), layer = 4 - (second >> 1 & 3);
    return byte_at(bytes, 0) == 0xFF && second >= 0xE0 && (layer == 2 || layer == 3);
}

enum status sound_file_identify(struct sound_file *file, struct error *err)
{
    if (file->bytes.length == 0)
        return fail(err, ST_INVALID, "the recording is an empty file");

    bool has_tags = has_mark(file->bytes, 0, "ID3");
    struct text bytes = file->bytes = skip_id3_tags(file->bytes);
    for (const struct sound_format *format = formats; format < formats + COUNT_OF(formats);
         format++) {
        if (!has_mark(bytes, 0, format->start) || !has_mark(bytes, format->at, format->mark))
            continue;
        if (!format->codec)
            return fail(err, ST_UNSUPPORTED, "the recording is %s, which is not supported; " ADVICE,
                        format->name);

        file->format = format->name;
        file->codec = format->codec;
        return format->check ? format->check(bytes, err) : ST_OK;
    }

    if (!has_tags && !starts_mpeg_frame(bytes))
        return fail(err, ST_INVALID,
                    "the recording is in no known format: it starts with the bytes %02x %02x %02x "
                    "%02x; " ADVICE,
                    byte_at(bytes, 0), byte_at(bytes, 1), byte_at(bytes, 2), byte_at(bytes, 3));
    file->format = "MP3";
    file->codec = &mp3_codec;
    return ST_OK;
}

size_t sound_file_read(struct sound_file *file, void *to, size_t size_bytes)
{
    struct text rest = skip(file->bytes, file->position);
    size_bytes = MIN(size_bytes, rest.length);
    memcpy(to, rest.bytes, size_bytes);
    file->position += size_bytes;
    return size_bytes;
}

int64_t sound_file_seek(struct sound_file *file, int64_t offset, int whence)
{
    size_t origin = whence == SEEK_SET   ? 0
                    : whence == SEEK_CUR ? file->position
                                         : file->bytes.length;
    int64_t position = saturating_add((int64_t)origin, offset);
    if (position < 0)
        return -1;

    file->position = (size_t)position;
    return position;
}

enum status sound_file_fail_cut(const struct sound_file *file, int64_t frames, struct error *err)
{
    return fail(err, ST_INVALID,
                "the %s file is cut short or damaged: its header promises %.2f s of sound, and it "
                "holds %.2f s",
                file->format, (double)file->frames / (double)file->rate,
                (double)frames / (double)file->rate);
}

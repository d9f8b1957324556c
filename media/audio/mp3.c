/* mp3.c: decodes MP3 from memory, with libmpg123.
 *
 * libsndfile has the same decoder, but stops at the length that it expects from the first frame.
 * That loses the end of a file whose bit rate varies and that has no header to say so, and of
 * several files joined. It also lets the decoder write to standard error. */
#include <mpg123.h>

#include "media/audio/codec.h"

/* A file may change between mono and stereo. */
#define FLAGS \
    (MPG123_QUIET | MPG123_GAPLESS | MPG123_SKIP_ID3V2 | MPG123_FORCE_FLOAT | MPG123_FORCE_STEREO)

static ssize_t on_read(void *file, void *to, size_t size_bytes)
{
    return (ssize_t)sound_file_read(file, to, size_bytes);
}

static off_t on_seek(void *file, off_t offset, int whence)
{
    return sound_file_seek(file, offset, whence);
}

static enum status refuse(const struct sound_file *file, int code, struct error *err)
{
    const char *reason = code == MPG123_DONE         ? "it has no whole frame"
                         : code == MPG123_NEW_FORMAT ? "its sample rate changes"
                         : code == MPG123_ERR        ? mpg123_strerror(file->handle)
                                                     : mpg123_plain_strerror(code);
    return fail(err, ST_INVALID, "the MP3 file is cut short or damaged: %s", reason);
}

/* Counts the frames, which decodes nothing. Only an encoder's header can show that some are
 * missing. */
static enum status measure(struct sound_file *file, struct error *err)
{
    long encoder_delay = -1;
    mpg123_getstate(file->handle, MPG123_ENC_DELAY, &encoder_delay, NULL);
    file->frames = encoder_delay >= 0 ? mpg123_length(file->handle) : 0;

    int code = mpg123_scan(file->handle);
    if (code != MPG123_OK)
        return refuse(file, code, err);

    int64_t counted = mpg123_length(file->handle);
    if (counted < file->frames)
        return sound_file_fail_cut(file, counted, err);
    file->frames = counted;
    return ST_OK;
}

static enum status mp3_open(struct sound_file *file, struct error *err)
{
    mpg123_handle *decoder = file->handle = mpg123_new(NULL, NULL);
    if (!decoder)
        return fail_no_memory(err);

    mpg123_param(decoder, MPG123_FLAGS, FLAGS, 0);
    mpg123_param(decoder, MPG123_RESYNC_LIMIT, -1, 0); /* tags of any size may follow the sound */
    mpg123_replace_reader_handle(decoder, on_read, on_seek, NULL);

    int code = mpg123_open_handle(decoder, file);
    if (code == MPG123_OK)
        code = mpg123_getformat(decoder, &file->rate, &file->channels, NULL);
    return code == MPG123_OK ? measure(file, err) : refuse(file, code, err);
}

static enum status mp3_read(struct sound_file *file, float *frames, size_t most, size_t *count,
                            struct error *err)
{
    size_t frame_bytes = (size_t)file->channels * sizeof *frames, size_bytes = 0;
    int code = mpg123_read(file->handle, frames, most * frame_bytes, &size_bytes);
    *count = size_bytes / frame_bytes;
    return code == MPG123_OK || code == MPG123_DONE ? ST_OK : refuse(file, code, err);
}

static void mp3_close(struct sound_file *file)
{
    mpg123_delete(file->handle);
}

const struct sound_codec mp3_codec = {mp3_open, mp3_read, mp3_close};

/* vorbis.c: decodes Ogg Vorbis from memory, with libvorbisfile.
 *
 * libsndfile has the same decoder, but leaks its memory for each file with a damaged header. */
#define OV_EXCLUDE_STATIC_CALLBACKS
#include <stdlib.h>
#include <vorbis/vorbisfile.h>

#include "media/audio/codec.h"

static size_t on_read(void *to, size_t element_bytes, size_t count, void *file)
{
    return sound_file_read(file, to, element_bytes * count) / element_bytes;
}

static int on_seek(void *file, ogg_int64_t offset, int whence)
{
    return sound_file_seek(file, offset, whence) < 0 ? -1 : 0;
}

static long on_tell(void *file)
{
    return (long)((struct sound_file *)file)->position;
}

static enum status refuse(const char *part, struct error *err)
{
    return fail(err, ST_INVALID, "the Ogg file is damaged: its %s cannot be decoded", part);
}

static enum status vorbis_open(struct sound_file *file, struct error *err)
{
    OggVorbis_File *decoder = file->handle = calloc(1, sizeof *decoder);
    if (!decoder)
        return fail_no_memory(err);

    ov_callbacks callbacks = {on_read, on_seek, .tell_func = on_tell};
    if (ov_open_callbacks(file, decoder, NULL, 0, callbacks) != 0 || ov_streams(decoder) != 1)
        return refuse("header", err);

    file->rate = ov_info(decoder, 0)->rate;
    file->channels = ov_info(decoder, 0)->channels;
    file->frames = ov_pcm_total(decoder, 0);
    return ST_OK;
}

static enum status vorbis_read(struct sound_file *file, float *frames, size_t most, size_t *count,
                               struct error *err)
{
    float **channels;
    long got = ov_read_float(file->handle, &channels, (int)most, NULL);
    if (got < 0)
        return refuse("sound", err);

    for (long i = 0; i < got; i++)
        for (int channel = 0; channel < file->channels; channel++)
            *frames++ = channels[channel][i];
    *count = (size_t)got;
    return ST_OK;
}

static void vorbis_close(struct sound_file *file)
{
    ov_clear(file->handle);
    free(file->handle);
}

const struct sound_codec vorbis_codec = {vorbis_open, vorbis_read, vorbis_close};

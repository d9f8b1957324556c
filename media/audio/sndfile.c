/* sndfile.c: decodes WAV, FLAC and Opus from memory, with libsndfile. */
#include <pthread.h>
#include <sndfile.h>

#include "media/audio/codec.h"

/* Opening a file writes to the library's globals, among them the reason for a failure. */
static pthread_mutex_t opening_lock = PTHREAD_MUTEX_INITIALIZER;

static sf_count_t on_length(void *file)
{
    return (sf_count_t)((struct sound_file *)file)->bytes.length;
}

static sf_count_t on_seek(sf_count_t offset, int whence, void *file)
{
    return sound_file_seek(file, offset, whence);
}

static sf_count_t on_read(void *to, sf_count_t size_bytes, void *file)
{
    return size_bytes > 0 ? (sf_count_t)sound_file_read(file, to, (size_t)size_bytes) : 0;
}

static sf_count_t on_tell(void *file)
{
    return (sf_count_t)((struct sound_file *)file)->position;
}

/* With no handle, it gives the reason why the last file did not open. */
static enum status refuse(const struct sound_file *file, struct error *err)
{
    return fail(err, ST_INVALID, "the %s file is cut short, damaged or in a rare encoding: %s",
                file->format, sf_strerror(file->handle));
}

static enum status sndfile_open(struct sound_file *file, struct error *err)
{
    SF_VIRTUAL_IO callbacks = {on_length, on_seek, on_read, .tell = on_tell};
    SF_INFO info = {0};

    pthread_mutex_lock(&opening_lock);
    file->handle = sf_open_virtual(&callbacks, SFM_READ, &info, file);
    enum status status = file->handle ? ST_OK : refuse(file, err);
    pthread_mutex_unlock(&opening_lock);
    TRY(status);

    /* libsndfile would guess its length, as mp3.c explains. */
    if ((info.format & SF_FORMAT_SUBMASK) == SF_FORMAT_MPEG_LAYER_III)
        return fail(err, ST_UNSUPPORTED, "the WAV file holds MP3; send that as an MP3 file");

    file->rate = info.samplerate;
    file->channels = info.channels;
    file->frames = info.frames == SF_COUNT_MAX ? UNKNOWN_FRAMES : info.frames;
    return ST_OK;
}

static enum status sndfile_read(struct sound_file *file, float *frames, size_t most, size_t *count,
                                struct error *err)
{
    sf_count_t got = sf_readf_float(file->handle, frames, (sf_count_t)most);
    if (got < 0 || sf_error(file->handle) != SF_ERR_NO_ERROR)
        return refuse(file, err);

    *count = (size_t)got;
    return ST_OK;
}

static void sndfile_close(struct sound_file *file)
{
    sf_close(file->handle);
}

const struct sound_codec sndfile_codec = {sndfile_open, sndfile_read, sndfile_close};

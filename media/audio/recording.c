#include "media/audio/recording.h"

#include <math.h>
#include <soxr.h>
#include <stdlib.h>

#include "base/macros.h"
#include "media/audio/codec.h"

#define BLOCK_SAMPLES 4096

/* They bound the work for one second of sound. */
#define LEAST_RATE 4000
#define MOST_RATE 384000
#define MOST_CHANNELS 32

/* A sample is at most about 1, but some programs store whole numbers as floats. */
#define MOST_LEVEL 0x1p31F

struct recording_reader {
    struct sound_file file;
    size_t max_seconds;
    int64_t frames_read;

    soxr_t resampler;   /* it asks for blocks as it needs them */
    enum status status; /* of the latest block */
    struct error *err;  /* during a read */
    float block[BLOCK_SAMPLES];
};

static bool is_too_long(const struct recording_reader *recording, int64_t frames)
{
    return recording->max_seconds > 0 &&
           (double)frames / (double)recording->file.rate > (double)recording->max_seconds;
}

double recording_seconds(const struct recording_reader *recording)
{
    return (double)recording->frames_read / (double)recording->file.rate;
}

/* In place. */
static enum status average_channels(const struct sound_file *file, float *block, size_t count,
                                    struct error *err)
{
    const float *sample = block;
    for (size_t i = 0; i < count; i++) {
        float sum = 0;
        for (int channel = 0; channel < file->channels; channel++)
            sum += *sample++;

        block[i] = sum / (float)file->channels;
        if (!(fabsf(block[i]) <= MOST_LEVEL))
            return fail(err, ST_INVALID, "the %s file is damaged: it holds a sample of %g",
                        file->format, (double)block[i]);
    }
    return ST_OK;
}

static enum status read_block(struct recording_reader *recording, size_t most, size_t *count,
                              struct error *err)
{
    struct sound_file *file = &recording->file;
    TRY(file->codec->read(file, recording->block, most, count, err));
    recording->frames_read += (int64_t)*count;

    if (*count == 0 && recording->frames_read < file->frames)
        return sound_file_fail_cut(file, recording->frames_read, err);
    if (recording->frames_read == 0)
        return fail(err, ST_INVALID, "the %s file holds no sound", file->format);
    if (is_too_long(recording, recording->frames_read))
        return fail(err, ST_TOO_LARGE,
                    "the recording is longer than the limit of %zu s (--max-audio-seconds)",
                    recording->max_seconds);
    return average_channels(file, recording->block, *count, err);
}

static size_t on_block_wanted(void *context, soxr_in_t *block, size_t most)
{
    struct recording_reader *recording = context;
    size_t count = 0;
    recording->status = read_block(recording, most, &count, recording->err);
    *block = recording->block;
    return recording->status == ST_OK ? count : 0;
}

enum status recording_read(struct recording_reader *recording, float *samples, size_t most,
                           size_t *count, struct error *err)
{
    recording->err = err;
    *count = soxr_output(recording->resampler, samples, most);
    return recording->status;
}

static enum status check_header(const struct recording_reader *recording, struct error *err)
{
    const struct sound_file *file = &recording->file;
    if (file->rate < LEAST_RATE || file->rate > MOST_RATE)
        return fail(err, ST_UNSUPPORTED,
                    "the %s file has a sample rate of %ld Hz, and must have from %d to %d",
                    file->format, file->rate, LEAST_RATE, MOST_RATE);
    if (file->channels > MOST_CHANNELS)
        return fail(err, ST_UNSUPPORTED, "the %s file has %d channels, and may have up to %d",
                    file->format, file->channels, MOST_CHANNELS);
    if (is_too_long(recording, file->frames))
        return fail(err, ST_TOO_LARGE,
                    "the recording is %.2f s long, and the limit is %zu s (--max-audio-seconds)",
                    (double)file->frames / (double)file->rate, recording->max_seconds);
    return ST_OK;
}

static enum status begin(struct recording_reader *recording, int sample_rate, struct error *err)
{
    struct sound_file *file = &recording->file;
    TRY(sound_file_identify(file, err));
    TRY(file->codec->open(file, err));
    TRY(check_header(recording, err));

    recording->resampler = soxr_create((double)file->rate, sample_rate, 1, NULL, NULL, NULL, NULL);
    if (!recording->resampler)
        return fail_no_memory(err);
    soxr_set_input_fn(recording->resampler, on_block_wanted, recording,
                      BLOCK_SAMPLES / (size_t)file->channels);
    return ST_OK;
}

enum status recording_open(struct text file, int sample_rate, size_t max_seconds,
                           struct recording_reader **out, struct error *err)
{
    struct recording_reader *recording = calloc(1, sizeof *recording);
    if (!recording)
        return fail_no_memory(err);
    recording->file.bytes = file;
    recording->max_seconds = max_seconds;

    enum status status = begin(recording, sample_rate, err);
    if (status == ST_OK)
        *out = recording;
    else
        recording_close(recording);
    return status;
}

void recording_close(struct recording_reader *recording)
{
    if (!recording)
        return;

    if (recording->resampler)
        soxr_delete(recording->resampler);
    if (recording->file.handle)
        recording->file.codec->close(&recording->file);
    free(recording);
}

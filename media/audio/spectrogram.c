#include "media/audio/spectrogram.h"

#include <math.h>

#include "base/macros.h"
#include "media/audio/recording.h"

#define STEP_FRAMES 16

/* A frame is centred on its position, and the sound is mirrored at both ends to fill it. */
#define MARGIN_SAMPLES (MEL_FRAME_SAMPLES / 2)

/* Levels are log10 of a band's power. That of a full-scale tone is about 2.4, so this is 84 dB
 * below it: above the noise of 16-bit rounding and dither, and far below a whisper. */
#define SILENT_LEVEL (-6.0F)

/* Features reach this far below the loudest level. */
#define LEVEL_RANGE 8

/* One pass over the file. */
struct frame_reader {
    struct recording_reader *recording;
    float samples[MEL_FRAME_SAMPLES + MARGIN_SAMPLES]; /* from the next frame's start on */
    size_t count;
    size_t sound_samples, padded_samples; /* so far */
    size_t next_frame;
    bool has_ended; /* and the mirrored end is among the samples */
};

struct spectrogram {
    struct text file;
    struct spectrogram_settings settings;
    struct mel_bank *bank;
    struct frame_reader reader;

    bool is_surveyed;
    struct spectrogram_extent extent;
    float loudest;

    /* A ring of [window_frames, bands], which ends before the reader's next frame. */
    float *levels;
    size_t first_frame;
};

/* Frames */

static enum status begin_pass(struct spectrogram *self, struct error *err)
{
    recording_close(self->reader.recording);
    self->reader = (struct frame_reader){.count = MARGIN_SAMPLES};
    return recording_open(self->file, MEL_SAMPLE_RATE, self->settings.max_seconds,
                          &self->reader.recording, err);
}

static void mirror(float *edge, ptrdiff_t direction)
{
    for (ptrdiff_t i = 1; i <= MARGIN_SAMPLES; i++)
        edge[i * direction] = edge[-i * direction];
}

/* Completes the next frame with sound, then with silence, and then with the mirrored end. The first
 * frame takes one sample more, for its own mirror. */
static enum status fill_frame(struct frame_reader *reader, size_t least_samples, struct error *err)
{
    size_t wanted = MEL_FRAME_SAMPLES - reader->count + (reader->next_frame == 0), got;
    float *end = reader->samples + reader->count;
    TRY(recording_read(reader->recording, end, wanted, &got, err));
    reader->sound_samples += got;
    reader->padded_samples += got;

    size_t silence = MIN(wanted - got, least_samples - MIN(reader->padded_samples, least_samples));
    memset(end + got, 0, silence * sizeof *end);
    reader->padded_samples += silence;
    reader->count += got + silence;

    if (reader->next_frame == 0)
        mirror(reader->samples + MARGIN_SAMPLES, -1);
    if (got + silence < wanted) {
        mirror(reader->samples + reader->count - 1, 1);
        reader->count += MARGIN_SAMPLES;
        reader->has_ended = true;
    }
    return ST_OK;
}

static float *levels_at(const struct spectrogram *self, size_t frame)
{
    return self->levels + frame % self->settings.window_frames * self->settings.bands;
}

static float loudest_of(const struct spectrogram *self, size_t frame, float loudest)
{
    const float *levels = levels_at(self, frame);
    for (size_t band = 0; band < self->settings.bands; band++)
        loudest = MAX(loudest, levels[band]);
    return loudest;
}

/* There is a frame for each whole hop. */
static bool has_more_frames(const struct frame_reader *reader)
{
    return !reader->has_ended || reader->next_frame < reader->padded_samples / MEL_HOP_SAMPLES;
}

/* Puts the next frame's levels into the ring, if there is one. */
static enum status read_frame(struct spectrogram *self, struct error *err)
{
    struct frame_reader *reader = &self->reader;
    if (!reader->has_ended)
        TRY(fill_frame(reader, self->settings.window_frames * MEL_HOP_SAMPLES, err));
    if (!has_more_frames(reader))
        return ST_OK;

    mel_bank_apply(self->bank, levels_at(self, reader->next_frame), reader->samples);
    self->loudest = loudest_of(self, reader->next_frame++, self->loudest);

    reader->count -= MEL_HOP_SAMPLES;
    memmove(reader->samples, reader->samples + MEL_HOP_SAMPLES, reader->count * sizeof(float));
    return ST_OK;
}

/* Windows */

/* The ring holds all of a short recording by now. */
static enum status end_survey(struct spectrogram *self, struct error *err)
{
    const struct frame_reader *reader = &self->reader;
    self->is_surveyed = true;
    self->extent = (struct spectrogram_extent){
        .seconds = recording_seconds(reader->recording),
        .frames = reader->next_frame,
        .sound_frames = reader->sound_samples / MEL_HOP_SAMPLES,
    };
    return self->extent.frames > self->settings.window_frames ? begin_pass(self, err) : ST_OK;
}

static bool has_window(const struct spectrogram *self)
{
    return self->is_surveyed &&
           (!has_more_frames(&self->reader) ||
            self->reader.next_frame == self->first_frame + self->settings.window_frames);
}

enum status spectrogram_advance(struct spectrogram *self, size_t first_frame, bool *is_ready,
                                struct error *err)
{
    self->first_frame = first_frame;
    for (int i = 0; i < STEP_FRAMES && !has_window(self); i++)
        TRY(has_more_frames(&self->reader) ? read_frame(self, err) : end_survey(self, err));
    *is_ready = has_window(self);
    return ST_OK;
}

struct spectrogram_extent spectrogram_extent(const struct spectrogram *self)
{
    return self->extent;
}

void spectrogram_write(const struct spectrogram *self, float *features)
{
    size_t bands = self->settings.bands;
    float floor = self->loudest - LEVEL_RANGE;
    memset(features, 0, self->settings.window_frames * bands * sizeof *features);

    for (size_t frame = self->first_frame; frame < self->reader.next_frame; frame++) {
        const float *levels = levels_at(self, frame);
        for (size_t band = 0; band < bands; band++)
            *features++ = (MAX(levels[band], floor) + 4) / 4;
    }
}

bool spectrogram_is_silent(const struct spectrogram *self)
{
    for (size_t frame = self->first_frame; frame < self->reader.next_frame; frame++)
        if (loudest_of(self, frame, SILENT_LEVEL) > SILENT_LEVEL)
            return false;
    return true;
}

enum status spectrogram_open(struct text file, struct spectrogram_settings settings,
                             struct arena *arena, struct spectrogram **out, struct error *err)
{
    struct spectrogram *self = ARENA_NEW(arena, struct spectrogram, 1);
    if (!self)
        return arena_fail(arena, err);
    *self = (struct spectrogram){.file = file, .settings = settings, .loudest = -INFINITY};
    TRY(begin_pass(self, err));

    self->bank = mel_bank_create(settings.bands, arena);
    self->levels = arena_alloc(arena, settings.window_frames * settings.bands * sizeof(float));
    if (!self->bank || !self->levels) {
        spectrogram_close(self);
        return arena_fail(arena, err);
    }
    *out = self;
    return ST_OK;
}

void spectrogram_close(struct spectrogram *self)
{
    if (self)
        recording_close(self->reader.recording);
}

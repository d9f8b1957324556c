/* spectrogram.h: a recording's log-mel features, a window at a time, as transformers'
 * WhisperFeatureExtractor computes them for the whole.
 *
 * Each feature depends on the loudest point of the recording. So a first pass surveys the file,
 * which also finds any fault in it before a model has run. If the recording is longer than a
 * window, a second pass decodes it again. Only one window is ever in memory.
 *
 * Threads: it computes, so it belongs off the event loop. One thread uses it at a time. */
#pragma once

#include <stdint.h>

#include "base/text.h"
#include "media/audio/mel.h"

struct spectrogram;

struct spectrogram_settings {
    size_t bands;
    size_t window_frames; /* 2 or more. A shorter recording is padded with silence to as many */
    size_t max_seconds;   /* 0: no limit */
};

/* The file's bytes must outlast it. If this succeeds, end with spectrogram_close(). */
MUST_CHECK enum status spectrogram_open(struct text file, struct spectrogram_settings settings,
                                        struct arena *arena, struct spectrogram **out,
                                        struct error *err);

/* Accepts NULL. */
void spectrogram_close(struct spectrogram *self);

/* Does a fraction of a millisecond's work toward the window that starts at that frame. Call it
 * until `is_ready`. The first window starts at 0, and each other one within the one before it or at
 * its end. */
MUST_CHECK enum status spectrogram_advance(struct spectrogram *self, size_t first_frame,
                                           bool *is_ready, struct error *err);

/* The rest needs a window that is ready. */

struct spectrogram_extent {
    double seconds;
    size_t frames;       /* with the padding */
    size_t sound_frames; /* without */
};

struct spectrogram_extent spectrogram_extent(const struct spectrogram *self);

/* Writes the window's features, as [window_frames, bands]. Those past the last frame are 0. */
void spectrogram_write(const struct spectrogram *self, float *features);

/* Whether nothing in the window could be heard. */
bool spectrogram_is_silent(const struct spectrogram *self);

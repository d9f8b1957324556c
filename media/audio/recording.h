/* recording.h: reads a file of sound as one channel at a chosen rate, a block at a time.
 *
 * The file is WAV, FLAC, Ogg (Vorbis or Opus) or MP3, by its bytes. Its channels are averaged. The
 * memory that this takes does not depend on the recording's length.
 *
 * Threads: it computes, so it belongs off the event loop. One thread uses a recording at a time. */
#pragma once

#include "base/status.h"
#include "base/text.h"

struct recording_reader;

/* The file's bytes must outlast the recording. One of over `max_seconds` is ST_TOO_LARGE, here if
 * its header tells, and otherwise when it is read that far. 0 is no limit. */
MUST_CHECK enum status recording_open(struct text file, int sample_rate, size_t max_seconds,
                                      struct recording_reader **out, struct error *err);

/* Accepts NULL. */
void recording_close(struct recording_reader *recording);

/* Gives the next `most` samples, or fewer at the end. A file that turns out to be cut short, or to
 * hold no sound, is refused. */
MUST_CHECK enum status recording_read(struct recording_reader *recording, float *samples,
                                      size_t most, size_t *count, struct error *err);

/* How much of the file has been decoded. */
double recording_seconds(const struct recording_reader *recording);

/* codec.h: a file of sound while a library decodes it. Private to this folder. */
#pragma once

#include <stdint.h>

#include "base/status.h"
#include "base/text.h"

#define UNKNOWN_FRAMES (-1)

/* It must not move once it is open. */
struct sound_file {
    struct text bytes;
    size_t position;    /* where the library reads next */
    const char *format; /* for messages, such as "WAV" */
    const struct sound_codec *codec;

    /* Set by the codec's `open`. A frame is one sample of each channel. */
    void *handle;
    long rate;
    int channels;
    int64_t frames; /* as many as the file promises, or UNKNOWN_FRAMES */
};

struct sound_codec {
    enum status (*open)(struct sound_file *file, struct error *err);

    /* Gives up to `most` frames with their channels side by side, and none at the end. */
    enum status (*read)(struct sound_file *file, float *frames, size_t most, size_t *count,
                        struct error *err);

    /* For a file that has a handle, even if `open` has failed. */
    void (*close)(struct sound_file *file);
};

extern const struct sound_codec sndfile_codec, vorbis_codec, mp3_codec;

/* container.c */

/* Sets the format and the codec by the file's first bytes. Refuses any other format, by name if it
 * is a common one, and a file that ends before its container does. */
MUST_CHECK enum status sound_file_identify(struct sound_file *file, struct error *err);

/* As read() and lseek(), for the libraries. */
size_t sound_file_read(struct sound_file *file, void *to, size_t size_bytes);
int64_t sound_file_seek(struct sound_file *file, int64_t offset, int whence);

/* Says that the file holds only so many of the frames that it promises. */
MUST_CHECK enum status sound_file_fail_cut(const struct sound_file *file, int64_t frames,
                                           struct error *err);

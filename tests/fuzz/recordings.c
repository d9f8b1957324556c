/* recordings.c: a form that carries a file, and a file of sound. */
#include <math.h>

#include "base/macros.h"
#include "formats/multipart.h"
#include "media/audio/spectrogram.h"
#include "tests/fuzz/target.h"

#define BANDS 8
#define WINDOW_FRAMES 4
#define MAX_SECONDS 1

/* A Content-Type, a NUL, and the body. */
bool fuzz_form(struct text input)
{
    const char *type = input.bytes;
    if (!memchr(input.bytes, '\0', input.length))
        return false;
    take_part(&input);

    struct error err = {""};
    struct multipart_reader form;
    if (!is_accepted(multipart_begin(&form, type, input, &err), &err))
        return false;

    for (struct form_part part; is_accepted(multipart_next(&form, &part, &err), &err);) {
        if (!part.name.bytes)
            return true;
        touch(part.name.bytes, part.name.length);
        touch(part.content.bytes, part.content.length);
    }
    return false;
}

/* Each window overlaps the one before it. */
static enum status read_windows(struct spectrogram *spectrogram, struct error *err)
{
    size_t first_frame = 0;
    do {
        for (bool is_ready = false; !is_ready;)
            TRY(spectrogram_advance(spectrogram, first_frame, &is_ready, err));

        float features[WINDOW_FRAMES * BANDS];
        spectrogram_write(spectrogram, features);
        for (size_t i = 0; i < COUNT_OF(features); i++)
            REQUIRE(isfinite(features[i]));
        first_frame += WINDOW_FRAMES - 1;
    } while (first_frame < spectrogram_extent(spectrogram).sound_frames);

    REQUIRE(spectrogram_extent(spectrogram).seconds <= MAX_SECONDS);
    return ST_OK;
}

bool fuzz_sound(struct text input)
{
    struct error err = {""};
    struct arena arena = {0};
    struct spectrogram *spectrogram = NULL;
    struct spectrogram_settings settings = {BANDS, WINDOW_FRAMES, MAX_SECONDS};
    bool is_valid =
        is_accepted(spectrogram_open(input, settings, &arena, &spectrogram, &err), &err) &&
        is_accepted(read_windows(spectrogram, &err), &err);

    spectrogram_close(spectrogram);
    arena_fini(&arena);
    return is_valid;
}

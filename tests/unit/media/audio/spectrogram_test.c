/* The end-to-end tests compare the features with transformers', through a model. */
#include "media/audio/spectrogram.h"

#include <math.h>

#include "base/macros.h"
#include "tests/unit/harness.h"

#define BANDS 80
#define MOST_FRAMES 40
#define MOST_SAMPLES (MOST_FRAMES * MEL_HOP_SAMPLES)

/* A WAV file of floats, on a little-endian machine. */
static struct {
    char riff[4];
    uint32_t riff_bytes;
    char kind[8];
    uint32_t format_bytes;
    uint16_t encoding, channels;
    uint32_t rate, bytes_per_second;
    uint16_t frame_bytes, bits;
    char data[4];
    uint32_t data_bytes;
    float samples[MOST_SAMPLES];
} wav = {"RIFF", 0,  "WAVEfmt ", 16, 3,  1, MEL_SAMPLE_RATE, 4 * MEL_SAMPLE_RATE,
         4,      32, "data",     0,  {0}};

static struct arena arena;

static struct spectrogram *open_wav(size_t samples, size_t window_frames)
{
    wav.data_bytes = (uint32_t)(samples * sizeof(float));
    struct text file = {(char *)&wav, sizeof wav - sizeof wav.samples + wav.data_bytes};
    wav.riff_bytes = (uint32_t)file.length - 8;

    struct error err;
    struct spectrogram *spectrogram;
    ASSERT_OK(spectrogram_open(file, (struct spectrogram_settings){BANDS, window_frames, 0}, &arena,
                               &spectrogram, &err));
    return spectrogram;
}

static void read_window(struct spectrogram *spectrogram, size_t first_frame,
                        float (*features)[BANDS])
{
    struct error err;
    for (bool is_ready = false; !is_ready;)
        ASSERT_OK(spectrogram_advance(spectrogram, first_frame, &is_ready, &err));
    spectrogram_write(spectrogram, *features);
}

/* The noise swells, so the floor of every window comes from the last. */
TEST_EACH(windows_are_slices_of_the_whole_wherever_they_begin, 20)
{
    uint64_t state = (uint64_t)_i;
    size_t samples = MOST_SAMPLES / 2 + random_next(&state) % (MOST_SAMPLES / 2);
    size_t frames = samples / MEL_HOP_SAMPLES, window_frames = 2 + random_next(&state) % 10;
    for (size_t i = 0; i < samples; i++)
        wav.samples[i] = (float)(random_signed(&state) * pow((double)i / (double)samples, 6));

    static float whole[MOST_FRAMES][BANDS], window[MOST_FRAMES][BANDS];
    struct spectrogram *spectrogram = open_wav(samples, frames);
    read_window(spectrogram, 0, whole);
    spectrogram_close(spectrogram);

    spectrogram = open_wav(samples, window_frames);
    for (size_t first = 0; first < frames; first += 1 + random_next(&state) % window_frames) {
        read_window(spectrogram, first, window);
        ck_assert_uint_eq(spectrogram_extent(spectrogram).frames, frames);
        for (size_t i = 0; i < window_frames; i++)
            for (size_t band = 0; band < BANDS; band++)
                ck_assert_float_eq(window[i][band],
                                   first + i < frames ? whole[first + i][band] : 0);
    }
    spectrogram_close(spectrogram);
    arena_fini(&arena);
}

static bool is_noise_silent(double amplitude)
{
    uint64_t state = 1;
    for (size_t i = 0; i < MOST_SAMPLES; i++)
        wav.samples[i] = (float)(random_signed(&state) * amplitude);

    static float features[MOST_FRAMES][BANDS];
    struct spectrogram *spectrogram = open_wav(MOST_SAMPLES, MOST_FRAMES);
    read_window(spectrogram, 0, features);
    bool is_silent = spectrogram_is_silent(spectrogram);
    spectrogram_close(spectrogram);
    arena_fini(&arena);
    return is_silent;
}

TEST(dither_is_silence_and_a_sound_60_decibels_down_is_not)
{
    ck_assert(is_noise_silent(0));
    ck_assert(is_noise_silent(0x1p-15));
    ck_assert(!is_noise_silent(1e-3));
}

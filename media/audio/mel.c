#include "media/audio/mel.h"

#include <kiss_fftr.h>
#include <math.h>

#include "base/macros.h"

#define BINS (MEL_FRAME_SAMPLES / 2 + 1)
#define BIN_HERTZ ((double)MEL_SAMPLE_RATE / MEL_FRAME_SAMPLES)
#define LEAST_POWER 1e-10F

/* The scale is linear up to its knee. From there, 27 mels multiply the frequency by 6.4. */
#define KNEE_HERTZ 1000.0
#define KNEE_MELS 15.0
#define LOG_STEP (log(6.4) / 27)

/* The weights of the bins under one triangle. */
struct mel_filter {
    size_t first_bin, count;
    float *weights;
};

struct mel_bank {
    float window[MEL_FRAME_SAMPLES];
    kiss_fftr_cfg transform;
    size_t bands;
    struct mel_filter *filters;
};

static double hertz_of(double mels)
{
    return mels < KNEE_MELS ? mels * KNEE_HERTZ / KNEE_MELS
                            : KNEE_HERTZ * exp((mels - KNEE_MELS) * LOG_STEP);
}

static bool make_filter(struct mel_filter *filter, double centre_mels, double spacing_mels,
                        struct arena *arena)
{
    double low = hertz_of(centre_mels - spacing_mels), centre = hertz_of(centre_mels),
           high = hertz_of(centre_mels + spacing_mels);
    filter->first_bin = (size_t)(low / BIN_HERTZ);
    filter->count = MIN((size_t)(high / BIN_HERTZ) + 1, BINS) - filter->first_bin;
    filter->weights = ARENA_NEW(arena, float, filter->count);

    for (size_t i = 0; filter->weights && i < filter->count; i++) {
        double hertz = (double)(filter->first_bin + i) * BIN_HERTZ;
        double height = fmin((hertz - low) / (centre - low), (high - hertz) / (high - centre));
        filter->weights[i] = (float)(fmax(height, 0) * 2 / (high - low));
    }
    return filter->weights != NULL;
}

struct mel_bank *mel_bank_create(size_t bands, struct arena *arena)
{
    size_t transform_bytes = 0;
    kiss_fftr_alloc(MEL_FRAME_SAMPLES, false, NULL, &transform_bytes);
    void *transform = arena_alloc(arena, transform_bytes);
    struct mel_bank *bank = ARENA_NEW(arena, struct mel_bank, 1);
    struct mel_filter *filters = ARENA_NEW(arena, struct mel_filter, bands);
    if (!transform || !bank || !filters)
        return NULL;

    bank->transform = kiss_fftr_alloc(MEL_FRAME_SAMPLES, false, transform, &transform_bytes);
    bank->bands = bands;
    bank->filters = filters;
    for (int i = 0; i < MEL_FRAME_SAMPLES; i++)
        bank->window[i] = (float)((1 - cos(2 * M_PI * i / MEL_FRAME_SAMPLES)) / 2);

    double top_mels = KNEE_MELS + log(MEL_SAMPLE_RATE / 2.0 / KNEE_HERTZ) / LOG_STEP;
    double spacing_mels = top_mels / (double)(bands + 1);
    for (size_t band = 0; band < bands; band++)
        if (!make_filter(&filters[band], (double)(band + 1) * spacing_mels, spacing_mels, arena))
            return NULL;
    return bank;
}

void mel_bank_apply(struct mel_bank *bank, float *bands, const float frame[MEL_FRAME_SAMPLES])
{
    float windowed[MEL_FRAME_SAMPLES];
    for (int i = 0; i < MEL_FRAME_SAMPLES; i++)
        windowed[i] = frame[i] * bank->window[i];

    kiss_fft_cpx spectrum[BINS];
    kiss_fftr(bank->transform, windowed, spectrum);

    for (size_t band = 0; band < bank->bands; band++) {
        const struct mel_filter *filter = &bank->filters[band];
        const kiss_fft_cpx *bins = spectrum + filter->first_bin;
        float power = 0;
        for (size_t i = 0; i < filter->count; i++)
            power += filter->weights[i] * (bins[i].r * bins[i].r + bins[i].i * bins[i].i);
        bands[band] = log10f(MAX(power, LEAST_POWER));
    }
}

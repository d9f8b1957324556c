/* mel.h: the log-mel spectrum of one frame of sound, as Whisper defines it.
 *
 * A frame is 25 ms at 16 kHz, under a Hann window. Its power spectrum goes through triangular
 * filters, which are evenly spaced on Slaney's mel scale up to 8 kHz, and have equal areas. */
#pragma once

#include "base/arena.h"

#define MEL_SAMPLE_RATE 16000
#define MEL_FRAME_SAMPLES 400
#define MEL_HOP_SAMPLES 160
#define MEL_FRAMES_PER_SECOND (MEL_SAMPLE_RATE / MEL_HOP_SAMPLES)

/* It holds working memory, so one thread uses it at a time. */
struct mel_bank;

/* NULL if the arena fails. */
struct mel_bank *mel_bank_create(size_t bands, struct arena *arena);

/* Writes log10 of the power in each band, and at least -10. */
void mel_bank_apply(struct mel_bank *bank, float *bands, const float frame[MEL_FRAME_SAMPLES]);

/* transcriber.h: the stages of Whisper, and what they hand each other. Private to this folder.
 *
 *     read the request -> make a window -> decode it, in rounds -> take its text -> end
 *                               ^                                        |
 *                               +----------------------------------------+
 *
 * The reference is transformers' generate(), with a threshold for no speech.
 *
 *   request.c     checks the request, and opens its recording
 *   windows.c     moves through the recording, and has the decoder make passes over each window
 *   rules.c       says which tokens may come next
 *   transcript.c  cuts a window's tokens into segments, and words them */
#pragma once

#include "media/audio/spectrogram.h"
#include "models/generation/model.h"
#include "models/generation/passes.h"
#include "models/speech/whisper.h"
#include "models/stages/stage.h"

enum speech_stage {
    SPEECH_READ_REQUEST,
    SPEECH_MAKE_WINDOW,
    SPEECH_DECODE,
    SPEECH_TAKE_WINDOW,
    SPEECH_END,
};

enum speech_output {
    SPEECH_TEXT,
    SPEECH_LANGUAGE,
    SPEECH_SEGMENT_TEXTS,
    SPEECH_SEGMENT_TIMES,
    SPEECH_OUTPUT_COUNT,
};

struct speech_model {
    struct model model;
    struct speech_info info;
    struct model *generator;
    struct pass_sizes sizes;
    struct whisper_settings settings;
};

/* The binding's state. */
struct transcription {
    const struct speech_model *model;
    struct arena *arena;
    enum speech_task task;
    bool has_timestamps;
    uint64_t seed;

    /* The request's own text comes first, and each pass puts the rest after it. */
    int32_t *prompt;
    size_t previous_length, prompt_length;

    struct spectrogram *spectrogram;
    struct passes *passes;
    float *scratch; /* as many as a position has logits */

    /* The window. */
    size_t first_frame;
    float *features;
    float no_speech_probability;

    struct transcript transcript;
};

/* request.c */

MUST_CHECK enum status speech_read_request(struct binding *binding, struct error *err);

/* windows.c */

MUST_CHECK enum status speech_make_window(struct binding *binding, struct error *err);
MUST_CHECK enum status speech_advance(struct binding *binding, struct error *err);
MUST_CHECK enum status speech_take_window(struct binding *binding, struct error *err);

/* rules.c: each is the `adjust` of a pass, whose context is the transcription. */

void speech_allow_languages(void *context, float *logits, const int32_t *tokens, size_t length);

/* It also notes the probability of no speech, from the logits after the start token. */
void speech_allow_text(void *context, float *logits, const int32_t *tokens, size_t length);

/* transcript.c */

/* Adds the whole segments among a window's tokens, and tells how many of its `frames` they cover:
 * at least one. */
MUST_CHECK enum status transcript_add_window(struct transcription *state,
                                             struct pass_outcome outcome, size_t frames,
                                             size_t *covered_frames, struct error *err);

MUST_CHECK enum status speech_end(struct binding *binding, struct error *err);

static inline float mean_logprob(struct pass_outcome outcome)
{
    return (float)(outcome.logprob / (double)(outcome.token_count + outcome.has_ended));
}

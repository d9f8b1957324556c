/* model.h: what the APIs know about a model that turns speech into text.
 *
 * It takes one file, as the input `audio`, and these parameters, all optional:
 *
 *   language            a code or an English name; else the model detects it
 *   task                "transcribe", or "translate" into English
 *   prompt              text that is taken to precede the recording
 *   temperature, seed   0, the default, takes the likeliest tokens
 *   return_timestamps   cuts even a short recording into segments */
#pragma once

#include "models/binding.h"

#define SPEECH_INPUT "audio"

struct speech_info {
    size_t window_seconds;
    size_t language_count;
};

struct transcript_segment {
    struct text text; /* valid UTF-8, as the model wrote it: usually with a space in front */
    double start_seconds, end_seconds;
    const int32_t *tokens; /* with the timestamps */
    size_t token_count;

    /* Of the window that it is from. */
    size_t first_frame;
    float mean_logprob, no_speech_probability, compression_ratio;
};

struct spoken_language {
    const char *code, *name; /* "de", "german" */
    int32_t token;
};

struct transcript {
    struct text text; /* that of all segments */
    const struct transcript_segment *segments;
    size_t segment_count;

    double seconds;                         /* the recording's length */
    const struct spoken_language *language; /* NULL if it was not given, and nothing was heard */
    double temperature;
};

/* Of a binding to such a model, from its end until binding_fini(). */
const struct transcript *speech_transcript(const struct binding *binding);

/* Without the white space at both ends. */
struct text transcript_trim(struct text text);

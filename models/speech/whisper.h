/* whisper.h: Whisper's settings, as a loader gathers them. Private to models/.
 *
 * Its vocabulary has the tokens of text, then `end_token` and the other special ones, and last a
 * timestamp for each 20 ms of a window. A prompt is
 *
 *     [previous_token, text...] start_token [language, task] [no_timestamps_token] */
#pragma once

#include "models/speech/model.h"

#define FRAMES_PER_TIMESTAMP 2

/* Room for the longest prompt, which has half of it and four tokens more, and then for a reply. */
#define LEAST_WHISPER_CONTEXT 16

enum speech_task {
    SPEECH_TRANSCRIBE,
    SPEECH_TRANSLATE,
    SPEECH_TASK_COUNT,
};

struct banned_tokens {
    const int32_t *ids;
    size_t count;
};

/* All ids are within the vocabulary. */
struct whisper_settings {
    struct arena arena;

    int32_t start_token, end_token, previous_token, no_speech_token, no_timestamps_token;
    int32_t first_timestamp;
    int32_t last_opening_timestamp; /* the latest that a window's text may begin with */

    /* Neither list has a timestamp, and only the second may have the end token. */
    struct banned_tokens suppressed, suppressed_at_first;

    /* Otherwise its one language is English, and a prompt names no language or task. */
    bool is_multilingual;
    const struct spoken_language *languages;
    size_t language_count;
    int32_t task_tokens[SPEECH_TASK_COUNT];

    /* For a request that does not say. */
    const struct spoken_language *language; /* NULL has it detected */
    enum speech_task task;
    bool has_timestamps;

    /* A window holds no speech if its first probability is above the one, and the mean
     * log-probability of its tokens below the other. */
    double no_speech_threshold, logprob_threshold;
};

/* Takes the generator and the settings, if it succeeds. */
MUST_CHECK enum status model_from_whisper(struct model *generator,
                                          const struct whisper_settings *settings,
                                          struct model **out, struct error *err);

/* languages.c */

/* In English, or else the code itself. */
const char *language_name(const char *code);

/* By its code or its name, in any case. NULL if the model lacks it. */
const struct spoken_language *whisper_find_language(const struct whisper_settings *settings,
                                                    const char *word);

/* windows.c: moves through a recording. Each window begins where the last whole segment of the one
 * before it ended, so that no word is cut.
 *
 * Whisper writes something even for silence. So a window that has no sound is never decoded, and
 * one that the model itself takes for no speech gives no text. */
#include "base/clock.h"
#include "base/macros.h"
#include "models/speech/transcriber.h"

static void go_to(struct binding *binding, enum speech_stage stage)
{
    stage_go_to(binding, &binding->cursor.model->stages[stage]);
}

/* Passes */

static enum status begin_detecting_language(struct transcription *state, struct error *err)
{
    struct pass pass = {
        .prompt = &state->model->settings.start_token,
        .prompt_length = 1,
        .max_tokens = 1,
        .adjust = speech_allow_languages,
        .context = state,
    };
    return passes_begin(state->passes, &pass, err);
}

static enum status begin_writing(struct transcription *state, struct error *err)
{
    const struct whisper_settings *settings = &state->model->settings;
    int32_t *end = state->prompt + state->previous_length;
    *end++ = settings->start_token;
    if (settings->is_multilingual) {
        *end++ = state->transcript.language->token;
        *end++ = settings->task_tokens[state->task];
    }
    if (!state->has_timestamps)
        *end++ = settings->no_timestamps_token;
    state->prompt_length = (size_t)(end - state->prompt);

    struct pass pass = {
        .prompt = state->prompt,
        .prompt_length = state->prompt_length,
        .max_tokens = (size_t)state->model->generator->generator->context_tokens,
        .temperature = state->transcript.temperature,
        .seed = state->seed + state->first_frame,
        .adjust = speech_allow_text,
        .context = state,
        .first_length = state->previous_length + 1,
    };
    return passes_begin(state->passes, &pass, err);
}

static const struct spoken_language *language_of(const struct whisper_settings *settings,
                                                 int32_t token)
{
    const struct spoken_language *language = settings->languages;
    while (language->token != token)
        language++;
    return language;
}

enum status speech_advance(struct binding *binding, struct error *err)
{
    struct transcription *state = binding->state;
    TRY(passes_advance(state->passes, err));
    if (binding->task_count > 0)
        return ST_OK;

    struct pass_outcome outcome = passes_outcome(state->passes);
    if (!state->transcript.language) {
        state->transcript.language = language_of(&state->model->settings, outcome.tokens[0]);
        return begin_writing(state, err);
    }

    /* The text has filled the context. Only timestamps can tell where the rest begins. */
    if (!outcome.has_ended && !state->has_timestamps) {
        state->has_timestamps = true;
        return begin_writing(state, err);
    }

    passes_set_source(state->passes, NULL);
    return ST_OK;
}

/* Windows */

static void move_on(struct binding *binding, size_t frames)
{
    struct transcription *state = binding->state;
    state->first_frame += frames;
    bool has_more = state->first_frame < spectrogram_extent(state->spectrogram).sound_frames;
    go_to(binding, has_more ? SPEECH_MAKE_WINDOW : SPEECH_END);
}

enum status speech_make_window(struct binding *binding, struct error *err)
{
    struct transcription *state = binding->state;
    size_t window_frames = state->model->sizes.frames;
    TRY(stage_may_spend(binding, UNBOUNDED_NS));

    bool is_ready = false;
    for (uint64_t end_ns = clock_now_ns() + STAGE_SLICE_NS; !is_ready && clock_now_ns() < end_ns;)
        TRY(spectrogram_advance(state->spectrogram, state->first_frame, &is_ready, err));
    binding->repeats = !is_ready;
    if (!is_ready)
        return ST_OK;

    struct spectrogram_extent extent = spectrogram_extent(state->spectrogram);
    state->transcript.seconds = extent.seconds;
    state->has_timestamps |= extent.frames > window_frames;
    if (spectrogram_is_silent(state->spectrogram)) {
        move_on(binding, window_frames);
        return ST_OK;
    }

    spectrogram_write(state->spectrogram, state->features);
    passes_set_source(state->passes, state->features);
    return state->transcript.language ? begin_writing(state, err)
                                      : begin_detecting_language(state, err);
}

static bool has_no_speech(const struct transcription *state, struct pass_outcome outcome)
{
    const struct whisper_settings *settings = &state->model->settings;
    return state->no_speech_probability > settings->no_speech_threshold &&
           mean_logprob(outcome) < settings->logprob_threshold;
}

enum status speech_take_window(struct binding *binding, struct error *err)
{
    struct transcription *state = binding->state;
    TRY(stage_may_spend(binding, UNBOUNDED_NS));

    struct pass_outcome outcome = passes_outcome(state->passes);
    size_t frames = MIN(spectrogram_extent(state->spectrogram).frames - state->first_frame,
                        state->model->sizes.frames);
    if (!has_no_speech(state, outcome))
        TRY(transcript_add_window(state, outcome, frames, &frames, err));
    move_on(binding, frames);
    return ST_OK;
}

/* rules.c: which tokens Whisper may write next.
 *
 * With timestamps, a window's tokens are segments, each of text between two of them:
 *
 *     <0.00> text <2.40> <2.40> text <5.10> <5.60> ...
 *
 * Time never goes back, and passes within each segment. */
#include "base/macros.h"
#include "kernels/cpu/isa.h"
#include "models/speech/transcriber.h"

static void forbid_range(float *logits, int32_t begin, int32_t end)
{
    for (int32_t id = begin; id < end; id++)
        logits[id] = -INFINITY;
}

static void forbid_list(float *logits, struct banned_tokens list)
{
    for (size_t i = 0; i < list.count; i++)
        logits[list.ids[i]] = -INFINITY;
}

static int32_t vocabulary_of(const struct transcription *state)
{
    return (int32_t)state->model->sizes.vocabulary;
}

static const struct isa *isa_of(const struct transcription *state)
{
    return cpu_isa(state->model->model.config.devices->host);
}

/* The logit of a token that is as likely as all of these together. */
static double joint_logit(const struct transcription *state, const float *logits, int32_t count)
{
    const struct isa *isa = isa_of(state);
    float largest = isa->largest(logits, count);
    if (largest == -INFINITY)
        return largest;
    return largest + log(isa->exponentiate(state->scratch, logits, largest, count));
}

void speech_allow_languages(void *context, float *logits, const int32_t *tokens, size_t length)
{
    (void)tokens, (void)length;
    const struct transcription *state = context;
    const struct whisper_settings *settings = &state->model->settings;

    memcpy(state->scratch, logits, state->model->sizes.vocabulary * sizeof *logits);
    forbid_range(logits, 0, vocabulary_of(state));
    for (size_t i = 0; i < settings->language_count; i++)
        logits[settings->languages[i].token] = state->scratch[settings->languages[i].token];
}

/* `written` are the tokens after the prompt, of which there is at least one. */
static void keep_segments_whole(const struct transcription *state, float *logits,
                                const int32_t *written, size_t count)
{
    const struct whisper_settings *settings = &state->model->settings;
    int32_t first = settings->first_timestamp;
    size_t latest = count - 1;
    while (latest > 0 && written[latest] < first)
        latest--;

    if (latest < count - 1) { /* within a segment */
        forbid_range(logits, first, written[latest] + 1);
    } else if (latest == 0 || written[latest - 1] >= first) { /* one has just begun */
        forbid_range(logits, first, vocabulary_of(state));
    } else { /* one has just ended */
        forbid_range(logits, 0, settings->end_token);
        forbid_range(logits, first, written[latest]);
    }
}

static void apply_timestamp_rules(const struct transcription *state, float *logits,
                                  const int32_t *written, size_t count)
{
    const struct whisper_settings *settings = &state->model->settings;
    int32_t first = settings->first_timestamp;
    if (count == 0) {
        forbid_range(logits, 0, first);
        forbid_range(logits, settings->last_opening_timestamp + 1, vocabulary_of(state));
        return;
    }

    logits[settings->no_timestamps_token] = -INFINITY;
    keep_segments_whole(state, logits, written, count);

    /* Neighbouring timestamps share their probability, so they compete with the text as one. */
    if (joint_logit(state, logits + first, vocabulary_of(state) - first) >
        isa_of(state)->largest(logits, first))
        forbid_range(logits, 0, first);
}

void speech_allow_text(void *context, float *logits, const int32_t *tokens, size_t length)
{
    struct transcription *state = context;
    const struct whisper_settings *settings = &state->model->settings;
    if (length == state->previous_length + 1)
        state->no_speech_probability = (float)exp(logits[settings->no_speech_token] -
                                                  joint_logit(state, logits, vocabulary_of(state)));
    if (length < state->prompt_length)
        return;

    size_t count = length - state->prompt_length;
    forbid_list(logits, settings->suppressed);
    if (count == 0)
        forbid_list(logits, settings->suppressed_at_first);
    if (state->has_timestamps)
        apply_timestamp_rules(state, logits, tokens + state->prompt_length, count);
}

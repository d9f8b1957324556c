/* request.c: checks a request to transcribe, and gathers what its windows need. */
#include "base/clock.h"
#include "base/macros.h"
#include "models/speech/transcriber.h"
#include "models/stages/parameters.h"

/* Far more than the tokens that count, and little enough to tokenize in one go. */
#define MAX_PROMPT_BYTES (64 * KIB)

/* The start token, the language, the task, and the one that turns timestamps off. */
#define MOST_CONTROL_TOKENS 4

static enum status read_language(struct transcription *state, const struct request *request,
                                 struct error *err)
{
    const struct whisper_settings *settings = &state->model->settings;
    const char *word = "";
    TRY(parameter_string(request, "language", &word, err));
    state->transcript.language = *word ? whisper_find_language(settings, word) : settings->language;
    if (!*word || state->transcript.language)
        return ST_OK;

    error_set(err, "language '%.40s' is not among those of model '%s':", word,
              state->model->model.name);
    for (size_t i = 0; i < settings->language_count; i++)
        error_append(err, "%s %s", i > 0 ? "," : "", settings->languages[i].code);
    return ST_INVALID;
}

static enum status read_task(struct transcription *state, const struct request *request,
                             struct error *err)
{
    static const struct choice tasks[] = {
        {"transcribe", SPEECH_TRANSCRIBE}, {"translate", SPEECH_TRANSLATE}, {0}};

    int task = (int)state->model->settings.task;
    TRY(parameter_choice(request, "task", tasks, &task, err));
    state->task = (enum speech_task)task;
    if (task == SPEECH_TRANSLATE && !state->model->settings.is_multilingual)
        return fail(err, ST_INVALID, "model '%s' knows only English, so it cannot translate",
                    state->model->model.name);
    return ST_OK;
}

static enum status read_sampling(struct transcription *state, const struct request *request,
                                 struct error *err)
{
    double *temperature = &state->transcript.temperature;
    TRY(parameter_real(request, "temperature", temperature, err));
    if (*temperature < 0 || *temperature > 1)
        return fail(err, ST_INVALID, "temperature is %g, and must be from 0 to 1", *temperature);

    state->seed = clock_now_ns();
    return parameter_uint(request, "seed", &state->seed, err);
}

/* A prompt leads up to the recording, so it is its end that counts. */
static enum status tokenize_prompt(const struct transcription *state, struct text prompt,
                                   struct encoding *out, struct error *err)
{
    if (prompt.length > MAX_PROMPT_BYTES)
        return fail(err, ST_TOO_LARGE, "it has %zu bytes, and may have %zu", prompt.length,
                    MAX_PROMPT_BYTES);

    char *spaced = arena_alloc(state->arena, 1 + prompt.length);
    if (!spaced)
        return arena_fail(state->arena, err);
    *spaced = ' ';
    memcpy(spaced + 1, prompt.bytes, prompt.length);

    const struct generator_info *generator = state->model->generator->generator;
    struct encode_request request = {
        .first = {spaced, 1 + prompt.length},
        .max_tokens = (size_t)generator->context_tokens / 2 - 1,
        .side = TRUNCATE_LEFT,
        .literals = &(struct text_range){0, 1 + (uint32_t)prompt.length},
        .literal_count = 1,
    };
    return tokenizer_encode(generator->tokenizer, &request, state->arena, out, err);
}

static enum status read_prompt(struct transcription *state, struct binding *binding,
                               struct error *err)
{
    const char *string = "";
    TRY(parameter_string(binding->request, "prompt", &string, err));

    struct text prompt = transcript_trim(text_of(string));
    struct encoding tokens = {0};
    enum status status = prompt.length > 0 ? tokenize_prompt(state, prompt, &tokens, err) : ST_OK;
    if (status != ST_OK) {
        error_prefix(err, "prompt");
        return status;
    }

    state->prompt = ARENA_NEW(state->arena, int32_t, 1 + tokens.count + MOST_CONTROL_TOKENS);
    if (!state->prompt)
        return arena_fail(state->arena, err);

    if (tokens.count > 0)
        state->prompt[state->previous_length++] = state->model->settings.previous_token;
    for (size_t i = 0; i < tokens.count; i++) {
        if ((size_t)tokens.ids[i] >= state->model->sizes.vocabulary)
            return fail(err, ST_INVALID, "prompt: its token %d is not in the model's vocabulary",
                        tokens.ids[i]);
        state->prompt[state->previous_length++] = tokens.ids[i];
    }
    binding->usage = (struct usage){tokens.count, tokens.truncated};
    return ST_OK;
}

static enum status open_recording(struct transcription *state, const struct tensor *input,
                                  struct error *err)
{
    if (input->dtype != DT_BYTES || shape_elements(&input->shape) != 1)
        return fail(err, ST_INVALID,
                    "input '" SPEECH_INPUT "' must be one file, as BYTES [1], not %s %s",
                    dtype_name(input->dtype), shape_text(&input->shape).text);

    struct pass_sizes sizes = state->model->sizes;
    struct spectrogram_settings settings = {sizes.bins, sizes.frames,
                                            state->model->model.config.max_audio_seconds};
    TRY(spectrogram_open(*(const struct text *)input->data, settings, state->arena,
                         &state->spectrogram, err));

    state->features = arena_alloc(state->arena, sizes.frames * sizes.bins * sizeof(float));
    state->scratch = arena_alloc(state->arena, sizes.vocabulary * sizeof(float));
    return state->features && state->scratch ? ST_OK : arena_fail(state->arena, err);
}

static void release_transcription(void *context)
{
    struct transcription *state = context;
    passes_fini(state->passes);
    spectrogram_close(state->spectrogram);
}

enum status speech_read_request(struct binding *binding, struct error *err)
{
    TRY(stage_may_spend(binding, UNBOUNDED_NS));
    struct transcription *state = ARENA_NEW(binding->arena, struct transcription, 1);
    if (!state)
        return arena_fail(binding->arena, err);

    state->model = CONTAINER_OF(binding->cursor.model, struct speech_model, model);
    state->arena = binding->arena;
    binding->state = state;
    binding->release_state = release_transcription;

    const struct request *request = binding->request;
    state->has_timestamps = state->model->settings.has_timestamps ||
                            binding->is_wanted[SPEECH_SEGMENT_TEXTS] ||
                            binding->is_wanted[SPEECH_SEGMENT_TIMES];
    TRY(parameter_bool(request, "return_timestamps", &state->has_timestamps, err));
    TRY(read_language(state, request, err));
    TRY(read_task(state, request, err));
    TRY(read_sampling(state, request, err));
    TRY(read_prompt(state, binding, err));

    TRY(open_recording(state, &binding->inputs[0], err));
    return passes_create(state->model->generator, binding, &state->passes, err);
}

/* model.c: puts Whisper's stages around its generator. */
#include <stdlib.h>

#include "base/macros.h"
#include "models/model_ops.h"
#include "models/speech/transcriber.h"

static const struct stage stages[] = {
    [SPEECH_READ_REQUEST] = {.run = speech_read_request},
    [SPEECH_MAKE_WINDOW] = {speech_make_window, .name = "spectrogram"},
    [SPEECH_DECODE] = {.run = speech_advance, .is_graph = true},
    [SPEECH_TAKE_WINDOW] = {.run = speech_take_window},
    [SPEECH_END] = {.run = speech_end},
    {0},
};

static const struct port input = {SPEECH_INPUT, DT_BYTES, {1, {1}}, .optional = false};

static const struct port outputs[SPEECH_OUTPUT_COUNT] = {
    [SPEECH_TEXT] = {"text", DT_BYTES, {1, {1}}, .optional = false},
    [SPEECH_LANGUAGE] = {"language", DT_BYTES, {1, {1}}, .optional = false},
    [SPEECH_SEGMENT_TEXTS] = {"segment_texts", DT_BYTES, {1, {-1}}, .optional = true},
    [SPEECH_SEGMENT_TIMES] = {"segment_times", DT_F32, {2, {-1, 2}}, .optional = true},
};

static struct speech_model *speech_model_of(struct model *model)
{
    return CONTAINER_OF(model, struct speech_model, model);
}

static struct program *speech_program(struct model *model)
{
    return model_program(speech_model_of(model)->generator);
}

static void speech_destroy(struct model *model)
{
    struct speech_model *self = speech_model_of(model);
    model_destroy(self->generator);
    arena_fini(&self->settings.arena);
    free(self);
}

enum status model_from_whisper(struct model *generator, const struct whisper_settings *settings,
                               struct model **out, struct error *err)
{
    static const struct model_ops ops = {.program = speech_program, .destroy = speech_destroy};
    if (generator->generator->context_tokens < LEAST_WHISPER_CONTEXT)
        return fail(err, ST_INVALID,
                    "Whisper needs a context of at least %d tokens (max_target_positions, "
                    "--max-context-tokens, --kv-cache-bytes)",
                    LEAST_WHISPER_CONTEXT);

    struct speech_model *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory(err);

    /* So that the spelling of a timestamp in a prompt stays text. Nobody has the tokenizer yet. */
    tokenizer_add_markers((struct tokenizer *)generator->generator->tokenizer, text_of(""));

    self->generator = generator;
    self->sizes = pass_sizes(generator);
    self->settings = *settings;
    self->info = (struct speech_info){
        .window_seconds = self->sizes.frames / MEL_FRAMES_PER_SECOND,
        .language_count = settings->language_count,
    };
    self->model = (struct model){
        .ops = &ops,
        .stages = stages,
        .config = generator->config,
        .name = generator->name,
        .platform = "tensord_speech",
        .task = TASK_SPEECH_RECOGNITION,
        .inputs = &input,
        .input_count = 1,
        .outputs = outputs,
        .output_count = SPEECH_OUTPUT_COUNT,
        .speech = &self->info,
    };
    *out = &self->model;
    return ST_OK;
}

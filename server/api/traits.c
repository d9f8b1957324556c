#include "server/api/traits.h"

#include "base/macros.h"
#include "models/generation/model.h"
#include "models/image/model.h"
#include "models/text/model.h"

/* An export that is quantized runs as it is written, and any other unless --precision says not. */
enum precision traits_precision(const struct model *model)
{
    enum precision precision = model->config.precision;
    enum dtype written = model->text ? model->text->export_dtype : DT_NONE;
    if (written == DT_I8 || written == DT_U8)
        return PRECISION_INT8;

    bool is_as_written = precision == PRECISION_AUTO || precision == PRECISION_TF32;
    if (is_as_written && (written == DT_F16 || written == DT_BF16))
        return written == DT_F16 ? PRECISION_F16 : PRECISION_BF16;

    bool may_mix_types = model->task == TASK_NONE || model->generator || model->speech;
    return precision == PRECISION_AUTO && !may_mix_types ? PRECISION_F32 : precision;
}

static struct text precision_name(enum precision precision)
{
    const char *name = PRECISION_NAMES;
    for (enum precision before = 0; before < precision; before++)
        name += strcspn(name, "|") + 1;
    return (struct text){name, strcspn(name, "|")};
}

static void write_vectors(struct json_writer *json, struct model *model)
{
    const struct text_info *text = model_as_text(model) ? model_as_text(model)->text : NULL;
    if (model->image && model->image->width > 0) {
        json_write_string(json, "pooling", model->image->pooling);
        json_write_signed(json, "width", model->image->width);
    } else if (text && !text->labels && !text_is_token_task(text)) {
        json_write_string(json, "pooling", text->pooling);
        json_write_signed(json, "width",
                          text->kept_width > 0 ? MIN(text->kept_width, text->width) : text->width);
    }
}

/* 0 is no limit. */
static void write_limit(struct json_writer *json, const char *key, size_t limit)
{
    if (limit > 0)
        json_write_unsigned(json, key, limit);
}

static void write_limits(struct json_writer *json, struct model *model)
{
    const struct model *text = model_as_text(model), *generator = model_as_generator(model);
    json_begin_row(json, "limits");
    if (text && text->text) {
        write_limit(json, "input_tokens", text->text->max_tokens);
        write_limit(json, "request_texts", model->config.max_request_texts);
    }
    if (generator && generator->generator->source_tokens > 0)
        write_limit(json, "input_tokens", (size_t)generator->generator->source_tokens);
    if (generator)
        write_limit(json, "context_tokens", (size_t)generator->generator->context_tokens);
    if (model->image)
        write_limit(json, "image_pixels", model->config.max_image_pixels);
    if (model->speech)
        write_limit(json, "audio_seconds", model->config.max_audio_seconds);
    json_end_object(json);
}

void traits_write(struct json_writer *json, struct model *model)
{
    const struct model *role = model_for_task(model);
    json_write_text(json, "precision", precision_name(traits_precision(role)));
    if (role->task == TASK_NONE)
        return;

    json_write_string(json, "task", model_task_name(role->task));
    write_vectors(json, model);
    write_limits(json, model);
}

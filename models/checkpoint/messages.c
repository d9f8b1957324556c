/* messages.c: tells whether sentence-transformers puts a checkpoint's texts into its chat template,
 * as messages, and in what form. */
#include <string.h>

#include "base/macros.h"
#include "models/checkpoint/checkpoint.h"
#include "text/template/chat.h"

static bool has_lost_modules(struct checkpoint *checkpoint)
{
    return checkpoint->is_export &&
           (export_has_modules(checkpoint) ||
            checkpoint_has_file(checkpoint, checkpoint->folder, POOLING_FOLDER "/config.json"));
}

/* With no modules.json, the library takes a chat template for a sign that texts belong in it. */
static bool is_template_implied(struct checkpoint *checkpoint)
{
    const struct text_info *info = &checkpoint->draft.info;
    return !checkpoint->modules.json && tokenizer_traits(info->tokenizer)->has_chat_template &&
           (info->kind == TEXT_CLASSIFIER || !has_lost_modules(checkpoint));
}

/* The library's guess, by the model's type and by the template's spelling. */
static bool seems_to_take_parts(const struct checkpoint *checkpoint)
{
    static const char *const flat_types[] = {"apertus", "deepseek_v3", "gpt_oss", "minicpm3",
                                             "seed_oss"};
    static const char *const signs[] = {"content[0]", ".type", "'type'", "\"type\"",
                                        "message.content["};

    for (size_t i = 0; i < COUNT_OF(flat_types); i++)
        if (setting_is(&checkpoint->config, "model_type", flat_types[i]))
            return false;

    const struct chat_template *template = checkpoint->draft.info.template_use.template;
    struct text source = chat_template_source(template, false);
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (memmem(source.bytes, source.length, signs[i], strlen(signs[i])))
            return true;
    return chat_template_is_named(template);
}

static bool takes_parts(const struct checkpoint *checkpoint, const struct settings *message)
{
    if (setting_is(message, "format", "flat") || setting_is(message, "format", "structured"))
        return setting_is(message, "format", "structured");

    setting_require(message, "format", "auto");
    return seems_to_take_parts(checkpoint);
}

/* Of the arguments that a file may have for the tokenizer, we know two for the template. */
static void read_arguments(struct checkpoint *checkpoint, struct template_use *use)
{
    static const char *const groups[] = {"chat_template", NULL};
    static const char *const known[] = {"add_generation_prompt", "restore_suffix", NULL};

    const struct settings *sentence = &checkpoint->sentence;
    use->restores_suffix = true;
    if (!setting_has_content(sentence, "processing_kwargs") ||
        !task_takes_setting(checkpoint, sentence, "processing_kwargs"))
        return;

    struct settings all = settings_child(sentence, "processing_kwargs");
    all.path = graph_text(checkpoint->graph, "%s: processing_kwargs", sentence->path);
    struct settings arguments = settings_child(&all, "chat_template");
    settings_refuse_others(&all, groups);
    settings_refuse_others(&arguments, known);
    use->adds_generation_prompt = setting_bool(&arguments, "add_generation_prompt", false);
    use->restores_suffix = setting_bool(&arguments, "restore_suffix", true);
}

static enum status load_template(const char *folder, struct text_info *info, struct error *err)
{
    struct template_use *use = &info->template_use;
    TRY(chat_template_load(folder, &use->template, err));
    if (!use->template)
        return fail(err, ST_INVALID,
                    "its modality_config puts texts into a chat template, and there is none");

    chat_template_set_markers(use->template, info->tokenizer);
    return use->is_only_for_reranking ? ST_OK : chat_template_check(use->template, err);
}

void messages_read_template(struct checkpoint *checkpoint)
{
    struct text_info *info = &checkpoint->draft.info;
    struct template_use *use = &info->template_use;
    read_arguments(checkpoint, use);

    struct settings modalities = settings_child(&checkpoint->sentence, "modality_config");
    struct settings message = settings_child(&modalities, "message");
    if (message.json && !task_takes_setting(checkpoint, &checkpoint->sentence, "modality_config"))
        message.json = NULL;
    if (!message.json && !is_template_implied(checkpoint))
        return;

    /* Such a classifier also has transformers' pipeline for a reference, which uses no template. */
    use->is_only_for_reranking = !message.json && info->kind == TEXT_CLASSIFIER;

    struct error err;
    enum status status = load_template(checkpoint->transformer_folder, info, &err);
    if (status == ST_OK)
        use->has_parts = takes_parts(checkpoint, &message);
    else
        graph_fail(checkpoint->graph, status, "%s: %s", checkpoint->transformer_folder, err.text);
}

/* roles.c: a causal language model with no modules.json generates text, and embeds it too.
 *
 * Each role is a model of its own, and one is the other's twin. On the CPU the embedder reads the
 * generator's matrices. If only one of them loads, that one is served. */
#include <string.h>

#include "base/log.h"
#include "models/checkpoint/buildable.h"
#include "models/checkpoint/checkpoint.h"
#include "models/checkpoint/decoder/generator.h"
#include "models/generation/model.h"

/* How the load of one role went. */
struct role_attempt {
    struct model *model; /* NULL if it failed */
    enum status status;
    struct error error;
};

/* The generator */

static enum status open_weights(const struct checkpoint *checkpoint, struct weights *weights,
                                struct error *err)
{
    enum status status = checkpoint_check_decoder(checkpoint->config.json, err);
    if (status != ST_OK) {
        error_prefix(err, "%s", checkpoint->config.path);
        return status;
    }

    status = safetensors_open(&weights->safetensors, checkpoint->folder, err);
    if (status == ST_NOT_FOUND && !checkpoint_find_export(checkpoint))
        return checkpoint_refuse_weights(checkpoint, err);
    return status;
}

static enum status read_folder(const struct checkpoint *checkpoint, struct generator_draft *draft,
                               struct error *err)
{
    struct decoder_parts *parts = &draft->parts;
    TRY(open_weights(checkpoint, &draft->weights, err));

    struct settings config = {draft->graph, checkpoint->config.path, checkpoint->config.json};
    config_refuse_common(&config);
    spec_from_config(&config, &draft->spec);
    TRY(graph_status(draft->graph, err));

    TRY(tokenizer_load(checkpoint->folder, &parts->tokenizer, err));
    TRY(detokenizer_create(parts->tokenizer, &parts->detokenizer, err));
    TRY(chat_template_load(checkpoint->folder, &parts->chat_template, err));
    chat_template_set_markers(parts->chat_template, parts->tokenizer);
    defaults_from_folder(draft, checkpoint->folder, &config);
    return graph_status(draft->graph, err);
}

static enum status load_generator(const struct checkpoint *checkpoint, const char *name,
                                  struct matrix_store *matrices, struct model **out,
                                  struct error *err)
{
    struct generator_draft draft;
    enum status status = generator_draft_init(&draft, matrices, err);
    if (status == ST_OK)
        status = read_folder(checkpoint, &draft, err);
    if (status == ST_OK)
        status = generator_draft_finish(&draft, name, &checkpoint->model_config, out, err);
    generator_draft_fini(&draft);
    return status;
}

/* The embedder */

static bool chats(const struct model *generator)
{
    return generator && generator->generator->has_chat_template;
}

/* An export is a second copy of the weights, which a chat model's users would not expect to load.
 */
static bool may_embed(const struct checkpoint *checkpoint, const struct model *generator)
{
    /* A Gemma that is meant to embed says so: it attends both ways. */
    bool is_plain_gemma =
        checkpoint->architecture == &architecture_gemma3 &&
        !json_is_true(setting_json(&checkpoint->config, "use_bidirectional_attention"));
    if (checkpoint->architecture && !is_plain_gemma)
        return true;
    return checkpoint_find_export(checkpoint) &&
           (!chats(generator) ||
            checkpoint_has_file(checkpoint, checkpoint->folder, POOLING_FOLDER "/config.json"));
}

static bool is_only_on_cpu(const struct device_set *devices)
{
    return devices->count == 1 && devices->serving[0]->is_host;
}

/* Both */

static enum status fail_both(const struct role_attempt *generator,
                             const struct role_attempt *embedder, struct error *err)
{
    if (strcmp(generator->error.text, embedder->error.text) == 0)
        return fail(err, embedder->status, "%s", embedder->error.text);
    return fail(err, embedder->status, "it cannot generate: %.480s; nor can it embed: %s",
                generator->error.text, embedder->error.text);
}

static enum status choose(const char *name, const struct role_attempt *generator,
                          const struct role_attempt *embedder, struct model **out,
                          struct error *err)
{
    if (!generator->model && !embedder->model)
        return fail_both(generator, embedder, err);
    if (!generator->model)
        log_warning("model '%s' embeds, but cannot generate: %s", name, generator->error.text);
    if (!embedder->model)
        log_info("model '%s' generates, but cannot embed: %s", name, embedder->error.text);

    bool shows_generator = chats(generator->model) || !embedder->model;
    *out = shows_generator ? generator->model : embedder->model;
    (*out)->twin = shows_generator ? embedder->model : generator->model;
    return ST_OK;
}

/* Only what the files say may cost a model a role. A shortage or a fault may pass, and fails the
 * whole load. */
static bool is_fatal(enum status status)
{
    return status != ST_OK && status != ST_INVALID && status != ST_UNSUPPORTED &&
           status != ST_NOT_FOUND;
}

static enum status load_both(struct checkpoint *checkpoint, const char *name,
                             struct matrix_store *matrices, struct model **out, struct error *err)
{
    struct role_attempt generator = {0}, embedder = {0};
    generator.status =
        load_generator(checkpoint, name, matrices, &generator.model, &generator.error);
    if (is_fatal(generator.status) || !may_embed(checkpoint, generator.model)) {
        *out = generator.model;
        *err = generator.error;
        return generator.status;
    }

    if (!generator.model)
        checkpoint->draft.info.generator_failure = generator.error;
    if (generator.model && is_only_on_cpu(checkpoint->model_config.devices))
        checkpoint->matrices = matrices;
    else
        matrix_store_fini(matrices);

    embedder.status = checkpoint_load_text(checkpoint, name, &embedder.model, &embedder.error);
    if (is_fatal(embedder.status)) {
        model_destroy(generator.model);
        *err = embedder.error;
        return embedder.status;
    }
    return choose(name, &generator, &embedder, out, err);
}

enum status checkpoint_load_roles(struct checkpoint *checkpoint, const char *name,
                                  struct model **out, struct error *err)
{
    struct matrix_store matrices = {.precision = checkpoint->model_config.precision};
    enum status status = load_both(checkpoint, name, &matrices, out, err);
    checkpoint->matrices = NULL;
    matrix_store_fini(&matrices);
    return status;
}

/* config.c: reads a configuration, and checks what needs no model. */
#include "models/repository/config.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "base/macros.h"
#include "base/utf8.h"

#define POLICY(name) INFERENCE__MODEL_VERSION_POLICY__POLICY_CHOICE_##name

#define MAX_METRIC_TAGS 32

/* What changes results is refused, and what only tunes Triton is skipped. */
static const struct pbtxt_stranger strangers[] = {
    {"batch_input", "tensord adds no inputs; it batches ragged requests without them"},
    {"batch_output", "tensord scatters no outputs; it batches ragged requests without that"},
    {"model_repository_agents", "tensord runs no repository agents"},
    {"host_policy", NULL},
    {"max_inflight_requests", NULL},
    {"model_metrics", NULL},
    {"model_operations", NULL},
    {"model_warmup", NULL},
    {"optimization", NULL},
    {"parameters", NULL},
    {"profile", NULL},
    {"rate_limiter", NULL},
    {"response_cache", NULL},
    {"secondary_devices", NULL},
    {"use_growable_memory", NULL},
    {"use_same_buffer_for_input_output", NULL},
    {0},
};

static enum status check_engine(const struct config *config, char *const *member, struct error *err)
{
    static const char *const engines[] = {
        "", "onnxruntime", "onnxruntime_onnx", "onnx_onnxv1", "tensord_text", "tensord_generator"};
    for (size_t i = 0; i < COUNT_OF(engines); i++)
        if (strcmp(*member, engines[i]) == 0)
            return ST_OK;

    (void)config_refuse(config, member, err,
                        "tensord has no back end '%.60s'; it runs ONNX files "
                        "(onnxruntime_onnx) and checkpoints",
                        *member);
    return ST_UNSUPPORTED;
}

static enum status check_version_policy(const struct config *config, struct error *err)
{
    const Inference__ModelVersionPolicy *policy = config->message.version_policy;
    if (policy && policy->policy_choice_case == POLICY(SPECIFIC) &&
        policy->specific->n_versions == 0)
        return config_refuse(config, policy, err, "the version policy lists no version");
    return ST_OK;
}

static enum status check_scheduler(const struct config *config, struct error *err)
{
    const Inference__ModelConfig *message = &config->message;
    const void *ensemble = message->ensemble_scheduling, *sequences = message->sequence_batching;
    if (!!ensemble + !!sequences + !!message->dynamic_batching > 1)
        return config_refuse(config, ensemble ? ensemble : sequences, err,
                             "a model has only one of dynamic_batching, sequence_batching and "
                             "ensemble_scheduling");

    bool says_ensemble = strcmp(message->platform, ENSEMBLE_PLATFORM) == 0;
    if (says_ensemble && !ensemble)
        return config_refuse(config, &message->platform, err,
                             "an ensemble needs ensemble_scheduling");
    if (ensemble && *message->platform && !says_ensemble)
        return config_refuse(config, &message->platform, err,
                             "with ensemble_scheduling, the platform is '" ENSEMBLE_PLATFORM "'");
    if (ensemble && message->n_instance_group > 0)
        return config_refuse(config, &message->instance_group, err,
                             "instance_group: an ensemble runs where its members do");
    return ST_OK;
}

static enum status check_batching(const struct config *config, struct error *err)
{
    const Inference__ModelConfig *message = &config->message;
    if (message->max_batch_size < 0)
        return config_refuse(config, &message->max_batch_size, err, "max_batch_size is below 0");

    const Inference__ModelDynamicBatching *batching = message->dynamic_batching;
    if (!batching)
        return ST_OK;

    for (size_t i = 0; i < batching->n_preferred_batch_size; i++)
        if (batching->preferred_batch_size[i] < 1)
            return config_refuse(config, &batching->preferred_batch_size, err,
                                 "a preferred_batch_size is below 1");

    uint64_t usual = batching->default_priority_level;
    if (batching->priority_levels > 0 && (usual < 1 || usual > batching->priority_levels))
        return config_refuse(config, &batching->priority_levels, err,
                             "default_priority_level is %" PRIu64
                             ", but must be from 1 to priority_levels, which is %" PRIu64,
                             usual, batching->priority_levels);
    return ST_OK;
}

static enum status check_path(const struct config *config, char *const *member, struct error *err)
{
    if (path_leaves_folder(*member))
        return config_refuse(config, member, err, "'%.200s' is outside the model's folder",
                             *member);
    return ST_OK;
}

static enum status check_alone(const struct config *config, const char *model_name,
                               struct error *err)
{
    const Inference__ModelConfig *message = &config->message;
    if (*message->name && strcmp(message->name, model_name) != 0)
        return config_refuse(config, &message->name, err,
                             "the name is '%.200s', but the model is '%s'; change or remove it",
                             message->name, model_name);
    TRY(check_scheduler(config, err));
    if (!message->ensemble_scheduling)
        TRY(check_engine(config, &message->platform, err));
    if (!message->ensemble_scheduling || strcmp(message->backend, ENSEMBLE_PLATFORM) != 0)
        TRY(check_engine(config, &message->backend, err));
    if (*message->runtime && strcmp(message->runtime, "libtriton_onnxruntime.so") != 0)
        return config_refuse(config, &message->runtime, err,
                             "runtime: tensord runs the model's file itself, and never '%.200s'",
                             message->runtime);

    TRY(check_path(config, &message->default_model_filename, err));
    for (size_t i = 0; i < message->n_output; i++)
        TRY(check_path(config, &message->output[i]->label_filename, err));
    TRY(check_version_policy(config, err));
    return check_batching(config, err);
}

typedef Inference__ModelConfig__MetricTagsEntry metric_tag;

/* Its label's name is the key with one underscore before it. Prometheus reserves those with two. */
static bool can_be_label(const metric_tag *tag)
{
    for (const char *at = tag->key; *at; at++)
        if (!isalnum((unsigned char)*at) && (*at != '_' || at == tag->key))
            return false;
    return utf8_is_printable(tag->value, strlen(tag->value));
}

/* One bad or repeated label would spoil the whole page of metrics. */
static void settle_metric_tags(Inference__ModelConfig *message, const char *model_name, bool warns)
{
    size_t kept = 0;
    for (size_t i = 0; i < message->n_metric_tags; i++) {
        metric_tag *tag = message->metric_tags[i];
        size_t place = 0;
        while (place < kept && strcmp(message->metric_tags[place]->key, tag->key) != 0)
            place++;

        if (can_be_label(tag) && place < MAX_METRIC_TAGS) {
            message->metric_tags[place] = tag;
            kept = MAX(kept, place + 1);
        } else if (warns) {
            log_warning(
                "model '%s': the metric tag '%.60s' is skipped: up to %d can be labels, with "
                "names of letters, digits and '_', and printable values",
                model_name, tag->key, MAX_METRIC_TAGS);
        }
    }
    message->n_metric_tags = kept;
}

enum status config_read(struct config *config, const char *model_name,
                        const struct config_text *source, bool warns, struct error *err)
{
    *config = (struct config){.message = INFERENCE__MODEL_CONFIG__INIT};
    struct arena *arena = &config->arena;
    if (source->folder && !(config->folder = arena_strdup(arena, source->folder)))
        return fail_no_memory(err);
    if (!source->origin)
        return ST_OK;

    config->document = (struct pbtxt){
        .origin = arena_strdup(arena, source->origin),
        .text = {arena_strndup(arena, source->text.bytes, source->text.length),
                 source->text.length},
        .strangers = strangers,
        .warns = warns,
        .arena = arena,
    };
    if (!config->document.origin || !config->document.text.bytes)
        return fail_no_memory(err);

    TRY(pbtxt_read(&config->document, &config->message.base, err));
    config->max_batch_size = config->message.max_batch_size;
    settle_metric_tags(&config->message, model_name, warns);
    return check_alone(config, model_name, err);
}

void config_fini(struct config *config)
{
    arena_fini(&config->arena);
}

bool config_wants_version(const struct config *config, int64_t version, size_t later_count)
{
    const Inference__ModelVersionPolicy *policy = config->message.version_policy;
    switch (policy ? policy->policy_choice_case : 0) {
    case POLICY(ALL):
        return true;
    case POLICY(LATEST):
        return later_count < MAX(policy->latest->num_versions, 1);
    case POLICY(SPECIFIC):
        for (size_t i = 0; i < policy->specific->n_versions; i++)
            if (policy->specific->versions[i] == version)
                return true;
        return false;
    default:
        return later_count == 0;
    }
}

const char *config_model_file(const struct config *config)
{
    const char *name = config->message.default_model_filename;
    return *name ? name : USUAL_MODEL_FILE;
}

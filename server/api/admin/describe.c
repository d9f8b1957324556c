#include "server/api/admin/describe.h"

#include "formats/number.h"
#include "models/generation/model.h"
#include "models/outline.h"
#include "server/api/oip/infer.h"
#include "server/api/traits.h"

/* A version is a string, as in the Open Inference Protocol. */
static void write_version(struct json_writer *json, int64_t version)
{
    char digits[NUMBER_MAX_BYTES];
    json_write_text(json, "version", (struct text){digits, number_format_signed(digits, version)});
}

void admin_write_progress(struct json_writer *json, const struct load_progress *progress)
{
    json_write_string(json, "phase", load_phase_names[progress->phase]);
    if (*progress->file)
        json_write_string(json, "file", progress->file);
    json_write_unsigned(json, "done_bytes", progress->done_bytes);
    json_write_unsigned(json, "total_bytes", progress->total_bytes);
}

static void write_settings(struct json_writer *json, const struct model_settings *settings)
{
    json_begin_row(json, "settings");
    for (size_t key = 0; key < MODEL_KEY_COUNT; key++)
        if (settings->values[key])
            json_write_string(json, model_keys[key], settings->values[key]);
    json_end_object(json);
}

void admin_write_summary(struct json_writer *json, const struct survey_row *row)
{
    json_write_string(json, "name", row->name);
    if (row->version != NO_VERSION)
        write_version(json, row->version);
    json_write_string(json, "state", state_names[row->state]);
    json_write_string(json, "origin", origin_names[row->origin]);
    if (*row->source)
        json_write_string(json, "source", row->source);
    if (*row->reason)
        json_write_string(json, "reason", row->reason);
    write_settings(json, &row->settings);

    if (row->served) {
        json_write_unsigned(json, "memory_bytes", row->served->memory_bytes);
        traits_write(json, row->served->model);
    } else if (row->loads_on_demand && row->sketch.is_known) {
        json_write_unsigned(json, "memory_bytes", row->sketch.memory_bytes);
        if (row->sketch.task != TASK_NONE)
            json_write_string(json, "task", model_task_name(row->sketch.task));
    }

    if (row->progress) {
        json_begin_row(json, "progress");
        admin_write_progress(json, row->progress);
        json_end_object(json);
    }
}

static void write_requests(struct json_writer *json, struct served_model *served)
{
    struct queue_stats queue = scheduler_stats(served->queue);
    json_begin_row(json, "requests");
    json_write_unsigned(json, "succeeded", served->successes);
    json_write_unsigned(json, "failed", served_failures(served));
    json_write_unsigned(json, "cancelled", served->failures[FAILURE_CANCELED]);
    json_write_unsigned(json, "waiting", queue.pending);
    json_write_unsigned(json, "batches", queue.batch_items.count);
    json_end_object(json);
}

static void write_generator(struct json_writer *json, struct model *model)
{
    struct generator_stats stats = generator_stats(model);
    json_begin_row(json, "generator");
    json_write_signed(json, "context_tokens", model->generator->context_tokens);
    json_write_bool(json, "has_chat_template", model->generator->has_chat_template);
    json_write_unsigned(json, "cache_used_bytes", stats.cache_used_bytes);
    json_write_unsigned(json, "cache_idle_bytes", stats.cache_idle_bytes);
    json_write_unsigned(json, "cache_limit_bytes", stats.cache_limit_bytes);
    json_end_object(json);
}

static void write_signature(struct json_writer *json, const struct model *model)
{
    write_ports(json, "inputs", model->inputs, model->input_count);
    write_ports(json, "outputs", model->outputs, model->output_count);
}

static void write_details(struct json_writer *json, struct served_model *served)
{
    const struct model *model = served->model;
    json_write_string(json, "platform", served->config.message.platform);

    json_begin_array(json, "devices");
    for (size_t i = 0; i < served->policy.devices.count; i++)
        json_write_string(json, NULL, served->policy.devices.serving[i]->name);
    json_end_array(json);

    json_write_signed(json, "weight_bytes", model_weight_bytes(served->model, NULL));
    write_signature(json, model);
    if (model->twin) {
        json_begin_object(json, "twin");
        write_signature(json, model->twin);
        json_end_object(json);
    }
    if (model_as_generator(served->model))
        write_generator(json, model_as_generator(served->model));
    write_requests(json, served);
}

static void write_versions(struct json_writer *json, const struct survey *survey)
{
    json_begin_array(json, "versions");
    for (const struct survey_row *row = survey->rows; row < survey->rows + survey->count; row++) {
        if (row->version == NO_VERSION)
            continue;

        json_begin_row(json, NULL);
        write_version(json, row->version);
        json_write_string(json, "state", state_names[row->state]);
        if (*row->reason)
            json_write_string(json, "reason", row->reason);
        json_end_object(json);
    }
    json_end_array(json);
}

enum status admin_write_model(struct json_writer *json, const char *key, struct catalog *catalog,
                              const char *name, struct error *err)
{
    struct survey survey;
    enum status status = catalog_survey(catalog, name, json->buffer->arena, &survey, err);

    json_begin_object(json, key);
    if (survey.count > 0) {
        admin_write_summary(json, survey.rows);
        if (survey.rows->served)
            write_details(json, survey.rows->served);
        write_versions(json, &survey);
    } else {
        json_write_string(json, "name", name);
        json_write_string(json, "state", state_names[STATE_UNAVAILABLE]);
        json_write_string(json, "reason", UNLOADED);
    }
    json_end_object(json);

    survey_fini(&survey);
    return status;
}

/* models.c: the admin routes that list, upload, reload and unload models. */
#include "formats/json/writer.h"
#include "formats/number.h"
#include "models/generation/model.h"
#include "models/outline.h"
#include "server/api/admin/routes.h"
#include "server/api/control.h"
#include "server/api/oip/infer.h"
#include "server/api/reply.h"
#include "server/api/traits.h"
#include "server/net/spool.h"

/* Describing */

/* A version is a string, as in the Open Inference Protocol. */
static void write_version(struct json_writer *json, int64_t version)
{
    char digits[NUMBER_MAX_BYTES];
    json_write_text(json, "version", (struct text){digits, number_format_signed(digits, version)});
}

static void write_summary(struct json_writer *json, const struct survey_row *row)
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
    if (row->served)
        traits_write(json, row->served->model);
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

static enum status write_models(struct control_request *control, struct error *err)
{
    struct catalog *catalog = control->call.api->catalog;
    struct survey survey;
    enum status status = catalog_survey(catalog, NULL, control->reply.arena, &survey, err);
    if (status == ST_OK)
        status = survey_add_folders(&survey, catalog, control->reply.arena, err);

    struct json_writer json = {&control->reply, .is_indented = true};
    json_begin_object(&json, NULL);
    json_begin_array(&json, "models");
    for (size_t i = 0; i < survey.count; i++) {
        json_begin_row(&json, NULL);
        write_summary(&json, &survey.rows[i]);
        json_end_object(&json);
    }
    json_end_array(&json);
    json_end_object(&json);

    survey_fini(&survey);
    return status;
}

void serve_admin_models(const struct api_call *call)
{
    control_run_off_loop(call, write_models);
}

/* The latest version in detail, and a line for each. After a change, a model that the catalog lacks
 * is one that has just left it. */
static enum status write_model(struct control_request *control, struct error *err)
{
    const char *name = control->call.model;
    struct survey survey;
    enum status status =
        catalog_survey(control->call.api->catalog, name, control->reply.arena, &survey, err);

    struct json_writer json = {&control->reply, .is_indented = true};
    json_begin_object(&json, NULL);
    if (survey.count > 0) {
        write_summary(&json, survey.rows);
        if (survey.rows->served)
            write_details(&json, survey.rows->served);
        write_versions(&json, &survey);
    } else {
        json_write_string(&json, "name", name);
        json_write_string(&json, "state", state_names[STATE_UNAVAILABLE]);
        json_write_string(&json, "reason", UNLOADED);
    }
    json_end_object(&json);

    survey_fini(&survey);
    return status;
}

static enum status write_known_model(struct control_request *control, struct error *err)
{
    struct catalog *catalog = control->call.api->catalog;
    const char *name = control->call.model;
    if (!catalog_knows(catalog, name) && !catalog_holder(catalog, name))
        return fail(err, ST_NOT_FOUND, "unknown model '%.200s'", name);
    return write_model(control, err);
}

void serve_admin_model(const struct api_call *call)
{
    control_run_off_loop(call, write_known_model);
}

/* Changing */

static enum status order(struct control_request *control, change_fn *run)
{
    control->change.run = run;
    control->change.order.name = control->call.model;
    control->after_change = write_model;
    return ST_OK;
}

static enum status order_reload(struct control_request *control, struct error *err)
{
    (void)err;
    return order(control, change_load);
}

void serve_admin_reload(const struct api_call *call)
{
    control_run(call, order_reload);
}

static enum status order_unload(struct control_request *control, struct error *err)
{
    (void)err;
    return order(control, change_unload);
}

void serve_admin_unload(const struct api_call *call)
{
    control_run(call, order_unload);
}

static enum status order_upload(struct control_request *control, struct error *err)
{
    TRY(spool_file(control->call.exchange->spool, &control->change.order.descriptor, err));
    return order(control, change_upload);
}

static void upload_once_written(void *context)
{
    const struct api_call *call = context;
    if (spool_is_idle(call->exchange->spool))
        control_run(call, order_upload);
}

void serve_admin_upload(const struct api_call *call)
{
    struct api_call *kept = ARENA_NEW(&call->exchange->spare, struct api_call, 1);
    if (!kept) {
        reply_error(call->exchange, CODE_UNAVAILABLE, "out of memory");
        return;
    }

    *kept = *call;
    spool_watch(call->exchange->spool, upload_once_written, kept);
    upload_once_written(kept);
}

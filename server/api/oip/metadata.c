/* metadata.c: the Open Inference Protocol's health, metadata and configuration routes. */
#include "config.h"

#include "base/clock.h"
#include "formats/json/message.h"
#include "formats/json/writer.h"
#include "server/api/api.h"
#include "server/api/oip/infer.h"
#include "server/api/reply.h"

const char *const api_extensions[] = {
    "binary_tensor_data",
    "classification",
    "model_configuration",
    "model_repository",
    "model_repository(unload_dependents)",
    "parameters",
    "schedule_policy",
    "sequence",
    "statistics",
    NULL,
};

static void reply_readiness(const struct api_call *call, bool is_ready)
{
    const struct device_set *devices = call->api->catalog->serving.config.devices;
    struct buffer body = {.arena = &call->exchange->spare};
    struct json_writer json = {.buffer = &body};
    json_begin_object(&json, NULL);
    json_write_bool(&json, "ready", is_ready);

    size_t lost = 0;
    for (size_t i = 0; i < devices->count; i++) {
        if (!devices->serving[i]->is_lost)
            continue;
        if (lost++ == 0)
            json_begin_array(&json, "lost_devices");
        json_write_string(&json, NULL, devices->serving[i]->name);
    }
    if (lost > 0)
        json_end_array(&json);

    json_end_object(&json);
    reply_json(call->exchange, is_ready ? CODE_OK : CODE_UNAVAILABLE, &body);
}

bool api_is_live(const struct api *api)
{
    struct scheduler *scheduler = api->catalog->serving.scheduler;
    return scheduler_has_device(scheduler) &&
           !scheduler_has_stalled(scheduler, api->stall_timeout_ms * NS_PER_MS);
}

void serve_live(const struct api_call *call)
{
    bool is_live = api_is_live(call->api);
    struct buffer body = {.arena = &call->exchange->spare};
    struct json_writer json = {.buffer = &body};
    json_begin_object(&json, NULL);
    json_write_bool(&json, "live", is_live);
    json_end_object(&json);
    reply_json(call->exchange, is_live ? CODE_OK : CODE_UNAVAILABLE, &body);
}

void serve_ready(const struct api_call *call)
{
    reply_readiness(call, catalog_is_ready(call->api->catalog));
}

/* It needs no key, so it tells no reason and no other model's name. */
void serve_model_ready(const struct api_call *call)
{
    struct catalog *catalog = call->api->catalog;
    struct served_model *served;
    struct error err;
    enum status status = catalog_acquire(catalog, call->model, call->version, &served, &err);
    bool is_ready =
        !catalog->is_draining && (served ? queue_has_device(served->queue)
                                         : catalog_will_load(catalog, call->model, status));
    served_release(served);

    if (status == ST_NOT_FOUND) {
        error_set(&err, "model '%.200s' is not loaded%s", call->model,
                  call->version ? " in that version" : "");
        reply_error(call->exchange, CODE_NOT_FOUND, err.text);
    } else {
        reply_readiness(call, is_ready);
    }
}

void serve_server_metadata(const struct api_call *call)
{
    struct buffer body = {.arena = &call->exchange->spare};
    struct json_writer json = {.buffer = &body};
    json_begin_object(&json, NULL);
    json_write_string(&json, "name", PACKAGE_NAME);
    json_write_string(&json, "version", PACKAGE_VERSION);

    json_begin_array(&json, "extensions");
    for (size_t i = 0; api_extensions[i]; i++)
        json_write_string(&json, NULL, api_extensions[i]);
    json_end_array(&json);

    json_end_object(&json);
    reply_json(call->exchange, CODE_OK, &body);
}

void serve_model_metadata(const struct api_call *call)
{
    const struct model *model = call->served->model;
    struct buffer body = {.arena = &call->exchange->spare};
    struct string_list versions;
    struct error err;
    body.has_failed = catalog_versions(call->api->catalog, call->served, !call->version, body.arena,
                                       &versions, &err) != ST_OK;

    struct json_writer json = {.buffer = &body};
    json_begin_object(&json, NULL);
    json_write_string(&json, "name", model->name);

    json_begin_array(&json, "versions");
    for (size_t i = 0; i < versions.count; i++)
        json_write_string(&json, NULL, versions.items[i]);
    json_end_array(&json);

    json_write_string(&json, "platform", call->served->config.message.platform);
    write_ports(&json, "inputs", model->inputs, model->input_count);
    write_ports(&json, "outputs", model->outputs, model->output_count);
    json_end_object(&json);
    reply_json(call->exchange, CODE_OK, &body);
}

void serve_model_config(const struct api_call *call)
{
    struct buffer body = {.arena = &call->exchange->spare};
    json_write_message(&(struct json_writer){.buffer = &body}, NULL,
                       &call->served->config.message.base);
    reply_json(call->exchange, CODE_OK, &body);
}

/* metadata.c: the Open Inference Protocol's health, metadata and configuration routes. */
#include "config.h"

#include "base/clock.h"
#include "formats/json/message.h"
#include "formats/json/writer.h"
#include "server/api/api.h"
#include "server/api/infer.h"
#include "server/api/reply.h"

const char *const api_extensions[] = {
    "binary_tensor_data", "classification",  "model_configuration", "model_repository",
    "parameters",         "schedule_policy", "statistics",          NULL,
};

static void reply_readiness(const struct api_call *call, bool is_ready)
{
    const struct device_set *devices = call->api->catalog->serving.config.devices;
    struct buffer body = {.arena = &call->exchange->spare};
    buffer_append_text(&body, is_ready ? "{\"ready\":true" : "{\"ready\":false");

    size_t lost = 0;
    for (size_t i = 0; i < devices->count; i++)
        if (devices->serving[i]->is_lost)
            buffer_printf(&body, "%s\"%s\"", lost++ ? "," : ",\"lost_devices\":[",
                          devices->serving[i]->name);
    buffer_append_text(&body, lost ? "]}" : "}");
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
    if (api_is_live(call->api))
        reply_json_text(call->exchange, CODE_OK, "{\"live\":true}");
    else
        reply_json_text(call->exchange, CODE_UNAVAILABLE, "{\"live\":false}");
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
    bool is_ready = status == ST_OK && !catalog->is_draining && queue_has_device(served->queue);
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
    buffer_append_text(&body, "{\"name\":\"" PACKAGE_NAME "\",\"version\":\"" PACKAGE_VERSION
                              "\",\"extensions\":[");
    for (size_t i = 0; api_extensions[i]; i++)
        buffer_printf(&body, "%s\"%s\"", i > 0 ? "," : "", api_extensions[i]);
    buffer_append_text(&body, "]}");
    reply_json(call->exchange, CODE_OK, &body);
}

static void write_ports(struct buffer *body, const struct port *ports, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        buffer_append_text(body, i > 0 ? ",{" : "{");
        write_tensor_metadata(body, ports[i].name, ports[i].dtype, &ports[i].shape);
        buffer_append_text(body, "}");
    }
}

void serve_model_metadata(const struct api_call *call)
{
    const struct model *model = call->served->model;
    struct buffer body = {.arena = &call->exchange->spare};
    struct string_list versions;
    struct error err;
    body.has_failed = catalog_versions(call->api->catalog, call->served, !call->version, body.arena,
                                       &versions, &err) != ST_OK;

    buffer_append_text(&body, "{\"name\":");
    json_write_string(&body, model->name);
    buffer_append_text(&body, ",\"versions\":[");
    for (size_t i = 0; i < versions.count; i++)
        buffer_printf(&body, "%s\"%s\"", i > 0 ? "," : "", versions.items[i]);
    buffer_append_text(&body, "],\"platform\":");
    json_write_string(&body, call->served->config.message.platform);
    buffer_append_text(&body, ",\"inputs\":[");
    write_ports(&body, model->inputs, model->input_count);
    buffer_append_text(&body, "],\"outputs\":[");
    write_ports(&body, model->outputs, model->output_count);
    buffer_append_text(&body, "]}");
    reply_json(call->exchange, CODE_OK, &body);
}

void serve_model_config(const struct api_call *call)
{
    struct buffer body = {.arena = &call->exchange->spare};
    json_write_message(&body, &call->served->config.message.base);
    reply_json(call->exchange, CODE_OK, &body);
}

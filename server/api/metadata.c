/* metadata.c: the Open Inference Protocol's health and metadata routes. */
#include "config.h"

#include "server/api/api.h"
#include "server/api/infer.h"
#include "server/api/reply.h"
#include "server/json/writer.h"

const char *const api_extensions[] = {"binary_tensor_data", "parameters", NULL};

static void reply_readiness(struct exchange *exchange, bool is_ready)
{
    if (is_ready)
        reply_json_text(exchange, CODE_OK, "{\"ready\":true}");
    else
        reply_json_text(exchange, CODE_UNAVAILABLE, "{\"ready\":false}");
}

void serve_live(const struct api_call *call)
{
    reply_json_text(call->exchange, CODE_OK, "{\"live\":true}");
}

void serve_ready(const struct api_call *call)
{
    reply_readiness(call->exchange, catalog_is_ready(call->api->catalog));
}

void serve_model_ready(const struct api_call *call)
{
    reply_readiness(call->exchange, call->served->model != NULL);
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
    struct model *model;
    struct error err;
    enum status status = served_model_get(call->served, &model, &err);
    if (status != ST_OK) {
        reply_error(call->exchange, status_http(status), err.text);
        return;
    }

    struct buffer body = {.arena = &call->exchange->spare};
    buffer_append_text(&body, "{\"name\":");
    json_write_string(&body, call->served->name);
    buffer_append_text(&body, ",\"versions\":[\"" MODEL_VERSION "\"],\"platform\":");
    json_write_string(&body, model->platform);
    buffer_append_text(&body, ",\"inputs\":[");
    write_ports(&body, model->inputs, model->input_count);
    buffer_append_text(&body, "],\"outputs\":[");
    write_ports(&body, model->outputs, model->output_count);
    buffer_append_text(&body, "]}");
    reply_json(call->exchange, CODE_OK, &body);
}

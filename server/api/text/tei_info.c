/* tei_info.c: the health and info routes of Text Embeddings Inference. */
#include "config.h"

#include <inttypes.h>

#include "formats/json/writer.h"
#include "server/api/text/call.h"
#include "server/api/text/routes.h"

#define UNHEALTHY(why) "{\"error\":\"" why "\",\"error_type\":\"Unhealthy\"}"

void serve_tei_health(const struct api_call *call)
{
    if (catalog_is_ready(call->api->catalog))
        reply_json_text(call->exchange, CODE_OK, "{}");
    else if (!scheduler_has_device(call->api->catalog->serving.scheduler))
        reply_json_text(call->exchange, CODE_UNAVAILABLE, UNHEALTHY("every device is lost"));
    else
        reply_json_text(call->exchange, CODE_UNAVAILABLE,
                        call->api->catalog->has_started
                            ? UNHEALTHY("the server is draining")
                            : UNHEALTHY("the models are still loading"));
}

/* It needs no key, so it names no other model, and gives no cause. */
void serve_tei_model_health(const struct api_call *call)
{
    struct served_model *served;
    struct error err;
    enum status status = catalog_acquire(call->api->catalog, call->model, NULL, &served, &err);
    bool is_ready = status == ST_OK && served->model->text && queue_has_device(served->queue);
    served_release(served);

    if (is_ready)
        serve_tei_health(call);
    else if (status == ST_NOT_FOUND)
        reply_json_text(call->exchange, CODE_NOT_FOUND, UNHEALTHY("that model is not loaded"));
    else
        reply_json_text(call->exchange, CODE_UNAVAILABLE,
                        UNHEALTHY("that model cannot serve text now"));
}

static void write_labels(struct buffer *body, const struct text_info *info)
{
    buffer_append_text(body, "\"id2label\":{");
    for (int64_t i = 0; i < info->width; i++) {
        buffer_printf(body, "%s\"%" PRId64 "\":", i > 0 ? "," : "", i);
        json_write_string(body, info->labels[i]);
    }

    buffer_append_text(body, "},\"label2id\":{");
    for (int64_t i = 0; i < info->width; i++) {
        buffer_append_text(body, i > 0 ? "," : "");
        json_write_string(body, info->labels[i]);
        buffer_printf(body, ":%" PRId64, i);
    }
    buffer_append_text(body, "}");
}

static void write_model_type(struct buffer *body, const struct model *model)
{
    if (text_model_has_role(model, ROLE_EMBEDDER)) {
        buffer_append_text(body, "{\"embedding\":{\"pooling\":");
        json_write_string(body, model->text->pooling);
    } else {
        buffer_printf(body, "{\"%s\":{",
                      text_model_has_role(model, ROLE_RERANKER) ? "reranker" : "classifier");
        write_labels(body, model->text);
    }
    buffer_append_text(body, "}}");
}

/* An export that is quantized runs as it is written, and any other unless --precision says not. */
static const char *dtype_of(const struct model *model)
{
    enum precision precision = model->config.precision;
    enum dtype written = model->text->export_dtype;
    if (precision == PRECISION_INT8 || written == DT_I8 || written == DT_U8)
        return "int8";

    bool is_as_written = precision == PRECISION_AUTO || precision == PRECISION_TF32;
    if (is_as_written ? written == DT_F16 : precision == PRECISION_F16)
        return "float16";
    if (is_as_written ? written == DT_BF16 : precision == PRECISION_BF16)
        return "bfloat16";
    return "float32";
}

void serve_tei_info(const struct api_call *call)
{
    struct served_model *served;
    struct error err;
    enum status status = text_choose_model(call->api, call->model, ROLE_ANY, &served, &err);
    if (status != ST_OK) {
        reply_refusal(call->exchange, tei_write_error,
                      (struct refusal){status_http(status), err.text,
                                       .is_ambiguous = status == ST_INVALID && !call->model});
        return;
    }

    const struct model *model = served->model;
    const struct dispatcher *dispatcher = call->api->dispatcher;
    struct buffer body = {.arena = &call->exchange->spare};
    buffer_append_text(&body, "{\"model_id\":");
    json_write_string(&body, served->name);
    buffer_printf(&body, ",\"model_dtype\":\"%s\",\"model_type\":", dtype_of(model));
    write_model_type(&body, model);
    buffer_printf(&body,
                  ",\"max_input_length\":%zu,\"max_batch_tokens\":%" PRId64
                  ",\"max_client_batch_size\":%zu,\"auto_truncate\":true"
                  ",\"version\":\"" PACKAGE_VERSION "\"}",
                  model->text->max_tokens,
                  scheduler_batch_tokens(call->api->catalog->serving.scheduler),
                  dispatcher->max_request_texts);
    served_release(served);
    reply_json(call->exchange, CODE_OK, &body);
}

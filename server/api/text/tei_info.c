/* tei_info.c: the health and info routes of Text Embeddings Inference. */
#include "config.h"

#include <stdlib.h>

#include "formats/json/writer.h"
#include "server/api/text/call.h"
#include "server/api/text/routes.h"
#include "server/api/traits.h"

/* The fault is NULL if all is well. */
static void reply_health(const struct api_call *call, int status, const char *fault)
{
    struct buffer body = {.arena = &call->exchange->spare};
    struct json_writer json = {.buffer = &body};
    json_begin_object(&json, NULL);
    if (fault) {
        json_write_string(&json, "error", fault);
        json_write_string(&json, "error_type", "Unhealthy");
    }
    json_end_object(&json);
    reply_json(call->exchange, status, &body);
}

void serve_tei_health(const struct api_call *call)
{
    if (catalog_is_ready(call->api->catalog))
        reply_health(call, CODE_OK, NULL);
    else if (!scheduler_has_device(call->api->catalog->serving.scheduler))
        reply_health(call, CODE_UNAVAILABLE, "every device is lost");
    else if (call->api->catalog->has_started)
        reply_health(call, CODE_UNAVAILABLE, "the server is draining");
    else
        reply_health(call, CODE_UNAVAILABLE, "the models are still loading");
}

/* It needs no key, so it names no other model, and gives no cause. */
void serve_tei_model_health(const struct api_call *call)
{
    struct served_model *served;
    struct error err;
    enum status status = catalog_acquire(call->api->catalog, call->model, NULL, &served, &err);
    bool is_ready =
        status == ST_OK && text_model_is_listed(served->model) && queue_has_device(served->queue);
    served_release(served);

    if (is_ready || catalog_will_load(call->api->catalog, call->model, status))
        serve_tei_health(call);
    else if (status == ST_NOT_FOUND)
        reply_health(call, CODE_NOT_FOUND, "that model is not loaded");
    else
        reply_health(call, CODE_UNAVAILABLE, "that model cannot serve text now");
}

static void write_labels(struct json_writer *json, const struct text_info *info)
{
    json_begin_object(json, "id2label");
    for (int64_t i = 0; i < info->width; i++) {
        char id[NUMBER_MAX_BYTES + 1] = "";
        number_format_signed(id, i);
        json_write_string(json, id, info->labels[i]);
    }
    json_end_object(json);

    json_begin_object(json, "label2id");
    for (int64_t i = 0; i < info->width; i++)
        json_write_signed(json, info->labels[i], i);
    json_end_object(json);
}

static void write_model_type(struct json_writer *json, const struct model *model)
{
    json_begin_object(json, "model_type");
    if (!model->text->labels) {
        json_begin_object(json, "embedding");
        json_write_string(json, "pooling", model->text->pooling);
    } else {
        json_begin_object(json,
                          text_model_has_role(model, ROLE_RERANKER) ? "reranker" : "classifier");
        write_labels(json, model->text);
    }
    json_end_object(json);
    json_end_object(json);
}

static const char *dtype_of(const struct model *model)
{
    static const char *const names[] = {
        [PRECISION_F16] = "float16", [PRECISION_BF16] = "bfloat16", [PRECISION_INT8] = "int8"};
    const char *name = names[traits_precision(model)];
    return name ? name : "float32";
}

static void write_limits(struct json_writer *json, const struct served_model *served,
                         const struct model *model)
{
    json_write_unsigned(json, "max_concurrent_requests", served->policy.max_queue_requests);
    json_write_unsigned(json, "max_input_length", model->text->max_tokens);
    json_write_signed(json, "max_batch_tokens", queue_batch_tokens(served->queue));
    json_write_null(json, "max_batch_requests");
    json_write_unsigned(json, "max_client_batch_size", model->config.max_request_texts);

    /* libuv has no call that tells the size of its pool. */
    const char *threads = getenv("UV_THREADPOOL_SIZE");
    json_write_signed(json, "tokenization_workers", threads ? strtol(threads, NULL, 10) : 4);
}

void serve_tei_info(const struct api_call *call)
{
    struct served_model *served = tei_choose_model(call);
    if (!served)
        return;

    const struct model *model = model_as_text(served->model);
    struct buffer body = {.arena = &call->exchange->spare};
    struct json_writer json = {.buffer = &body};
    json_begin_object(&json, NULL);
    json_write_string(&json, "model_id", served->name);
    json_write_string(&json, "served_model_name", served->name);
    json_write_null(&json, "model_sha");
    json_write_string(&json, "model_dtype", dtype_of(model));
    write_model_type(&json, model);
    write_limits(&json, served, model);
    json_write_bool(&json, "auto_truncate", true);
    json_write_string(&json, "version", PACKAGE_VERSION);
    json_write_null(&json, "sha");
    json_write_null(&json, "docker_label");
    json_end_object(&json);

    served_release(served);
    reply_json(call->exchange, CODE_OK, &body);
}

/* openai.c: OpenAI's embeddings and models routes. */
#include "config.h"

#include "formats/json/writer.h"
#include "models/generation/model.h"
#include "server/api/text/fields.h"
#include "server/api/text/routes.h"
#include "server/api/traits.h"

static const char *error_type(int status)
{
    if (status == CODE_TOO_MANY_REQUESTS)
        return "rate_limit_error";
    return status >= CODE_INTERNAL ? "server_error" : "invalid_request_error";
}

static const char *error_code(const struct refusal *refusal)
{
    if (refusal->exceeds_context)
        return "context_length_exceeded";
    return refusal->status == CODE_NOT_FOUND ? "model_not_found" : NULL;
}

int openai_write_error(struct buffer *body, const struct refusal *refusal)
{
    int status = busy_as_too_many(refusal->status);
    struct json_writer json = {.buffer = body};
    json_begin_object(&json, NULL);
    json_begin_object(&json, "error");
    json_write_string(&json, "message", refusal->message);
    json_write_string(&json, "type", error_type(status));
    json_write_string(&json, "param", refusal->key);
    json_write_string(&json, "code", error_code(refusal));
    json_end_object(&json);
    json_end_object(&json);
    return status;
}

/* Embeddings. */

static enum status read_input(struct json_reader *reader, void *target)
{
    struct text_call *call = target;
    call->refuses_ids = !call->api->allows_token_ids;

    enum json_kind kind = json_peek(reader);
    enum json_kind first = kind == JSON_KIND_ARRAY ? json_peek_element(reader) : JSON_KIND_NULL;
    if (kind == JSON_KIND_OBJECT)
        return text_read_text_or_image(reader, call);
    if (first == JSON_KIND_OBJECT || first == JSON_KIND_STRING)
        return text_read_list(reader, text_read_text_or_image, call);
    return text_read_texts_or_ids(reader, call);
}

static enum status read_encoding_format(struct json_reader *reader, void *target)
{
    struct text_call *call = target;
    const char *format;
    TRY(text_read_word(reader, &format));

    /* Base64 holds floats too, so the two fields that name a format cannot disagree. */
    bool is_base64 = strcmp(format, "base64") == 0;
    call->wants_base64 |= is_base64;
    if (is_base64 || strcmp(format, "float") == 0)
        return ST_OK;
    return fail(reader->err, ST_INVALID, "expected 'float' or 'base64', found '%.40s'", format);
}

static void write_embedding(struct json_writer *json, const struct text_call *call, size_t index)
{
    json_begin_object(json, NULL);
    json_write_string(json, "object", "embedding");
    json_write_unsigned(json, "index", index);

    size_t width = text_result_width(call);
    if (call->wants_base64)
        json_write_base64(json, "embedding", text_result(call, index), width * sizeof(float));
    else
        json_write_elements(json, "embedding", text_result(call, index), DT_F32, (int64_t)width);
    json_end_object(json);
}

static enum status encode_embeddings(struct text_call *call, struct error *err)
{
    TRY(text_merge_results(call, err));
    struct json_writer json = {.buffer = &call->reply};
    json_begin_object(&json, NULL);
    json_write_string(&json, "object", "list");

    json_begin_array(&json, "data");
    for (size_t i = 0; i < call->count; i++)
        write_embedding(&json, call, i);
    json_end_array(&json);

    json_write_string(&json, "model", call->inference.served->name);
    json_begin_object(&json, "usage");
    json_write_unsigned(&json, "prompt_tokens", call->inference.binding.usage.input_tokens);
    json_write_unsigned(&json, "total_tokens", call->inference.binding.usage.input_tokens);
    json_end_object(&json);
    json_end_object(&json);
    return ST_OK;
}

void serve_openai_embeddings(const struct api_call *call)
{
    static const struct json_field fields[] = {
        {"input", read_input, true},
        {"encoding_format", read_encoding_format, false},
        {"embedding_type", read_encoding_format, false},
        TEXT_EMBEDDER_FIELDS,
        {0},
    };
    static const struct text_route route = {ROLE_EMBEDDER, openai_write_error, fields, "input",
                                            .encode = encode_embeddings};
    text_serve(call, &route);
}

/* Models. */

/* `served` is NULL for one on standby. */
static void write_model(struct json_writer *json, const char *name,
                        const struct served_model *served)
{
    json_begin_object(json, NULL);
    json_write_string(json, "id", name);
    json_write_string(json, "object", "model");
    json_write_unsigned(json, "created", 0);
    json_write_string(json, "owned_by", PACKAGE_NAME);

    /* vLLM's name for it, which clients know. */
    const struct model *model = served ? model_as_generator(served->model) : NULL;
    if (model)
        json_write_signed(json, "max_model_len", model->generator->context_tokens);
    if (served)
        traits_write(json, served->model);
    json_end_object(json);
}

/* One that has never loaded may have a task. */
static bool is_listed(const struct survey_row *row)
{
    if (row->served)
        return text_model_is_listed(row->served->model);
    return state_for_clients(row) == STATE_READY &&
           (!row->sketch.is_known || row->sketch.task != TASK_NONE);
}

void serve_openai_models(const struct api_call *call)
{
    struct buffer body = {.arena = &call->exchange->spare};
    struct survey survey;
    struct error err;
    body.has_failed = catalog_survey(call->api->catalog, NULL, body.arena, &survey, &err) != ST_OK;

    struct json_writer json = {.buffer = &body};
    json_begin_object(&json, NULL);
    json_write_string(&json, "object", "list");
    json_begin_array(&json, "data");

    const char *listed = NULL;
    for (size_t i = 0; i < survey.count; i++) {
        const struct survey_row *row = &survey.rows[i];
        if (is_listed(row) && (!listed || strcmp(listed, row->name) != 0)) {
            write_model(&json, row->name, row->served);
            listed = row->name;
        }
    }
    survey_fini(&survey);

    json_end_array(&json);
    json_end_object(&json);
    reply_json(call->exchange, CODE_OK, &body);
}

static enum status find_listed(const struct api_call *call, struct served_model **out,
                               struct error *err)
{
    enum status status = catalog_acquire(call->api->catalog, call->model, NULL, out, err);
    if (catalog_will_load(call->api->catalog, call->model, status))
        return ST_OK;
    if (status == ST_OK) {
        if (text_model_is_listed((*out)->model))
            return ST_OK;
        served_release(*out);
    }

    /* For its refusal, which lists others. */
    return text_choose_model(call->api, call->exchange, call->model, ROLE_ANY, out, err);
}

void serve_openai_model(const struct api_call *call)
{
    struct served_model *served;
    struct error err;
    enum status status = find_listed(call, &served, &err);
    if (status != ST_OK) {
        reply_refusal(call->exchange, openai_write_error,
                      (struct refusal){status_http(status), err.text, .key = "model"});
        return;
    }

    struct buffer body = {.arena = &call->exchange->spare};
    write_model(&(struct json_writer){.buffer = &body}, call->model, served);
    served_release(served);
    reply_json(call->exchange, CODE_OK, &body);
}

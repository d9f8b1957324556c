/* cohere.c: the rerank route of Cohere's API, versions 1 and 2, which is also Jina's. */
#include <inttypes.h>
#include <stdio.h>

#include "formats/json/writer.h"
#include "server/api/text/fields.h"
#include "server/api/text/routes.h"
#include "server/api/text/scores.h"

int cohere_write_error(struct buffer *body, const struct refusal *refusal)
{
    struct json_writer json = {.buffer = body};
    json_begin_object(&json, NULL);
    json_write_string(&json, "message", refusal->message);
    json_end_object(&json);
    return busy_as_too_many(refusal->status);
}

static enum status read_document_text(struct json_reader *reader, void *target)
{
    return json_read_text(reader, target);
}

static enum status read_document(struct json_reader *reader, void *target)
{
    static const struct json_field fields[] = {
        {"text", read_document_text, true}, {"image", text_refuse, false}, {0}};
    if (json_peek(reader) != JSON_KIND_OBJECT)
        return text_read_input(reader, target);

    struct text text;
    TRY(json_read_fields(reader, fields, &text));
    return text_add_input(target, text, (struct text){0}, reader->err);
}

static enum status read_documents(struct json_reader *reader, void *target)
{
    return text_read_list(reader, read_document, target);
}

static enum status read_max_chunks(struct json_reader *reader, void *target)
{
    struct text_call *call = target;
    return text_read_count(reader, &call->max_chunks);
}

static enum status read_spans_mode(struct json_reader *reader, void *target)
{
    (void)target;
    const char *mode;
    TRY(json_read_string(reader, &mode));
    if (strcmp(mode, "disabled") == 0)
        return ST_OK;
    return fail(reader->err, ST_UNSUPPORTED, "only the mode 'disabled' is supported, not '%.40s'",
                mode);
}

static enum status read_relevant_spans(struct json_reader *reader, void *target)
{
    static const struct json_field fields[] = {{"mode", read_spans_mode, true}, {0}};
    return json_read_fields(reader, fields, target);
}

static enum status read_rank_field(struct json_reader *reader, void *target)
{
    (void)target;
    const char *name;
    TRY(json_read_string(reader, &name));
    if (strcmp(name, "text") == 0)
        return ST_OK;
    return fail(reader->err, ST_UNSUPPORTED, "only 'text' is ranked, not '%.40s'", name);
}

static enum status read_rank_fields(struct json_reader *reader, void *target)
{
    return json_read_array(reader, read_rank_field, target);
}

/* A document that fits the model is one chunk, however many are allowed. */
static enum status refuse_chunks(const struct text_call *call, struct error *err)
{
    if (call->max_chunks <= 1 || call->inference.binding.usage.truncated_inputs == 0)
        return ST_OK;
    return fail(
        err, ST_UNSUPPORTED,
        "max_chunks_per_doc: a document is too long for the model's %zu tokens, and scoring "
        "it in chunks is not supported; split it, or leave this field out to have it cut",
        call->model->text->max_tokens);
}

static enum status encode(struct text_call *call, struct error *err)
{
    static const struct rerank_spelling spelling = {"results", "relevance_score", "document"};
    TRY(refuse_chunks(call, err));

    uint64_t id[2];
    int result = uv_random(NULL, NULL, id, sizeof id, 0, NULL);
    if (result < 0)
        return fail(err, ST_INTERNAL, "cannot draw a random id: %s", uv_strerror(result));

    char id_text[2 * sizeof id + 1];
    snprintf(id_text, sizeof id_text, "%016" PRIx64 "%016" PRIx64, id[0], id[1]);

    struct json_writer json = {.buffer = &call->reply};
    json_begin_object(&json, NULL);
    json_write_string(&json, "id", id_text);
    TRY(rerank_write_results(&json, call, &spelling, err));
    json_write_string(&json, "model", call->inference.served->name);

    json_begin_object(&json, "usage");
    json_write_unsigned(&json, "total_tokens", call->inference.binding.usage.input_tokens);
    json_end_object(&json);
    json_end_object(&json);
    return ST_OK;
}

static const struct json_field rerank_fields[] = {
    {"query", rerank_read_query, true},
    {"documents", read_documents, true},
    {"texts", text_refuse, false},
    {"return_documents", rerank_read_wants_texts, false},
    {"max_chunks_per_doc", read_max_chunks, false},
    {"relevant_spans", read_relevant_spans, false},
    {"rank_fields", read_rank_fields, false},
    TEXT_RERANKER_FIELDS,
    {0},
};

const struct text_route cohere_rerank_route = {
    ROLE_RERANKER, cohere_write_error,        rerank_fields,
    "documents",   .prepare = rerank_prepare, .encode = encode,
};

void serve_cohere_rerank(const struct api_call *call)
{
    text_serve(call, &cohere_rerank_route);
}

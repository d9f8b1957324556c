/* tei.c: the routes of Text Embeddings Inference that run a model. */
#include "formats/json/writer.h"
#include "server/api/text/fields.h"
#include "server/api/text/routes.h"
#include "server/api/text/scores.h"

static const char *error_type(int status, bool is_empty)
{
    if (status == CODE_TOO_MANY_REQUESTS)
        return "Overloaded";
    if (status >= CODE_INTERNAL)
        return "Backend";
    return is_empty ? "Empty" : "Validation";
}

int tei_write_error(struct buffer *body, const struct refusal *refusal)
{
    int status = busy_as_too_many(refusal->status);
    struct json_writer json = {.buffer = body};
    json_begin_object(&json, NULL);
    json_write_string(&json, "error", refusal->message);
    json_write_string(&json, "error_type", error_type(status, refusal->is_empty));
    json_end_object(&json);

    bool is_unprocessable =
        status == CODE_BAD_REQUEST && !refusal->is_empty && !refusal->is_ambiguous;
    return is_unprocessable ? CODE_UNPROCESSABLE : status;
}

/* /embed */

static enum status prepare_embed(struct text_call *call, struct error *err)
{
    (void)err;
    text_add_parameter(call, (struct parameter){"normalize", PARAMETER_BOOL, .boolean = true});
    return ST_OK;
}

static enum status encode_embed(struct text_call *call, struct error *err)
{
    (void)err;
    struct json_writer json = {.buffer = &call->reply};
    json_begin_array(&json, NULL);
    for (size_t i = 0; i < call->count; i++)
        json_write_elements(&json, NULL, text_result(call, i), DT_F32,
                            (int64_t)text_result_width(call));
    json_end_array(&json);
    return ST_OK;
}

static const struct json_field embed_fields[] = {
    {"inputs", text_read_texts_or_ids, true},
    {"encoding_format", text_require_float, false},
    {"embedding_type", text_require_float, false},
    TEXT_EMBEDDER_FIELDS,
    {0},
};

static const struct text_route embed_route = {
    ROLE_EMBEDDER, tei_write_error,          embed_fields,
    "inputs",      .prepare = prepare_embed, .encode = encode_embed,
};

void serve_tei_embed(const struct api_call *call)
{
    text_serve(call, &embed_route);
}

/* /rerank */

static enum status read_texts(struct json_reader *reader, void *target)
{
    return text_read_list(reader, text_read_input, target);
}

static enum status encode_rerank(struct text_call *call, struct error *err)
{
    static const struct rerank_spelling spelling = {.score = "score"};
    return rerank_write_results(&(struct json_writer){.buffer = &call->reply}, call, &spelling,
                                err);
}

static const struct text_route rerank_route;

/* Stops the reading at the key that tells the two forms apart. */
static enum status look_for_texts(struct json_reader *reader, const char *key, void *target)
{
    bool *is_cohere = target;
    *is_cohere = strcmp(key, cohere_rerank_route.inputs_key) == 0;
    return *is_cohere || strcmp(key, rerank_route.inputs_key) == 0 ? ST_CANCELLED
                                                                   : json_skip(reader);
}

/* A fault in the body comes up again when the route reads it. */
static const struct text_route *identify_rerank(struct json_reader body)
{
    bool is_cohere = false;
    bool has_stopped = json_read_object(&body, look_for_texts, &is_cohere) == ST_CANCELLED;
    return has_stopped && is_cohere ? &cohere_rerank_route : &rerank_route;
}

static const struct json_field rerank_fields[] = {
    {"query", rerank_read_query, true},
    {"texts", read_texts, true},
    {"documents", text_refuse, false},
    {"return_text", rerank_read_wants_texts, false},
    TEXT_RERANKER_FIELDS,
    {0},
};

static const struct text_route rerank_route = {
    ROLE_RERANKER,
    tei_write_error,
    rerank_fields,
    "texts",
    .identify = identify_rerank,
    .prepare = rerank_prepare,
    .encode = encode_rerank,
};

void serve_tei_rerank(const struct api_call *call)
{
    text_serve(call, &rerank_route);
}

/* /predict */

struct sequence {
    struct text texts[2];
    size_t count;
};

static enum status read_sequence_text(struct json_reader *reader, void *target)
{
    struct sequence *sequence = target;
    if (sequence->count == 2)
        return fail(reader->err, ST_INVALID,
                    "a list of strings is one text or one pair; a batch is [[\"a\"],[\"b\"],...]");
    return json_read_text(reader, &sequence->texts[sequence->count++]);
}

/* ["a"] or ["a","b"] */
static enum status read_sequence(struct json_reader *reader, void *target)
{
    struct text_call *call = target;
    struct sequence sequence = {0};
    TRY(json_read_array(reader, read_sequence_text, &sequence));

    call->is_empty = sequence.count == 0;
    if (call->is_empty)
        return fail(reader->err, ST_INVALID, "expected one text or a pair, found none");
    return text_add_input(call, sequence.texts[0], sequence.texts[1], reader->err);
}

static enum status read_sequences(struct json_reader *reader, void *target)
{
    struct text_call *call = target;
    call->is_one_input = true;
    if (json_peek(reader) != JSON_KIND_ARRAY)
        return text_read_input(reader, call);
    if (json_peek_element(reader) == JSON_KIND_STRING)
        return read_sequence(reader, call);

    call->is_one_input = false;
    return text_read_list(reader, read_sequence, call);
}

static void write_prediction(struct json_writer *json, const struct text_call *call, size_t index,
                             struct ranked *labels)
{
    size_t count = text_result_width(call);
    rank_labels(text_result(call, index), count,
                call->wants_raw_scores ? SCORE_LOGIT : call->model->text->label_scores, labels);

    json_begin_array(json, NULL);
    for (size_t i = 0; i < count; i++) {
        json_begin_object(json, NULL);
        json_write_float(json, "score", labels[i].score);
        json_write_string(json, "label", call->model->text->labels[labels[i].index]);
        json_end_object(json);
    }
    json_end_array(json);
}

static enum status encode_predict(struct text_call *call, struct error *err)
{
    struct arena *arena = call->inference.arena;
    struct ranked *labels = ARENA_NEW(arena, struct ranked, text_result_width(call));
    if (!labels)
        return arena_fail(arena, err);

    struct json_writer json = {.buffer = &call->reply};
    if (call->is_one_input) {
        write_prediction(&json, call, 0, labels);
        return ST_OK;
    }

    json_begin_array(&json, NULL);
    for (size_t i = 0; i < call->count; i++)
        write_prediction(&json, call, i, labels);
    json_end_array(&json);
    return ST_OK;
}

void serve_tei_predict(const struct api_call *call)
{
    static const struct json_field fields[] = {
        {"inputs", read_sequences, true},
        {"raw_scores", text_read_raw_scores, false},
        {"top_k", text_refuse, false},
        {"function_to_apply", text_refuse, false},
        TEXT_MODEL_FIELDS,
        {0},
    };
    static const struct text_route route = {ROLE_CLASSIFIER, tei_write_error, fields, "inputs",
                                            .encode = encode_predict};
    text_serve(call, &route);
}

/* A model's own route */

static enum status look_for_sentences(struct json_reader *reader, const char *key, void *target)
{
    bool *has_sentences = target;
    if (strcmp(key, "inputs") != 0)
        return json_skip(reader);
    *has_sentences = json_peek(reader) == JSON_KIND_OBJECT;
    return ST_CANCELLED;
}

static const struct text_route *identify_embedding(struct json_reader body)
{
    bool has_sentences = false;
    bool has_stopped = json_read_object(&body, look_for_sentences, &has_sentences) == ST_CANCELLED;
    return has_stopped && has_sentences ? &tei_similarity_route : &embed_route;
}

static void serve_embedding(const struct api_call *call)
{
    static const struct text_route route = {ROLE_EMBEDDER, tei_write_error,
                                            .identify = identify_embedding};
    text_serve(call, &route);
}

static route_fn *own_route_of(const struct model *model)
{
    if (text_model_has_role(model, ROLE_EMBEDDER))
        return serve_embedding;
    if (text_model_has_role(model, ROLE_SPARSE_EMBEDDER))
        return serve_tei_embed_sparse;
    if (text_model_has_role(model, ROLE_TOKEN_EMBEDDER))
        return serve_tei_embed_all;
    return text_model_has_role(model, ROLE_RERANKER) ? serve_tei_rerank : serve_tei_predict;
}

struct served_model *tei_choose_model(const struct api_call *call)
{
    struct served_model *served;
    struct error err;
    enum status status =
        text_choose_model(call->api, call->exchange, call->model, ROLE_ANY, &served, &err);
    if (status == ST_OK)
        return served;
    if (api_defer(call->api, call->exchange, status))
        return NULL;

    reply_refusal(call->exchange, tei_write_error,
                  (struct refusal){status_http(status), err.text,
                                   .is_ambiguous = status == ST_INVALID && !call->model});
    return NULL;
}

void serve_tei_root(const struct api_call *call)
{
    struct served_model *served = tei_choose_model(call);
    if (!served)
        return;

    route_fn *serve = own_route_of(served->model);
    served_release(served);
    serve(call);
}

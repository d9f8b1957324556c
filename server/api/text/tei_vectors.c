/* tei_vectors.c: the routes of Text Embeddings Inference that give other than one dense vector for
 * each text: sparse vectors, a vector for each token, and similarities. */
#include "formats/json/writer.h"
#include "server/api/text/fields.h"
#include "server/api/text/routes.h"

static const struct json_field unpooled_fields[] = {
    {"inputs", text_read_texts_or_ids, true},
    {"input_type", text_read_input_type, false},
    {"task", text_read_task, false},
    {"normalize", text_refuse, false},
    {"dimensions", text_refuse, false},
    {"encoding_format", text_require_float, false},
    TEXT_MODEL_FIELDS,
    {0},
};

/* /embed_sparse */

static void write_sparse(struct json_writer *json, const float *vector, size_t width)
{
    json_begin_array(json, NULL);
    for (size_t i = 0; i < width; i++) {
        if (vector[i] == 0)
            continue;
        json_begin_object(json, NULL);
        json_write_unsigned(json, "index", i);
        json_write_float(json, "value", vector[i]);
        json_end_object(json);
    }
    json_end_array(json);
}

static enum status encode_sparse(struct text_call *call, struct error *err)
{
    (void)err;
    struct json_writer json = {.buffer = &call->reply};
    json_begin_array(&json, NULL);
    for (size_t i = 0; i < call->count; i++)
        write_sparse(&json, text_result(call, i), text_result_width(call));
    json_end_array(&json);
    return ST_OK;
}

void serve_tei_embed_sparse(const struct api_call *call)
{
    static const struct text_route route = {ROLE_SPARSE_EMBEDDER, tei_write_error, unpooled_fields,
                                            "inputs", .encode = encode_sparse};
    text_serve(call, &route);
}

/* /embed_all */

static enum status encode_all(struct text_call *call, struct error *err)
{
    (void)err;
    const int64_t *token_counts = call->inference.binding.outputs[1].tensor.data;
    struct json_writer json = {.buffer = &call->reply};
    json_begin_array(&json, NULL);
    for (size_t i = 0, row = 0; i < call->count; i++) {
        json_begin_array(&json, NULL);
        for (int64_t token = 0; token < token_counts[i]; token++)
            json_write_elements(&json, NULL, text_result(call, row++), DT_F32,
                                (int64_t)text_result_width(call));
        json_end_array(&json);
    }
    json_end_array(&json);
    return ST_OK;
}

void serve_tei_embed_all(const struct api_call *call)
{
    static const struct text_route route = {ROLE_TOKEN_EMBEDDER, tei_write_error, unpooled_fields,
                                            "inputs", .encode = encode_all};
    text_serve(call, &route);
}

/* /similarity. The source sentence is embedded as the last of the texts. */

static enum status read_source(struct json_reader *reader, void *target)
{
    struct text_call *call = target;
    return json_read_text(reader, &call->query);
}

static enum status read_sentences(struct json_reader *reader, void *target)
{
    return json_read_array(reader, text_read_input, target);
}

static enum status read_similarity_inputs(struct json_reader *reader, void *target)
{
    static const struct json_field fields[] = {
        {"source_sentence", read_source, true}, {"sentences", read_sentences, true}, {0}};
    return json_read_fields(reader, fields, target);
}

static enum status read_similarity_parameter(struct json_reader *reader, const char *key,
                                             void *target)
{
    if (strcmp(key, "truncate") == 0)
        return text_read_truncate(reader, target);
    if (strcmp(key, "truncation_direction") == 0)
        return text_read_direction(reader, target);
    if (strcmp(key, "prompt_name") == 0)
        return text_read_prompt_name(reader, target);
    return fail(reader->err, ST_UNSUPPORTED, "'%.40s' is not supported inside this field", key);
}

static enum status read_similarity_parameters(struct json_reader *reader, void *target)
{
    return json_read_object(reader, read_similarity_parameter, target);
}

static enum status prepare_similarity(struct text_call *call, struct error *err)
{
    text_add_parameter(call, (struct parameter){"normalize", PARAMETER_BOOL, .boolean = true});
    return text_add_input(call, call->query, (struct text){0}, err);
}

static enum status encode_similarity(struct text_call *call, struct error *err)
{
    (void)err;
    const float *source = text_result(call, call->count - 1);
    struct json_writer json = {.buffer = &call->reply};
    json_begin_array(&json, NULL);
    for (size_t i = 0; i + 1 < call->count; i++) {
        const float *vector = text_result(call, i);
        double cosine = 0;
        for (size_t at = 0; at < text_result_width(call); at++)
            cosine += (double)source[at] * vector[at];
        json_write_float(&json, NULL, (float)cosine);
    }
    json_end_array(&json);
    return ST_OK;
}

static const struct json_field similarity_fields[] = {
    {"inputs", read_similarity_inputs, true},
    {"parameters", read_similarity_parameters, false},
    TEXT_OPTION_FIELDS,
    {0},
};

const struct text_route tei_similarity_route = {
    ROLE_EMBEDDER,
    tei_write_error,
    similarity_fields,
    "inputs",
    .prepare = prepare_similarity,
    .encode = encode_similarity,
};

void serve_tei_similarity(const struct api_call *call)
{
    text_serve(call, &tei_similarity_route);
}

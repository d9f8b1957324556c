#include "server/api/text/fields.h"

#include <strings.h>

#include "base/macros.h"

/* Options. */

enum status text_read_count(struct json_reader *reader, uint64_t *out)
{
    struct json_reader start = *reader;
    if (json_read_element(reader, out, DT_U64, 0) == ST_OK && *out > 0)
        return ST_OK;

    json_peek(&start);
    return json_expected(&start, "a whole number from 1 up");
}

static enum status read_only_word(struct json_reader *reader, void *target)
{
    const char **word = target;
    return *word ? json_expected(reader, "no second value") : json_read_string(reader, word);
}

enum status text_read_word(struct json_reader *reader, const char **out)
{
    *out = NULL;
    if (json_peek(reader) == JSON_KIND_ARRAY && json_peek_element(reader) == JSON_KIND_STRING)
        return json_read_array(reader, read_only_word, out);
    return json_read_string(reader, out);
}

static enum status fail_contradiction(struct error *err)
{
    return fail(err, ST_INVALID, "an earlier field gives this setting another value");
}

static bool is_same_value(const struct parameter *a, const struct parameter *b)
{
    if (a->kind == PARAMETER_BOOL)
        return a->boolean == b->boolean;
    if (a->kind == PARAMETER_STRING)
        return strcasecmp(a->string, b->string) == 0;
    return a->natural == b->natural;
}

/* Two APIs' fields may stand for one parameter. */
static enum status set_parameter(struct text_call *call, struct parameter parameter,
                                 struct error *err)
{
    const struct parameter *earlier = text_find_parameter(call, parameter.name);
    if (earlier && !is_same_value(earlier, &parameter))
        return fail_contradiction(err);

    text_add_parameter(call, parameter);
    return ST_OK;
}

static enum status read_parameter(struct json_reader *reader, struct text_call *call,
                                  const char *name, enum parameter_kind kind)
{
    struct parameter parameter = {.name = name, .kind = kind};
    if (kind == PARAMETER_BOOL)
        TRY(json_read_bool(reader, &parameter.boolean));
    else if (kind == PARAMETER_STRING)
        TRY(json_read_string(reader, &parameter.string));
    else
        TRY(text_read_count(reader, &parameter.natural));
    return set_parameter(call, parameter, reader->err);
}

enum status text_read_model(struct json_reader *reader, void *target)
{
    struct text_call *call = target;
    const char *name;
    TRY(json_read_string(reader, &name));
    if (!*name)
        return ST_OK;

    if (call->model_name && strcmp(call->model_name, name) != 0)
        return fail(reader->err, ST_INVALID, "the body names '%.200s', but the path names '%.200s'",
                    name, call->model_name);
    call->model_name = name;
    return ST_OK;
}

/* NVIDIA and Cohere name the part of a long text that is cut off. */
static enum status read_truncated_part(struct json_reader *reader, struct text_call *call)
{
    const char *part;
    TRY(json_read_string(reader, &part));
    const char *side = strcasecmp(part, "START") == 0 ? "left"
                       : strcasecmp(part, "END") == 0 ? "right"
                                                      : NULL;
    if (!side && strcasecmp(part, "NONE") != 0)
        return fail(reader->err, ST_INVALID,
                    "expected true, false, 'NONE', 'START' or 'END', found '%.40s'", part);

    struct parameter truncate = {"truncate", PARAMETER_BOOL, .boolean = side != NULL};
    struct parameter direction = {"truncation_direction", PARAMETER_STRING, .string = side};
    TRY(set_parameter(call, truncate, reader->err));
    return side ? set_parameter(call, direction, reader->err) : ST_OK;
}

enum status text_read_truncate(struct json_reader *reader, void *target)
{
    if (json_peek(reader) == JSON_KIND_STRING)
        return read_truncated_part(reader, target);
    return read_parameter(reader, target, "truncate", PARAMETER_BOOL);
}

enum status text_read_direction(struct json_reader *reader, void *target)
{
    return read_parameter(reader, target, "truncation_direction", PARAMETER_STRING);
}

enum status text_read_prompt_name(struct json_reader *reader, void *target)
{
    struct text_call *call = target;
    return json_read_string(reader, &call->prompt_name);
}

static enum status read_input_type(struct json_reader *reader, struct text_call *call,
                                   const char *key)
{
    const char *type;
    TRY(json_read_string(reader, &type));
    if (call->input_type && strcmp(call->input_type, type) != 0)
        return fail_contradiction(reader->err);

    call->input_type = type;
    call->input_type_key = key;
    return ST_OK;
}

enum status text_read_input_type(struct json_reader *reader, void *target)
{
    return read_input_type(reader, target, "input_type");
}

enum status text_read_task(struct json_reader *reader, void *target)
{
    return read_input_type(reader, target, "task");
}

enum status text_read_normalize(struct json_reader *reader, void *target)
{
    return read_parameter(reader, target, "normalize", PARAMETER_BOOL);
}

enum status text_read_dimensions(struct json_reader *reader, void *target)
{
    return read_parameter(reader, target, "dimensions", PARAMETER_UINT);
}

enum status text_read_max_pair_tokens(struct json_reader *reader, void *target)
{
    return read_parameter(reader, target, "max_pair_tokens", PARAMETER_UINT);
}

enum status text_read_top_count(struct json_reader *reader, void *target)
{
    struct text_call *call = target;
    uint64_t earlier = call->top_count;
    TRY(text_read_count(reader, &call->top_count));
    return earlier == 0 || earlier == call->top_count ? ST_OK : fail_contradiction(reader->err);
}

enum status text_read_raw_scores(struct json_reader *reader, void *target)
{
    struct text_call *call = target;
    return json_read_bool(reader, &call->wants_raw_scores);
}

/* What cannot be applied. */

enum status text_refuse(struct json_reader *reader, void *target)
{
    (void)target;
    return fail(reader->err, ST_UNSUPPORTED, "this field is not supported here");
}

enum status text_refuse_true(struct json_reader *reader, void *target)
{
    (void)target;
    bool is_true;
    TRY(json_read_bool(reader, &is_true));
    return is_true ? fail(reader->err, ST_UNSUPPORTED, "only false is supported") : ST_OK;
}

enum status text_refuse_false(struct json_reader *reader, void *target)
{
    (void)target;
    bool is_true;
    TRY(json_read_bool(reader, &is_true));
    return is_true ? ST_OK : fail(reader->err, ST_UNSUPPORTED, "only true is supported");
}

enum status text_require_float(struct json_reader *reader, void *target)
{
    (void)target;
    const char *type;
    TRY(text_read_word(reader, &type));
    if (strcmp(type, "float") == 0)
        return ST_OK;
    return fail(reader->err, ST_UNSUPPORTED, "only 'float' is supported here, not '%.40s'", type);
}

static enum status refuse_member(struct json_reader *reader, const char *key, void *target)
{
    (void)target;
    return fail(reader->err, ST_UNSUPPORTED, "'%.40s' is not supported inside this field", key);
}

enum status text_refuse_members(struct json_reader *reader, void *target)
{
    return json_read_object(reader, refuse_member, target);
}

/* Texts. */

/* The body may name its model last, so this refuses only what no model would take. */
static enum status admit_one_more(const struct text_call *call, struct error *err)
{
    struct model_config laxest = {.max_request_texts = call->api->catalog->most_request_texts};
    return text_check_count(&laxest, call->count + 1, err);
}

static enum status append_text(struct text_call *call, struct text **texts, struct text text,
                               struct error *err)
{
    *texts = arena_grow(call->inference.arena, *texts, call->count, sizeof text);
    if (!*texts)
        return arena_fail(call->inference.arena, err);

    (*texts)[call->count] = text;
    return ST_OK;
}

enum status text_add_input(struct text_call *call, struct text first, struct text second,
                           struct error *err)
{
    TRY(admit_one_more(call, err));
    if (call->count > 0 && !second.bytes != !call->second_texts)
        return fail(err, ST_INVALID, "single texts and pairs cannot share a request");

    TRY(append_text(call, &call->texts, first, err));
    if (second.bytes)
        TRY(append_text(call, &call->second_texts, second, err));
    call->count++;
    return ST_OK;
}

enum status text_read_input(struct json_reader *reader, void *target)
{
    struct text text;
    TRY(json_read_text(reader, &text));
    return text_add_input(target, text, (struct text){0}, reader->err);
}

struct list_field {
    json_value_fn *read;
    struct text_call *call;
};

static enum status read_listed(struct json_reader *reader, void *target)
{
    const struct list_field *listing = target;
    enum status status = listing->read(reader, listing->call);
    listing->call->has_faulty_input = status != ST_OK;
    return status;
}

enum status text_read_list(struct json_reader *reader, json_value_fn *read, struct text_call *call)
{
    return json_read_array(reader, read_listed, &(struct list_field){read, call});
}

/* Token ids. */

struct id_gathering {
    bool is_refused;
    int64_t *ids;
    size_t count;
};

static enum status read_id(struct json_reader *reader, void *target)
{
    struct id_gathering *gathering = target;
    if (json_peek(reader) != JSON_KIND_OTHER)
        return json_expected(reader, "a token id");

    int64_t id;
    TRY(json_read_element(reader, &id, DT_I64, 0));
    if (gathering->is_refused)
        return fail(reader->err, ST_INVALID,
                    "token ids are refused, since ids from another tokenizer give wrong vectors "
                    "and no error. Send text: in LangChain's OpenAIEmbeddings, set "
                    "check_embedding_ctx_length=False. For ids that are the model's own, start "
                    "the server with --allow-token-ids");

    gathering->ids = arena_grow(reader->arena, gathering->ids, gathering->count, sizeof id);
    if (!gathering->ids)
        return arena_fail(reader->arena, reader->err);
    gathering->ids[gathering->count++] = id;
    return ST_OK;
}

static enum status read_id_list(struct json_reader *reader, void *target)
{
    struct text_call *call = target;
    struct id_gathering gathering = {.is_refused = call->refuses_ids};
    TRY(admit_one_more(call, reader->err));
    TRY(json_read_array(reader, read_id, &gathering));

    call->is_empty = gathering.count == 0;
    if (call->is_empty)
        return fail(reader->err, ST_INVALID, "expected at least one token id, found none");

    call->id_lists = arena_grow(reader->arena, call->id_lists, call->count, sizeof *call->id_lists);
    if (!call->id_lists)
        return arena_fail(reader->arena, reader->err);
    call->id_lists[call->count++] = (struct id_list){gathering.ids, gathering.count};
    return ST_OK;
}

enum status text_read_texts_or_ids(struct json_reader *reader, void *target)
{
    enum json_kind kind = json_peek(reader);
    if (kind == JSON_KIND_STRING)
        return text_read_input(reader, target);
    if (kind != JSON_KIND_ARRAY)
        return json_expected(reader, "a string or an array");

    enum json_kind first = json_peek_element(reader);
    if (first == JSON_KIND_OTHER)
        return read_id_list(reader, target);
    return text_read_list(reader, first == JSON_KIND_ARRAY ? read_id_list : text_read_input,
                          target);
}

enum status text_read_ids(struct json_reader *reader, void *target)
{
    if (json_peek(reader) == JSON_KIND_ARRAY && json_peek_element(reader) == JSON_KIND_ARRAY)
        return text_read_list(reader, read_id_list, target);
    return read_id_list(reader, target);
}

/* tei_tokenize.c: the tokenize route of Text Embeddings Inference. It shows whole texts: nothing is
 * truncated, and only a prompt that the request names is added. */
#include "formats/json/writer.h"
#include "server/api/text/fields.h"
#include "server/api/text/routes.h"

static enum status read_inputs(struct json_reader *reader, void *target)
{
    if (json_peek(reader) == JSON_KIND_ARRAY)
        return text_read_list(reader, text_read_input, target);
    return text_read_input(reader, target);
}

static enum status read_add_special_tokens(struct json_reader *reader, void *target)
{
    struct text_call *call = target;
    bool adds;
    TRY(json_read_bool(reader, &adds));
    call->omits_special_tokens = !adds;
    return ST_OK;
}

/* A special token has the vocabulary's spelling, and any other the bytes that it stands for. */
static void write_token(struct json_writer *json, const struct text_call *call, struct text text,
                        const struct encoding *encoding, size_t index)
{
    int32_t id = encoding->ids[index];
    json_begin_object(json, NULL);
    json_write_signed(json, "id", id);

    if (encoding->special[index]) {
        json_write_text(json, "text", tokenizer_token_text(call->model->text->tokenizer, id));
        json_write_bool(json, "special", true);
        json_write_null(json, "start");
        json_write_null(json, "stop");
    } else {
        struct text_range range = encoding->offsets[index];
        json_write_text(json, "text",
                        (struct text){text.bytes + range.begin, range.end - range.begin});
        json_write_bool(json, "special", false);
        json_write_unsigned(json, "start", range.begin);
        json_write_unsigned(json, "stop", range.end);
    }
    json_end_object(json);
}

/* As in TEI, the offsets then count from the prompt's start. */
static enum status prepend_prompt(struct text_call *call, struct text *text, struct arena *scratch,
                                  struct error *err)
{
    if (!call->prompt_name)
        return ST_OK;
    const struct prompt *found = text_find_prompt(call->model->text, call->prompt_name);
    if (!found)
        return fail(err, ST_INVALID, "prompt_name: model '%s' has no prompt '%.100s'",
                    call->model->name, call->prompt_name);

    const struct text *prompt = &found->text;
    if (prompt->length == 0)
        return ST_OK;

    size_t length = prompt->length + text->length;
    char *joined = arena_alloc(scratch, length);
    if (!joined)
        return arena_fail(scratch, err);
    memcpy(mempcpy(joined, prompt->bytes, prompt->length), text->bytes, text->length);
    *text = (struct text){joined, length};
    return ST_OK;
}

static enum status write_tokens(struct json_writer *json, struct text_call *call, struct text text,
                                struct arena *scratch, struct error *err)
{
    TRY(prepend_prompt(call, &text, scratch, err));

    const struct text_info *info = call->model->text;
    struct encode_request request = {
        .first = text,
        .add_special_tokens = !call->omits_special_tokens,
        .lowercase = info->lowercases,
        .want_offsets = true,
    };
    struct encoding encoding;
    TRY(tokenizer_encode(info->tokenizer, &request, scratch, &encoding, err));

    json_begin_array(json, NULL);
    for (size_t i = 0; i < encoding.count; i++)
        write_token(json, call, text, &encoding, i);
    json_end_array(json);
    return buffer_status(&call->reply, err);
}

static enum status encode(struct text_call *call, struct error *err)
{
    struct json_writer json = {.buffer = &call->reply};
    json_begin_array(&json, NULL);
    for (size_t i = 0; i < call->count; i++) {
        struct arena scratch = arena_child(call->inference.arena);
        enum status status = write_tokens(&json, call, call->texts[i], &scratch, err);
        arena_fini(&scratch);
        TRY(status);
    }
    json_end_array(&json);
    return ST_OK;
}

void serve_tei_tokenize(const struct api_call *call)
{
    static const struct json_field fields[] = {
        {"inputs", read_inputs, true},
        {"add_special_tokens", read_add_special_tokens, false},
        {"prompt_name", text_read_prompt_name, false},
        {"model", text_read_model, false},
        {0},
    };
    static const struct text_route route = {
        ROLE_ANY, tei_write_error, fields, "inputs", .encode = encode, .skips_model = true,
    };
    text_serve(call, &route);
}

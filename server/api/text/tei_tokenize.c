/* tei_tokenize.c: the tokenize route of Text Embeddings Inference. It shows whole texts: nothing is
 * truncated, and only a prompt that the request names is added. */
#include "base/clock.h"
#include "base/macros.h"
#include "formats/json/writer.h"
#include "server/api/text/fields.h"
#include "server/api/text/routes.h"

/* As a model's stages do, it works for a slice of time, and looks at the clock between steps. */
#define SLICE_NS (2 * NS_PER_MS)
#define STEP_BYTES (8 * KIB)
#define STEP_TOKENS ((size_t)2048)

struct tokenizing {
    struct json_writer json;
    size_t next; /* of the call's texts */

    /* That text is first read by the encoder, and then written. */
    struct arena scratch;
    struct text text;
    struct encoder *encoder;
    bool is_read;
    struct encoding encoding;
    size_t written_count;
};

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

static enum status begin_text(struct text_call *call, struct tokenizing *state, struct error *err)
{
    state->text = call->texts[state->next];
    TRY(prepend_prompt(call, &state->text, &state->scratch, err));

    const struct text_info *info = call->model->text;
    struct encode_request request = {
        .first = state->text,
        .add_special_tokens = !call->omits_special_tokens,
        .lowercase = info->lowercases,
        .want_offsets = true,
    };
    return encoder_create(info->tokenizer, &request, &state->scratch, &state->encoder, err);
}

static void end_text(struct text_call *call)
{
    struct tokenizing *state = call->state;
    if (state->encoder)
        encoder_fini(state->encoder);
    arena_fini(&state->scratch);
    state->encoder = NULL;
    state->is_read = false;
    state->written_count = 0;
}

static enum status read_some(struct text_call *call, struct tokenizing *state, struct error *err)
{
    if (!state->encoder)
        TRY(begin_text(call, state, err));
    TRY(encoder_read(state->encoder, STEP_BYTES, &state->is_read, err));
    if (!state->is_read)
        return ST_OK;

    json_begin_array(&state->json, NULL);
    return encoder_finish(state->encoder, &state->scratch, &state->encoding, err);
}

static enum status write_some(struct text_call *call, struct tokenizing *state, struct error *err)
{
    size_t end = MIN(state->written_count + STEP_TOKENS, state->encoding.count);
    for (; state->written_count < end; state->written_count++)
        write_token(&state->json, call, state->text, &state->encoding, state->written_count);

    if (end == state->encoding.count) {
        json_end_array(&state->json);
        end_text(call);
        state->next++;
    }
    return buffer_status(&call->reply, err);
}

static enum status begin_reply(struct text_call *call, struct error *err)
{
    struct tokenizing *state = call->state = ARENA_NEW(call->inference.arena, struct tokenizing, 1);
    if (!state)
        return arena_fail(call->inference.arena, err);

    state->json.buffer = &call->reply;
    state->scratch = arena_child(call->inference.arena);
    json_begin_array(&state->json, NULL);
    return ST_OK;
}

static enum status encode(struct text_call *call, struct error *err)
{
    if (!call->state)
        TRY(begin_reply(call, err));

    struct tokenizing *state = call->state;
    for (uint64_t end_ns = clock_now_ns() + SLICE_NS; state->next < call->count;) {
        if (clock_now_ns() >= end_ns)
            return ST_WOULD_BLOCK;
        TRY(state->is_read ? write_some(call, state, err) : read_some(call, state, err));
    }
    json_end_array(&state->json);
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
        ROLE_ANY,
        tei_write_error,
        fields,
        "inputs",
        .encode = encode,
        .skips_model = true,
        .release_state = end_text,
    };
    text_serve(call, &route);
}

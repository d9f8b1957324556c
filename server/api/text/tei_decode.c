/* tei_decode.c: the route of Text Embeddings Inference that turns token ids back into text. */
#include <inttypes.h>

#include "formats/json/writer.h"
#include "server/api/text/fields.h"
#include "server/api/text/routes.h"
#include "text/tokenizer/decode.h"

static enum status read_skip_special_tokens(struct json_reader *reader, void *target)
{
    struct text_call *call = target;
    bool skips;
    TRY(json_read_bool(reader, &skips));
    call->keeps_special_tokens = !skips;
    return ST_OK;
}

static enum status write_text(struct json_writer *json, const struct text_call *call,
                              const struct id_list *list, struct arena *scratch, struct error *err)
{
    const struct tokenizer *tokenizer = call->model->text->tokenizer;
    size_t vocabulary = tokenizer_vocabulary_size(tokenizer);
    int32_t *ids = ARENA_NEW(scratch, int32_t, list->count);
    if (!ids)
        return arena_fail(scratch, err);

    for (size_t i = 0; i < list->count; i++) {
        if ((uint64_t)list->ids[i] >= vocabulary)
            return fail(err, ST_INVALID, "ids: %" PRId64 " is outside the vocabulary of %zu",
                        list->ids[i], vocabulary);
        ids[i] = (int32_t)list->ids[i];
    }

    struct text text;
    TRY(tokenizer_decode(tokenizer, ids, list->count, !call->keeps_special_tokens, scratch, &text,
                         err));
    json_write_text(json, NULL, text);
    return ST_OK;
}

static enum status encode(struct text_call *call, struct error *err)
{
    struct json_writer json = {.buffer = &call->reply};
    json_begin_array(&json, NULL);
    for (size_t i = 0; i < call->count; i++) {
        struct arena scratch = arena_child(call->inference.arena);
        enum status status = write_text(&json, call, &call->id_lists[i], &scratch, err);
        arena_fini(&scratch);
        TRY(status);
    }
    json_end_array(&json);
    return ST_OK;
}

void serve_tei_decode(const struct api_call *call)
{
    static const struct json_field fields[] = {
        {"ids", text_read_ids, true},
        {"skip_special_tokens", read_skip_special_tokens, false},
        {"model", text_read_model, false},
        {0},
    };
    static const struct text_route route = {ROLE_ANY, tei_write_error,  fields,
                                            "ids",    .encode = encode, .skips_model = true};
    text_serve(call, &route);
}

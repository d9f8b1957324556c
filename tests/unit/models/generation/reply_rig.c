#include "tests/unit/models/generation/reply_rig.h"

#include "text/grammar/mask.h"

/* Models have more logits than tokens. */
#define SPARE_LOGITS 7

enum status reply_rig_open(struct reply_rig *rig, struct tokenizer *tokenizer, struct text template,
                           struct error *err)
{
    *rig = (struct reply_rig){.vocabulary = tokenizer_vocabulary_size(tokenizer) + SPARE_LOGITS};
    TRY(detokenizer_create(tokenizer, &rig->parts.detokenizer, err));
    TRY(chat_template_create(&(struct chat_template_sources){.usual = template},
                             &rig->parts.chat_template, err));

    rig->end_id = detokenizer_find(rig->parts.detokenizer, RIG_END_TOKEN);
    rig->parts.end_ids = &rig->end_id;
    rig->parts.end_count = rig->end_id >= 0;
    return reply_syntax_create(&rig->parts, rig->vocabulary, &rig->syntax, err);
}

void reply_rig_close(struct reply_rig *rig)
{
    reply_syntax_destroy(rig->syntax);
    chat_template_destroy(rig->parts.chat_template);
    detokenizer_destroy(rig->parts.detokenizer);
    *rig = (struct reply_rig){0};
}

static enum status read_conversation(struct rig_request *out, const struct json_tree *tree,
                                     struct arena *arena, struct error *err)
{
    const struct json_tree *continued = json_tree_member(tree, "continued");
    struct json_tree *messages = ARENA_NEW(arena, struct json_tree, 1);
    struct json_tree message = {.kind = JSON_KIND_OBJECT};
    if (!messages || (continued && !json_tree_add(arena, &message, "content", *continued)) ||
        !json_tree_add(arena, messages, NULL, message))
        return arena_fail(arena, err);

    messages->kind = JSON_KIND_ARRAY;
    out->conversation = (struct conversation){messages, json_tree_member(tree, "tools"),
                                              .continues_final_message = continued};
    out->request.conversation = &out->conversation;
    return ST_OK;
}

enum status rig_request_read(struct rig_request *out, const struct json_tree *tree,
                             struct arena *arena, struct error *err)
{
    const struct json_tree *prompt = json_tree_member(tree, "prompt");
    *out = (struct rig_request){GENERATION_DEFAULTS, .prompt = prompt ? prompt->text : text_of("")};
    struct generation_request *request = &out->request;
    request->schema = json_tree_member(tree, "schema");
    request->allows_one_call = json_tree_member(tree, "one_call");

    const struct json_tree *choice = json_tree_member(tree, "tool_choice");
    if (choice)
        request->tool_choice =
            json_tree_is(choice, "none") ? TOOL_CHOICE_NONE : TOOL_CHOICE_REQUIRED;
    if (choice && !json_tree_is(choice, "none") && !json_tree_is(choice, "required")) {
        request->tool_name = arena_strndup(arena, choice->text.bytes, choice->text.length);
        if (!request->tool_name)
            return arena_fail(arena, err);
    }

    const struct json_tree *stop = json_tree_member(tree, "stop");
    struct text *stops = ARENA_NEW(arena, struct text, stop ? stop->count : 0);
    if (!stops)
        return arena_fail(arena, err);
    for (request->stop_strings = stops; stop && request->stop_count < stop->count;
         request->stop_count++)
        stops[request->stop_count] = stop->children[request->stop_count].text;

    return json_tree_member(tree, "is_completion") ? ST_OK
                                                   : read_conversation(out, tree, arena, err);
}

static size_t draw(uint64_t *seed, size_t count)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(*seed >> 33) % count;
}

static bool may_close(struct text text)
{
    return text.length > 0 && *text.bytes && strchr("\"]}<>/\n", *text.bytes);
}

int32_t reply_rig_pick(const struct reply_rig *rig, const uint64_t *mask, uint64_t *seed)
{
    bool prefers_closing = draw(seed, 5) == 0;
    int32_t any = -1, closing = -1;
    size_t any_count = 0, closing_count = 0;
    for (int32_t id = 0; (size_t)id < rig->vocabulary; id++) {
        if (mask && !mask_has(mask, id))
            continue;
        if (draw(seed, ++any_count) == 0)
            any = id;
        if (prefers_closing && may_close(detokenizer_bytes(rig->parts.detokenizer, id)) &&
            draw(seed, ++closing_count) == 0)
            closing = id;
    }
    return closing >= 0 ? closing : any;
}

enum status reply_rig_feed(const struct reply_rig *rig, struct reply_parser *parser, int32_t id,
                           struct error *err)
{
    return id == rig->end_id ? reply_parser_finish(parser, FINISH_END_TOKEN, err)
                             : reply_parser_add(parser, id, err);
}

/* rules.c: checks a request's tools against the model, and reads where its prompt ends. */
#include "models/generation/reply/rules.h"

#include "base/buffer.h"
#include "models/generation/reply/grammars.h"

enum status join_pieces(const struct buffer *buffer, struct arena *arena, struct text *out,
                        struct error *err)
{
    TRY(buffer_status(buffer, err));
    char *bytes = arena_calloc(arena, buffer->size_bytes + 1, 1);
    if (!bytes)
        return arena_fail(arena, err);

    *out = (struct text){bytes, buffer->size_bytes};
    for (const struct buffer_piece *piece = buffer->first; piece; piece = piece->next)
        bytes = mempcpy(bytes, piece->bytes, piece->size_bytes);
    return ST_OK;
}

static enum status read_tool(struct reply_rules *rules, const struct json_tree *tool, size_t index,
                             struct offered_tool *out, struct error *err)
{
    const struct json_tree *function = json_tree_member(tool, "function");
    const struct json_tree *name = json_tree_member(function, "name");
    const struct json_tree *strict = json_tree_member(function, "strict");
    if (!name || name->kind != JSON_KIND_STRING || name->text.length == 0 ||
        memchr(name->text.bytes, '\0', name->text.length))
        return fail(err, ST_INVALID, "tools[%zu] must be a function with a name", index);

    *out = (struct offered_tool){
        .name = arena_strndup(rules->arena, name->text.bytes, name->text.length),
        .parameters = json_tree_member(function, "parameters"),
        .is_strict = strict && strict->is_true,
    };
    return out->name ? ST_OK : arena_fail(rules->arena, err);
}

static enum status read_tools(struct reply_rules *rules, const struct generation_request *request,
                              struct error *err)
{
    const struct json_tree *tools = request->conversation ? request->conversation->tools : NULL;
    size_t count = tools ? tools->count : 0;
    rules->requires_call = request->tool_choice == TOOL_CHOICE_REQUIRED || request->tool_name;
    rules->allows_one_call =
        request->allows_one_call || request->tool_name || rules->syntax->takes_one_call;
    if (count == 0 && rules->requires_call)
        return fail(err, ST_INVALID, "tool_choice requires a call, but there are no tools");
    if (count == 0)
        return ST_OK;

    if (rules->syntax->style == CALLS_UNKNOWN)
        return fail(err, ST_UNSUPPORTED,
                    "tools are not supported with this model: its chat template writes calls in "
                    "none of the formats of Qwen, Qwen3-Coder, Llama 3.1 and Mistral");

    rules->tools = ARENA_NEW(rules->arena, struct offered_tool, count);
    if (!rules->tools)
        return arena_fail(rules->arena, err);
    for (size_t i = 0; i < count; i++) {
        struct offered_tool *tool = &rules->tools[rules->tool_count];
        TRY(read_tool(rules, &tools->children[i], i, tool, err));
        rules->tool_count += !request->tool_name || strcmp(tool->name, request->tool_name) == 0;
    }

    if (rules->tool_count == 0)
        return fail(err, ST_INVALID, "tool_choice names '%.64s', which is not among the tools",
                    request->tool_name);
    return ST_OK;
}

static bool holds(struct text text, struct text part)
{
    return memmem(text.bytes, text.length, part.bytes, part.length);
}

static struct text final_content(const struct conversation *conversation)
{
    const struct json_tree *messages = conversation->messages;
    const struct json_tree *last =
        messages->count ? &messages->children[messages->count - 1] : NULL;
    const struct json_tree *content = json_tree_member(last, "content");
    return content && content->kind == JSON_KIND_STRING ? content->text : text_of("");
}

/* Only the prompt's end counts, or the message that is continued: a user may quote a marker. */
static enum reply_opening find_opening(const struct reply_syntax *syntax,
                                       const struct conversation *conversation, struct text prompt)
{
    struct text open = syntax->markers[MARKER_REASONING_OPEN].spelling;
    struct text close = syntax->markers[MARKER_REASONING_CLOSE].spelling;

    struct text begun =
        conversation->continues_final_message ? final_content(conversation) : text_of("");
    if (begun.length > 0)
        return holds(begun, open) && !holds(begun, close) ? OPENS_WITH_REASONING
                                                          : OPENS_WITH_CONTENT;

    prompt = without_trailing_space(prompt);
    if (has_suffix(prompt, open))
        return OPENS_WITH_REASONING;
    return has_suffix(prompt, close) ? OPENS_WITH_CONTENT : OPENS_EITHER_WAY;
}

/* A grammar starts where the answer does, so a message that is continued may have only reasoning.
 */
static enum status check_continued(const struct reply_rules *rules,
                                   const struct conversation *conversation, struct error *err)
{
    if (!rules->continues_message || rules->opening == OPENS_WITH_REASONING ||
        (!rules->schema && !rules->requires_call))
        return ST_OK;

    struct text begun = without_trailing_space(final_content(conversation));
    if (begun.length == 0 ||
        has_suffix(begun, rules->syntax->markers[MARKER_REASONING_CLOSE].spelling))
        return ST_OK;
    return fail(err, ST_UNSUPPORTED,
                "a last message of the assistant's (a prefill) cannot be continued with %s; "
                "leave out one of the two",
                rules->requires_call ? "a tool_choice that requires a call"
                                     : "a schema for the reply");
}

/* A strict call's grammar takes over at its opening marker, so that must be a token of its own. */
static bool has_strict_calls(const struct reply_rules *rules)
{
    bool is_strict = false;
    for (size_t i = 0; i < rules->tool_count; i++)
        is_strict |= rules->tools[i].is_strict;
    return is_strict && rules->syntax->markers[MARKER_CALL_OPEN].id >= 0;
}

static enum status prepare_masks(struct reply_rules *rules, struct text salt, struct error *err)
{
    if (rules->requires_call)
        rules->schema = NULL; /* There will be no content. */
    rules->has_strict_calls = has_strict_calls(rules);
    TRY(grammars_acquire(rules, salt, err));
    if (!rules->content.grammar && !rules->calls.grammar)
        return ST_OK;

    size_t words = mask_words(rules->syntax->vocabulary.count);
    rules->mask = ARENA_NEW(rules->arena, uint64_t, words);
    rules->reasoning_mask = ARENA_NEW(rules->arena, uint64_t, words);
    return rules->mask && rules->reasoning_mask ? ST_OK : arena_fail(rules->arena, err);
}

enum status reply_rules_create(struct reply_syntax *syntax,
                               const struct generation_request *request, struct text prompt,
                               struct arena *arena, struct reply_rules **out, struct error *err)
{
    struct reply_rules *rules = ARENA_NEW(arena, struct reply_rules, 1);
    if (!rules)
        return arena_fail(arena, err);

    *rules = (struct reply_rules){.syntax = syntax, .arena = arena, .schema = request->schema};
    if (request->conversation && syntax->parts->chat_template) {
        rules->is_chat = true;
        rules->continues_message = request->conversation->continues_final_message;
        rules->opening = find_opening(syntax, request->conversation, prompt);
    }
    TRY(stop_strings_init(&rules->stops, request->stop_strings, request->stop_count, arena, err));
    if (request->tool_choice != TOOL_CHOICE_NONE)
        TRY(read_tools(rules, request, err));
    if (request->conversation)
        TRY(check_continued(rules, request->conversation, err));

    enum status status = prepare_masks(rules, request->cache_salt, err);
    if (status == ST_OK)
        *out = rules;
    else
        reply_rules_fini(rules);
    return status;
}

void reply_rules_fini(struct reply_rules *rules)
{
    if (!rules)
        return;
    grammar_release(rules->syntax->store, rules->content.grammar);
    grammar_release(rules->syntax->store, rules->calls.grammar);
    rules->content = rules->calls = (struct reply_grammar){0};
}

/* calls.c: each style of tool call becomes a name and a JSON object of arguments.
 *
 * Within this file, ST_INVALID means that the text is no call, and needs no message. */
#include "models/generation/reply/calls.h"

#include <errno.h>
#include <sys/random.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "formats/json/writer.h"
#include "text/grammar/outline.h"

/* The deepest arguments that a grammar allows, with room for what is around them. */
#define MAX_CALL_DEPTH 72

/* Mistral's templates refuse any other length. */
#define SHORT_ID_LENGTH 9
#define LONG_ID_LENGTH 24

struct call_reader {
    const struct reply_rules *rules;
    struct arena scratch;
    struct call_list calls;
    struct error *err;
};

static struct text trimmed(struct text text)
{
    while (text.length > 0 && is_reply_space(*text.bytes))
        text = (struct text){text.bytes + 1, text.length - 1};
    return without_trailing_space(text);
}

static bool take_prefix(struct text *text, const char *prefix)
{
    size_t length = strlen(prefix);
    if (text->length < length || memcmp(text->bytes, prefix, length) != 0)
        return false;
    *text = (struct text){text->bytes + length, text->length - length};
    return true;
}

/* Removes all up to the end of the first `divider`, if there is one. */
static bool take_until(struct text *text, struct text divider, struct text *before)
{
    const char *found = memmem(text->bytes, text->length, divider.bytes, divider.length);
    if (!found)
        return false;
    *before = (struct text){text->bytes, (size_t)(found - text->bytes)};
    *text = (struct text){found + divider.length, text->length - before->length - divider.length};
    return true;
}

/* Our reader takes NaN and Infinity, but clients' do not. */
static bool is_standard(const struct json_tree *tree)
{
    for (size_t i = 0; i < tree->count; i++)
        if (!is_standard(&tree->children[i]))
            return false;
    return tree->kind != JSON_KIND_OTHER || !strpbrk(tree->text.bytes, "NI");
}

static enum status read_json(struct call_reader *reader, struct text text, struct json_tree *out)
{
    struct json_reader json =
        json_reader_make(text.bytes, text.length, MAX_CALL_DEPTH, &reader->scratch, reader->err);
    TRY(json_read_tree(&json, out));
    TRY(json_read_end(&json));
    return is_standard(out) ? ST_OK : ST_INVALID;
}

static const struct offered_tool *find_tool(const struct reply_rules *rules, struct text name)
{
    for (size_t i = 0; i < rules->tool_count; i++)
        if (text_equals(name, rules->tools[i].name))
            return &rules->tools[i];
    return NULL;
}

static enum status make_id(const struct reply_rules *rules, const char **out, struct error *err)
{
    static const char alphabet[] = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    uint16_t random[LONG_ID_LENGTH];
    if (getrandom(random, sizeof random, 0) < 0)
        return fail(err, ST_INTERNAL, "cannot make an id for a tool call: %s", strerror(errno));

    char id[sizeof "call_" + LONG_ID_LENGTH] = "call_";
    for (size_t i = 0; i < LONG_ID_LENGTH; i++)
        id[sizeof "call_" - 1 + i] = alphabet[random[i] % (sizeof alphabet - 1)];

    bool is_short = rules->syntax->style == CALLS_LISTED || rules->syntax->style == CALLS_NAMED;
    *out = arena_strdup(rules->arena, is_short ? id + strlen(id) - SHORT_ID_LENGTH : id);
    return *out ? ST_OK : arena_fail(rules->arena, err);
}

static enum status write_arguments(struct call_reader *reader, const struct json_tree *arguments,
                                   struct text *out)
{
    struct buffer buffer = {.arena = &reader->scratch};
    json_write_tree(&(struct json_writer){.buffer = &buffer}, NULL, arguments);
    return join_pieces(&buffer, reader->rules->arena, out, reader->err);
}

static enum status add_call(struct call_reader *reader, const struct offered_tool *tool,
                            const struct json_tree *arguments)
{
    if (!tool || arguments->kind != JSON_KIND_OBJECT)
        return ST_INVALID;

    struct reply_segment call = {.kind = SEGMENT_TOOL_CALL, .tool_name = tool->name};
    TRY(write_arguments(reader, arguments, &call.text));
    TRY(make_id(reader->rules, &call.call_id, reader->err));

    struct call_list *calls = &reader->calls;
    calls->items = arena_grow(reader->rules->arena, calls->items, calls->count, sizeof call);
    if (!calls->items)
        return arena_fail(reader->rules->arena, reader->err);
    calls->items[calls->count++] = call;
    return ST_OK;
}

static enum status add_object(struct call_reader *reader, const struct json_tree *call)
{
    const struct json_tree *name = json_tree_member(call, "name");
    const struct json_tree *given = json_tree_member(call, "arguments");
    if (!given)
        given = json_tree_member(call, "parameters");

    /* With no marker around it, a name alone is more likely an answer than a call. */
    bool is_bare = reader->rules->syntax->style == CALLS_BARE_JSON;
    if (!name || name->kind != JSON_KIND_STRING || (!given && (is_bare || call->count > 1)))
        return ST_INVALID;

    struct json_tree arguments = given ? *given : (struct json_tree){.kind = JSON_KIND_OBJECT};
    if (arguments.kind == JSON_KIND_STRING) {
        struct text quoted = arguments.text;
        quoted.bytes = arena_strndup(&reader->scratch, quoted.bytes, quoted.length);
        if (!quoted.bytes)
            return arena_fail(&reader->scratch, reader->err);
        TRY(read_json(reader, quoted, &arguments));
    }
    return add_call(reader, find_tool(reader->rules, name->text), &arguments);
}

static enum status read_objects(struct call_reader *reader, struct text body)
{
    struct json_tree tree;
    TRY(read_json(reader, body, &tree));
    if (tree.kind != JSON_KIND_ARRAY)
        return add_object(reader, &tree);

    for (size_t i = 0; i < tree.count; i++)
        TRY(add_object(reader, &tree.children[i]));
    return ST_OK;
}

static enum status read_named(struct call_reader *reader, struct text body)
{
    const struct reply_marker *markers = reader->rules->syntax->markers;
    struct text head, name;
    if (!take_until(&body, markers[MARKER_ARGUMENTS].decoded, &head))
        return ST_INVALID;
    if (!take_until(&head, markers[MARKER_CALL_ID].decoded, &name))
        name = head;

    struct json_tree arguments;
    TRY(read_json(reader, body, &arguments));
    return add_call(reader, find_tool(reader->rules, trimmed(name)), &arguments);
}

/* Templates print past calls' values as Python does, and so models write them. */
static struct text as_json(struct text value)
{
    static const char *const words[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (text_equals(value, words[i][0]))
            return text_of(words[i][1]);
    return value;
}

/* The text is a string, unless it is JSON of another kind that the parameter may have. */
static enum status read_typed(struct call_reader *reader, struct text text, unsigned kinds,
                              struct json_tree *out)
{
    struct text json = as_json(trimmed(text));
    if (json.length > 0 && strchr("-0123456789tfn[{", *json.bytes)) {
        enum status status = read_json(reader, json, out);
        if (status == ST_OK ? (kinds & KIND_BIT(out->kind)) != 0 : status != ST_INVALID)
            return status;
    }

    take_prefix(&text, "\n");
    text.length -= has_suffix(text, text_of("\n"));
    *out = json_tree_string(text);
    return ST_OK;
}

static enum status read_parameter(struct call_reader *reader, const struct offered_tool *tool,
                                  struct text *body, struct json_tree *arguments)
{
    struct text name, text;
    if (!take_until(body, text_of(">"), &name) ||
        !take_until(body, text_of(PARAMETER_CLOSE), &text))
        return ST_INVALID;

    const char *key = arena_strndup(&reader->scratch, name.bytes, name.length);
    if (!key)
        return arena_fail(&reader->scratch, reader->err);

    struct json_tree value;
    TRY(read_typed(reader, text, schema_member_kinds(tool->parameters, key, &(size_t){0}), &value));
    return json_tree_add(&reader->scratch, arguments, key, value)
               ? ST_OK
               : arena_fail(&reader->scratch, reader->err);
}

static enum status read_function(struct call_reader *reader, struct text body)
{
    struct text name;
    if (!take_prefix(&body, FUNCTION_OPEN) || !take_until(&body, text_of(">"), &name))
        return ST_INVALID;
    const struct offered_tool *tool = find_tool(reader->rules, name);
    if (!tool)
        return ST_INVALID;

    struct json_tree arguments = {.kind = JSON_KIND_OBJECT};
    for (body = trimmed(body); take_prefix(&body, PARAMETER_OPEN); body = trimmed(body))
        TRY(read_parameter(reader, tool, &body, &arguments));
    return text_equals(body, FUNCTION_CLOSE) ? add_call(reader, tool, &arguments) : ST_INVALID;
}

enum status calls_parse(const struct reply_rules *rules, struct text body, struct call_list *out,
                        struct error *err)
{
    struct call_reader reader = {.rules = rules, .scratch = arena_child(rules->arena), .err = err};
    enum call_style style = rules->syntax->style;
    enum status status = style == CALLS_TAGGED_TEXT ? read_function(&reader, trimmed(body))
                         : style == CALLS_NAMED     ? read_named(&reader, body)
                                                    : read_objects(&reader, body);
    arena_fini(&reader.scratch);

    *out = status == ST_OK ? reader.calls : (struct call_list){0};
    return status == ST_INVALID ? ST_OK : status;
}

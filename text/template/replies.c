#include "text/template/replies.h"

#include "text/template/str.h"

static const char *const reply_markers[] = {
    "<think>",
    "</think>",
    "[THINK]",
    "[/THINK]",
    "<tool_call>",
    "</tool_call>",
    "<arg_key>",
    "</arg_key>",
    "<arg_value>",
    "</arg_value>",
    "<code>",
    "</code>",
    "<|python_tag|>",
    "[TOOL_CALLS]",
    "[CALL_ID]",
    "[ARGS]",
    "<｜tool▁calls▁begin｜>",
    "<｜tool▁calls▁end｜>",
    "<｜tool▁call▁begin｜>",
    "<｜tool▁call▁end｜>",
    "<｜tool▁sep｜>",
};

/* NULL if none starts there. */
static const char *marker_at(struct text text, size_t position)
{
    if (text.bytes[position] != '<' && text.bytes[position] != '[')
        return NULL;

    for (size_t i = 0; i < COUNT_OF(reply_markers); i++) {
        size_t length = strlen(reply_markers[i]);
        if (length <= text.length - position &&
            memcmp(text.bytes + position, reply_markers[i], length) == 0)
            return reply_markers[i];
    }
    return NULL;
}

struct object reply_trust_markers(struct jinja *jinja, struct object content)
{
    struct object result = str_own("");
    size_t copied = 0;
    for (size_t position = 0; position < content.length; position++) {
        const char *marker = marker_at(object_text(content), position);
        if (!marker)
            continue;

        str_append(jinja, &result, str_part(jinja, content, copied, position));
        str_append(jinja, &result, str_own(marker));
        copied = position + strlen(marker);
    }
    if (copied == 0)
        return content;
    return str_join(jinja, result, str_part(jinja, content, copied, content.length));
}

static bool mentions(struct text source, const char *sign)
{
    return memmem(source.bytes, source.length, sign, strlen(sign));
}

bool reply_knows_calls_of(struct text source)
{
    return mentions(source, "<tool_call>") && mentions(source, "\"arguments") &&
           !mentions(source, "<arg_key>") && !mentions(source, "<parameter=");
}

static struct object member_as_json(struct jinja *jinja, struct object object, const char *key)
{
    return object_json(jinja, object_item(jinja, object, str_own(key)), &(struct dump_options){0});
}

void reply_append_calls(struct jinja *jinja, struct object *content, struct object calls)
{
    *content = str_need(jinja, *content);
    calls = object_items(jinja, calls);
    for (size_t i = 0; i < calls.count; i++) {
        struct object function = object_item(jinja, calls.items[i], str_own("function"));
        if (content->length > 0)
            str_append(jinja, content, str_own("\n"));
        str_append(jinja, content, str_own("<tool_call>\n{\"name\": "));
        str_append(jinja, content, member_as_json(jinja, function, "name"));
        str_append(jinja, content, str_own(", \"arguments\": "));
        str_append(jinja, content, member_as_json(jinja, function, "arguments"));
        str_append(jinja, content, str_own("}\n</tool_call>"));
    }
}

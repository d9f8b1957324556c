/* format.c: `'%s' % value` and `'{}'.format(value)`, with no widths, precisions or other flags. */
#include <ctype.h>

#include "base/utf8.h"
#include "text/template/str.h"

/* Appends what precedes the next of the characters, and returns where that is. */
static size_t copy_until(struct jinja *jinja, struct object *result, struct object format,
                         size_t position, const char *characters)
{
    size_t end = position;
    while (end < format.length && (!format.bytes[end] || !strchr(characters, format.bytes[end])))
        end++;
    jinja_spend(jinja, end - position);
    str_append(jinja, result, str_part(jinja, format, position, end));
    return end;
}

static struct object value_at(struct jinja *jinja, struct object values, size_t index)
{
    if (index >= values.count)
        jinja_fail(jinja, "there are too few values for the format");
    return values.items[index];
}

static struct object convert(struct jinja *jinja, char conversion, struct object value)
{
    if (conversion == 's')
        return object_str(jinja, value);
    if (conversion == 'r')
        return object_repr(jinja, value);
    if (conversion != 'd' && conversion != 'i')
        jinja_refuse(jinja, "a conversion other than %s", "%s, %r and %d");

    object_need_integer(jinja, value);
    value.kind = OBJECT_INTEGER;
    return object_str(jinja, value);
}

struct object str_format_percent(struct jinja *jinja, struct object format, struct object values)
{
    struct object result = str_own("");
    size_t used = 0;
    str_need(jinja, format);
    for (size_t at = 0; (at = copy_until(jinja, &result, format, at, "%")) < format.length;
         at += 2) {
        if (at + 1 == format.length)
            jinja_fail(jinja, "the format ends with a %%");
        if (format.bytes[at + 1] == '%')
            str_append(jinja, &result, str_part(jinja, format, at, at + 1));
        else
            str_append(jinja, &result,
                       convert(jinja, format.bytes[at + 1], value_at(jinja, values, used++)));
    }

    if (used < values.count)
        jinja_fail(jinja, "there are too many values for the format");
    return result;
}

static struct object field_value(struct jinja *jinja, struct object field, struct object values,
                                 const struct dict *named, size_t *used)
{
    if (field.length == 0)
        return value_at(jinja, values, (*used)++);
    if (field.length == 1 && isdigit((unsigned char)field.bytes[0]))
        return value_at(jinja, values, (size_t)(field.bytes[0] - '0'));

    const struct object *value = dict_find(jinja, named, field);
    if (!value)
        jinja_refuse(jinja, "the format's field {%.*s}", QUOTED(object_text(field)));
    return *value;
}

struct object str_format_braces(struct jinja *jinja, struct object format, struct object values,
                                const struct dict *named)
{
    struct object result = str_own("");
    size_t used = 0;
    for (size_t at = 0; (at = copy_until(jinja, &result, format, at, "{}")) < format.length;) {
        if (at + 1 < format.length && format.bytes[at + 1] == format.bytes[at]) {
            str_append(jinja, &result, str_part(jinja, format, at, at + 1));
            at += 2;
            continue;
        }

        size_t end = str_find(jinja, format, at, text_of("}"));
        if (end == at || end == STR_NOWHERE)
            jinja_fail(jinja, "the format has a single '%c'", format.bytes[at]);
        struct object field = str_part(jinja, format, at + 1, end);
        str_append(jinja, &result,
                   object_str(jinja, field_value(jinja, field, values, named, &used)));
        at = end + 1;
    }
    return result;
}

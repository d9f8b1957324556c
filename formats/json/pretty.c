#include "formats/json/pretty.h"

#include <inttypes.h>

#include "formats/json/writer.h"

#define INDENT 2
#define MAX_MEMBERS_ON_A_LINE 8

static bool is_container(const json_t *value)
{
    return json_is_object(value) || json_is_array(value);
}

static bool is_flat_list(const json_t *value)
{
    for (size_t i = 0; i < json_array_size(value); i++)
        if (is_container(json_array_get(value, i)))
            return false;
    return json_is_array(value);
}

static bool is_one_line(json_t *value)
{
    const char *key;
    json_t *member;
    json_object_foreach(value, key, member)
    {
        if (is_container(member) && !is_flat_list(member))
            return false;
    }
    return (json_is_object(value) && json_object_size(value) <= MAX_MEMBERS_ON_A_LINE) ||
           is_flat_list(value);
}

/* What comes before a member or an element. */
static void separate(struct buffer *buffer, size_t index, bool is_flat, int depth)
{
    buffer_append_text(buffer, index == 0 ? "" : is_flat ? ", " : ",");
    if (!is_flat)
        buffer_printf(buffer, "\n%*s", INDENT * depth, "");
}

static void write_value(struct buffer *buffer, json_t *value, int depth);

static void write_container(struct buffer *buffer, json_t *value, int depth)
{
    bool is_flat = depth > 0 && is_one_line(value);
    size_t count = 0;
    const char *key;
    json_t *member;

    buffer_append_text(buffer, json_is_object(value) ? "{" : "[");
    json_object_foreach(value, key, member)
    {
        separate(buffer, count++, is_flat, depth + 1);
        json_write_string(buffer, key);
        buffer_append_text(buffer, ": ");
        write_value(buffer, member, depth + 1);
    }
    for (; count < json_array_size(value); count++) {
        separate(buffer, count, is_flat, depth + 1);
        write_value(buffer, json_array_get(value, count), depth + 1);
    }
    separate(buffer, 0, is_flat, depth);
    buffer_append_text(buffer, json_is_object(value) ? "}" : "]");
}

static void write_value(struct buffer *buffer, json_t *value, int depth)
{
    if (is_container(value))
        write_container(buffer, value, depth);
    else if (json_is_string(value))
        json_write_string(buffer, json_string_value(value));
    else if (json_is_integer(value))
        buffer_printf(buffer, "%" PRId64, (int64_t)json_integer_value(value));
    else if (json_is_real(value))
        buffer_printf(buffer, "%.3f", json_real_value(value));
    else
        buffer_append_text(buffer, json_is_null(value)   ? "null"
                                   : json_is_true(value) ? "true"
                                                         : "false");
}

void json_write_pretty(struct buffer *buffer, json_t *root)
{
    if (!root) {
        buffer->has_failed = true;
        return;
    }

    write_value(buffer, root, 0);
    buffer_append_text(buffer, "\n");
    json_decref(root);
}

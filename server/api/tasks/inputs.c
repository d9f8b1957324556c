/* inputs.c: reads the forms that "inputs" takes, and what the tasks' parameters have in common. */
#include "formats/base64.h"
#include "server/api/tasks/call.h"

/* Lists */

static enum status read_next_text(struct field_reader *reader, const struct json_tree *value,
                                  void *place)
{
    struct text_list *list = place;
    return field_read_text(reader, value, &list->items[list->count++]);
}

enum status field_read_any_text_list(struct field_reader *reader, const struct json_tree *value,
                                     void *place)
{
    struct text_list *list = place;
    *list = (struct text_list){.items = ARENA_NEW(reader->arena, struct text, value->count)};
    if (!list->items)
        return arena_fail(reader->arena, reader->err);
    return field_read_each(reader, value, read_next_text, list);
}

static enum status refuse_empty(struct field_reader *reader, const struct json_tree *value)
{
    if (value->kind == JSON_KIND_ARRAY && value->count == 0)
        return fail(reader->err, ST_INVALID, "expected at least one, found an empty array");
    return ST_OK;
}

enum status field_read_text_list(struct field_reader *reader, const struct json_tree *value,
                                 void *place)
{
    TRY(refuse_empty(reader, value));
    return field_read_any_text_list(reader, value, place);
}

/* Inputs */

static void take_inputs(struct task_call *call, struct text_list list)
{
    call->texts = list.items;
    call->count = list.count;
    if (call->route->port)
        task_add_input(call, call->route->port, list.items, list.count);
}

static enum status take_one_input(struct task_call *call, struct text input, struct error *err)
{
    struct text *kept = ARENA_NEW(call->inference.arena, struct text, 1);
    if (!kept)
        return arena_fail(call->inference.arena, err);

    *kept = input;
    call->is_one_input = true;
    take_inputs(call, (struct text_list){kept, 1});
    return ST_OK;
}

enum status task_read_text(struct field_reader *reader, const struct json_tree *value, void *place)
{
    struct text text;
    TRY(field_read_text(reader, value, &text));
    return take_one_input(place, text, reader->err);
}

enum status task_read_texts(struct field_reader *reader, const struct json_tree *value, void *place)
{
    if (value->kind == JSON_KIND_STRING)
        return task_read_text(reader, value, place);
    if (value->kind != JSON_KIND_ARRAY)
        return field_expected(reader, value, "a string, or an array of strings");

    struct text_list list;
    TRY(field_read_text_list(reader, value, &list));
    take_inputs(place, list);
    return ST_OK;
}

enum status task_take_file(struct task_call *call, struct text file, struct error *err)
{
    if (file.length == 0)
        return fail(err, ST_INVALID, "expected a file, found no bytes");
    return take_one_input(call, file, err);
}

enum status task_read_file(struct field_reader *reader, const struct json_tree *value, void *place)
{
    struct text file;
    if (value->kind != JSON_KIND_STRING)
        return field_expected(reader, value, "a file in base64");
    TRY(base64_decode_file(value->text, reader->arena, &file, reader->err));
    return task_take_file(place, file, reader->err);
}

struct pair_lists {
    const char *const *keys;
    struct text_list sides[2];
};

static enum status read_pair(struct field_reader *reader, const struct json_tree *value,
                             void *place)
{
    struct pair_lists *pairs = place;
    const char *const *keys = pairs->keys;
    TRY(task_refuse_unlisted(reader, value, NULL, (const char *[]){keys[0], keys[1], NULL}));
    TRY(field_read_required(reader, value, keys[0], read_next_text, &pairs->sides[0]));
    return field_read_required(reader, value, keys[1], read_next_text, &pairs->sides[1]);
}

enum status task_read_pairs(struct field_reader *reader, const struct json_tree *value,
                            struct task_call *call, const char *const keys[2])
{
    TRY(refuse_empty(reader, value));
    call->is_one_input = value->kind != JSON_KIND_ARRAY;
    call->count = call->is_one_input ? 1 : value->count;

    struct pair_lists pairs = {.keys = keys};
    for (int side = 0; side < 2; side++) {
        if (!(pairs.sides[side].items = ARENA_NEW(reader->arena, struct text, call->count)))
            return arena_fail(reader->arena, reader->err);
        task_add_input(call, keys[side], pairs.sides[side].items, call->count);
    }
    return call->is_one_input ? read_pair(reader, value, &pairs)
                              : field_read_each(reader, value, read_pair, &pairs);
}

/* Keys */

static bool is_listed(const char *key, const struct request_field *fields, const char *const *names)
{
    for (; fields && fields->key; fields++)
        if (strcmp(fields->key, key) == 0)
            return true;
    for (; names && *names; names++)
        if (strcmp(*names, key) == 0)
            return true;
    return false;
}

/* Those that have an effect. */
static struct error spell_keys(const struct request_field *fields, const char *const *names)
{
    struct error keys = {""};
    for (; names && *names; names++)
        error_append(&keys, "%s%s", *keys.text ? ", " : "", *names);
    for (; fields && fields->key; fields++)
        if (fields->read)
            error_append(&keys, "%s%s", *keys.text ? ", " : "", fields->key);
    return keys;
}

enum status task_refuse_unlisted(struct field_reader *reader, const struct json_tree *object,
                                 const struct request_field *fields, const char *const *names)
{
    if (object->kind != JSON_KIND_OBJECT) {
        struct error expected;
        error_set(&expected, "an object with the keys: %.900s", spell_keys(fields, names).text);
        return field_expected(reader, object, expected.text);
    }

    for (size_t i = 0; i < object->count; i++) {
        const struct json_tree *member = &object->children[i];
        if (member->kind == JSON_KIND_NULL || is_listed(member->key, fields, names))
            continue;

        struct error keys = spell_keys(fields, names);
        return fail(reader->err, ST_UNSUPPORTED, "'%.60s' is not supported here; expected %s%.800s",
                    member->key, *keys.text ? "one of: " : "none", keys.text);
    }
    return ST_OK;
}

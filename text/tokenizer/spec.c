#include "text/tokenizer/spec.h"

#include <string.h>

json_t *spec_get(const json_t *spec, const char *key)
{
    json_t *value = json_object_get(spec, key);
    return json_is_null(value) ? NULL : value;
}

enum status spec_put(json_t *object, const char *key, json_t *value, struct error *err)
{
    return json_object_set_new(object, key, value) == 0 ? ST_OK : fail_no_memory(err);
}

enum status spec_append(json_t *list, json_t *value, struct error *err)
{
    return json_array_append_new(list, value) == 0 ? ST_OK : fail_no_memory(err);
}

bool spec_lists(const char *list, const char *word)
{
    while (*list) {
        size_t length = strcspn(list, " ");
        if (length == strlen(word) && memcmp(list, word, length) == 0)
            return true;
        list += length + (list[length] == ' ');
    }
    return false;
}

bool spec_has_type(const json_t *spec, const char *type)
{
    const char *name = json_string_value(json_object_get(spec, "type"));
    return name && strcmp(name, type) == 0;
}

json_t *spec_find_step(const json_t *stage, const char *key, const char *type)
{
    const json_t *steps = spec_get(stage, key);
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (spec_has_type(json_array_get(steps, i), type))
            return json_array_get(steps, i);
    return spec_has_type(stage, type) ? (json_t *)stage : NULL;
}

enum status spec_check_options(struct tokenizer_loader *loader, const json_t *spec,
                               const char *options)
{
    if (!json_is_object(spec))
        return fail(loader->err, ST_INVALID, "expected an object");

    const char *key;
    json_t *value;
    json_object_foreach((json_t *)spec, key, value)
    {
        if (strcmp(key, "type") != 0 && !spec_lists(options, key))
            return fail(loader->err, ST_UNSUPPORTED, "unknown option \"%s\"", key);
    }
    return ST_OK;
}

enum status spec_load(struct tokenizer_loader *loader, const struct component_type *types,
                      const json_t *spec, void *target)
{
    if (!spec)
        return ST_OK;

    const char *name = json_string_value(json_object_get(spec, "type"));
    if (!name)
        return fail(loader->err, ST_INVALID, "expected an object with a \"type\"");

    for (const struct component_type *type = types; type->name; type++) {
        if (strcmp(type->name, name) != 0)
            continue;

        enum status status = spec_check_options(loader, spec, type->options);
        if (status == ST_OK)
            status = type->load(loader, spec, target);
        /* Sequences may nest deeply, and their names would push the cause out of the message. */
        if (status != ST_OK && strcmp(name, "Sequence") != 0)
            error_prefix(loader->err, "%s", name);
        return status;
    }

    error_set(loader->err, "type \"%s\" is not supported; these are:", name);
    for (const struct component_type *type = types; type->name; type++)
        error_append(loader->err, " %s", type->name);
    return ST_UNSUPPORTED;
}

enum status spec_load_each(struct tokenizer_loader *loader, const struct component_type *types,
                           const json_t *spec, const char *key, void *target)
{
    const json_t *list;
    TRY(spec_require(loader, spec, key, JSON_ARRAY, &list));
    for (size_t i = 0; i < json_array_size(list); i++)
        TRY(spec_load(loader, types, json_array_get(list, i), target));
    return ST_OK;
}

enum status spec_require(struct tokenizer_loader *loader, const json_t *spec, const char *key,
                         json_type type, const json_t **value)
{
    static const char *const type_names[] = {
        [JSON_OBJECT] = "an object",
        [JSON_ARRAY] = "a list",
        [JSON_STRING] = "a string",
    };

    *value = spec_get(spec, key);
    if (!*value)
        return fail(loader->err, ST_INVALID, "\"%s\" is missing", key);
    if (json_typeof(*value) != type)
        return fail(loader->err, ST_INVALID, "\"%s\" must be %s", key, type_names[type]);
    return ST_OK;
}

enum status spec_bool(struct tokenizer_loader *loader, const json_t *spec, const char *key,
                      bool *value)
{
    const json_t *option = spec_get(spec, key);
    if (option && !json_is_boolean(option))
        return fail(loader->err, ST_INVALID, "\"%s\" must be true or false", key);
    if (option)
        *value = json_is_true(option);
    return ST_OK;
}

bool spec_is_count(const json_t *value)
{
    return json_is_integer(value) && json_integer_value(value) >= 0 &&
           json_integer_value(value) <= INT32_MAX;
}

enum status spec_count(struct tokenizer_loader *loader, const json_t *spec, const char *key,
                       int32_t *value)
{
    const json_t *option = spec_get(spec, key);
    if (option && !spec_is_count(option))
        return fail(loader->err, ST_INVALID, "\"%s\" must be a whole number from 0 to %d", key,
                    INT32_MAX);
    if (option)
        *value = (int32_t)json_integer_value(option);
    return ST_OK;
}

enum status spec_choice(struct tokenizer_loader *loader, const json_t *spec, const char *key,
                        const char *const *names, int *value)
{
    const json_t *option = spec_get(spec, key);
    if (!option)
        return ST_OK;

    TRY(spec_require(loader, spec, key, JSON_STRING, &option));
    for (*value = 0; names[*value]; ++*value)
        if (strcmp(names[*value], json_string_value(option)) == 0)
            return ST_OK;

    error_set(loader->err, "\"%s\" is \"%s\", and must be one of:", key, json_string_value(option));
    for (; *names; names++)
        error_append(loader->err, " %s", *names);
    return ST_UNSUPPORTED;
}

enum status spec_text(struct tokenizer_loader *loader, const json_t *spec, const char *key,
                      struct text *value)
{
    if (value->bytes && !spec_get(spec, key))
        return ST_OK;

    const json_t *option;
    TRY(spec_require(loader, spec, key, JSON_STRING, &option));
    *value = spec_string(option);
    value->bytes = arena_strndup(loader->arena, value->bytes, value->length);
    return value->bytes ? ST_OK : arena_fail(loader->arena, loader->err);
}

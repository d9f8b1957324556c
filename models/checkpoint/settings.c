#include "models/checkpoint/settings.h"

#include <string.h>

#include "base/json_file.h"

struct settings settings_open(struct graph *graph, const char *folder, const char *name)
{
    struct settings settings = {graph, graph_text(graph, "%s/%s", folder, name), NULL};

    struct error cause;
    json_t *json;
    enum status status = json_file_read(settings.path, &json, &cause);
    if (status == ST_OK)
        settings.json = json;
    else if (status != ST_NOT_FOUND)
        graph_fail(graph, status, "%s", cause.text);
    return settings;
}

void settings_close(struct settings *settings)
{
    json_decref(settings->json);
    settings->json = NULL;
}

json_t *setting_json(const struct settings *settings, const char *key)
{
    json_t *json = json_object_get(settings->json, key);
    return json_is_null(json) ? NULL : json;
}

/* Passes the setting on if it is of the right type. */
static json_t *checked(const struct settings *settings, const char *key, json_t *json,
                       bool is_right, const char *expected)
{
    if (json && !is_right)
        graph_fail(settings->graph, ST_INVALID, "%s: '%s' must be %s", settings->path, key,
                   expected);
    return is_right ? json : NULL;
}

struct settings settings_child(const struct settings *settings, const char *key)
{
    json_t *json = setting_json(settings, key);
    return (struct settings){settings->graph, settings->path,
                             checked(settings, key, json, json_is_object(json), "an object")};
}

int64_t setting_count(const struct settings *settings, const char *key, int64_t fallback)
{
    bool is_required = fallback == REQUIRED;
    json_t *json = setting_json(settings, key);
    if (!json && is_required)
        graph_fail(settings->graph, ST_INVALID, "%s has no '%s'", settings->path, key);

    int64_t count = json_integer_value(json);
    bool fits = json_is_integer(json) && count >= is_required && count <= INT32_MAX;
    if (checked(settings, key, json, fits,
                is_required ? "a whole number from 1 up" : "a whole number from 0 up"))
        return count;
    return is_required ? 1 : fallback;
}

double setting_real(const struct settings *settings, const char *key, double fallback)
{
    json_t *json = setting_json(settings, key);
    json = checked(settings, key, json, json_is_number(json), "a number");
    return json ? json_number_value(json) : fallback;
}

bool setting_bool(const struct settings *settings, const char *key, bool fallback)
{
    json_t *json = setting_json(settings, key);
    json = checked(settings, key, json, json_is_boolean(json), "true or false");
    return json ? json_is_true(json) : fallback;
}

const char *setting_string(const struct settings *settings, const char *key, const char *fallback)
{
    json_t *json = setting_json(settings, key);
    json = checked(settings, key, json, json_is_string(json), "a string");
    return json ? json_string_value(json) : fallback;
}

void setting_refuse(const struct settings *settings, const char *key)
{
    char *text = json_dumps(setting_json(settings, key), JSON_ENCODE_ANY | JSON_COMPACT);
    graph_fail(settings->graph, ST_UNSUPPORTED, "%s: '%s' is %.200s, which tensord lacks",
               settings->path, key, text ? text : "absent");
    free(text);
}

void setting_require(const struct settings *settings, const char *key, const char *only)
{
    if (strcmp(setting_string(settings, key, only), only) != 0)
        setting_refuse(settings, key);
}

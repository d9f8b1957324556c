#include "models/checkpoint/settings.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "formats/json/file.h"

static struct settings open_json(struct graph *graph, const char *folder, const char *name,
                                 json_type type)
{
    struct settings settings = {graph, graph_text(graph, "%s/%s", folder, name), NULL};

    struct error cause;
    json_t *json;
    enum status status = json_file_read(settings.path, &json, &cause);

    /* A link to nothing is a file that was lost, and not one that the model does without. */
    if (status == ST_NOT_FOUND &&
        faccessat(AT_FDCWD, settings.path, F_OK, AT_SYMLINK_NOFOLLOW) != 0)
        return settings;
    if (status != ST_OK) {
        graph_fail(graph, status == ST_NOT_FOUND ? ST_INVALID : status, "%s", cause.text);
        return settings;
    }

    if (json_typeof(json) != type)
        graph_fail(graph, ST_INVALID, "%s must hold %s", settings.path,
                   type == JSON_ARRAY ? "a list" : "an object");
    settings.json = json;
    return settings;
}

struct settings settings_open(struct graph *graph, const char *folder, const char *name)
{
    return open_json(graph, folder, name, JSON_OBJECT);
}

struct settings settings_open_list(struct graph *graph, const char *folder, const char *name)
{
    return open_json(graph, folder, name, JSON_ARRAY);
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

int64_t setting_size(const struct settings *settings, const char *key, int64_t fallback)
{
    return setting_json(settings, key) ? setting_count(settings, key, REQUIRED) : fallback;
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

bool setting_is(const struct settings *settings, const char *key, const char *word)
{
    return strcmp(setting_string(settings, key, ""), word) == 0;
}

bool setting_has_content(const struct settings *settings, const char *key)
{
    const json_t *json = setting_json(settings, key);
    return json && !(json_is_object(json) && json_object_size(json) == 0);
}

void setting_refuse(const struct settings *settings, const char *key)
{
    char *text = json_dumps(setting_json(settings, key), JSON_ENCODE_ANY | JSON_COMPACT);
    settings->graph->scope = NULL; /* the layer that was being built is not at fault */
    graph_fail(settings->graph, ST_UNSUPPORTED, "%s: '%s' is %.200s, which tensord lacks",
               settings->path, key, text ? text : "absent");
    free(text);
}

void setting_require(const struct settings *settings, const char *key, const char *only)
{
    if (strcmp(setting_string(settings, key, only), only) != 0)
        setting_refuse(settings, key);
}

void setting_require_real(const struct settings *settings, const char *key, double only)
{
    if (setting_real(settings, key, only) != only)
        setting_refuse(settings, key);
}

void setting_forbid(const struct settings *settings, const char *key)
{
    if (setting_bool(settings, key, false))
        setting_refuse(settings, key);
}

void settings_refuse_others(const struct settings *settings, const char *const *known)
{
    const char *key;
    json_t *json;
    json_object_foreach(settings->json, key, json)
    {
        const char *const *name = known;
        while (*name && strcmp(*name, key) != 0)
            name++;
        if (!*name && setting_has_content(settings, key))
            setting_refuse(settings, key);
    }
}

/* gguf_settings.c: presents some of a GGUF file's keys as settings, so that they are read and
 * refused like those of a config.json. */
#include <math.h>
#include <string.h>

#include "models/checkpoint/decoder/spec.h"

/* NULL for a number that is not finite, or if memory is short. */
static json_t *element_as_json(const struct gguf_value *value, size_t i)
{
    switch (value->kind) {
    case GGUF_INTEGER:
        return json_integer(value->integers[i]);
    case GGUF_BOOL:
        return json_boolean(value->integers[i]);
    case GGUF_REAL:
        return json_real(value->reals[i]);
    case GGUF_STRING:
        return json_stringn_nocheck(value->strings[i].bytes, value->strings[i].length);
    }
    return NULL;
}

static json_t *value_as_json(const struct gguf_value *value)
{
    if (!value->is_array)
        return element_as_json(value, 0);

    json_t *list = json_array();
    for (size_t i = 0; list && i < value->count; i++) {
        if (json_array_append_new(list, element_as_json(value, i)) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

static void add_setting(const struct settings *settings, const char *key,
                        const struct gguf_value *value)
{
    bool is_sane = value->count <= MAX_LAYERS;
    for (size_t i = 0; is_sane && value->kind == GGUF_REAL && i < value->count; i++)
        is_sane = isfinite(value->reals[i]);

    if (!is_sane)
        graph_fail(settings->graph, ST_INVALID, "%s: '%.100s' is too long a list, or is not finite",
                   settings->path, key);
    else if (json_object_set_new_nocheck(settings->json, key, value_as_json(value)) != 0)
        graph_fail(settings->graph, ST_UNAVAILABLE, "out of memory");
}

struct settings gguf_settings(struct graph *graph, const struct gguf *gguf, const char *prefix)
{
    struct settings settings = {graph, graph_text(graph, "%s (%s.*)", gguf_path(gguf), prefix),
                                json_object()};
    size_t count, length = strlen(prefix);
    const struct gguf_value *values = gguf_values(gguf, &count);
    for (size_t i = 0; i < count && graph_is_ok(graph); i++)
        if (strncmp(values[i].key, prefix, length) == 0 && values[i].key[length] == '.')
            add_setting(&settings, values[i].key + length + 1, &values[i]);
    return settings;
}

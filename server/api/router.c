#include "server/api/router.h"

#include <stdio.h>
#include <string.h>

#include "formats/percent.h"

#define VERSIONS "/versions/"

struct path_segment {
    const char *text;
    size_t length;
};

/* Also sets what the placeholder stands for, if there is one. */
static bool fits(const char *pattern, const char *path, struct path_segment *model)
{
    const char *placeholder = strchr(pattern, '{');
    if (!placeholder)
        return strcmp(pattern, path) == 0;

    const char *suffix = strchr(placeholder, '}') + 1;
    size_t before = (size_t)(placeholder - pattern);
    size_t after = strlen(suffix);
    size_t length = strlen(path);
    if (length <= before + after || strncmp(path, pattern, before) != 0 ||
        strcmp(path + length - after, suffix) != 0)
        return false;

    *model = (struct path_segment){path + before, length - before - after};
    return true;
}

/* Cuts "/versions/N" off the text, and returns N or NULL. */
static const char *cut_version(char *text)
{
    char *slash = strrchr(text, '/');
    if (!slash || !slash[1] || slash[1 + strspn(slash + 1, "0123456789")])
        return NULL;

    char *version = slash + 1;
    size_t length = strlen(VERSIONS);
    if ((size_t)(version - text) <= length || strncmp(version - length, VERSIONS, length) != 0)
        return NULL;

    *(version - length) = '\0';
    return version;
}

static enum status read_model(struct path_segment model, struct arena *arena,
                              struct route_match *match, struct error *err)
{
    char *name = arena_strndup(arena, model.text, model.length);
    if (!name)
        return arena_fail(arena, err);

    match->model = name;
    match->version = cut_version(name);
    if (!percent_decode(name))
        return fail(err, ST_INVALID, "the model's name in the path has a bad percent-encoding");
    return ST_OK;
}

static void choose_method(const struct route *first, const char *method, struct route_match *match)
{
    if (strcmp(method, "HEAD") == 0)
        method = "GET";

    for (const struct route *at = first; at->pattern && strcmp(at->pattern, first->pattern) == 0;
         at++) {
        if (strcmp(at->method, method) == 0) {
            match->route = at;
            return;
        }

        size_t used = strlen(match->allowed);
        snprintf(match->allowed + used, sizeof match->allowed - used, "%s%s%s", used ? ", " : "",
                 at->method, strcmp(at->method, "GET") == 0 ? ", HEAD" : "");
    }
}

enum status router_match(const struct route *routes, const char *method, const char *path,
                         struct arena *arena, struct route_match *out, struct error *err)
{
    *out = (struct route_match){0};

    struct path_segment model = {0};
    while (routes->pattern && !fits(routes->pattern, path, &model))
        routes++;
    if (!routes->pattern)
        return fail(err, ST_NOT_FOUND, "there is no route for %s %.200s", method, path);

    out->write_error = routes->write_error;
    choose_method(routes, method, out);
    return model.text ? read_model(model, arena, out, err) : ST_OK;
}

enum status query_find(const char *query, const char *name, struct arena *arena, const char **out,
                       struct error *err)
{
    size_t length = strlen(name);
    *out = NULL;
    while (*query && (strncmp(query, name, length) != 0 || query[length] != '=')) {
        query += strcspn(query, "&");
        query += *query == '&';
    }
    if (!*query)
        return ST_OK;

    char *value = arena_strndup(arena, query + length + 1, strcspn(query + length + 1, "&"));
    if (!value)
        return arena_fail(arena, err);
    if (!percent_decode(value))
        return fail(err, ST_INVALID, "the query's %s has a bad percent-encoding", name);
    *out = value;
    return ST_OK;
}

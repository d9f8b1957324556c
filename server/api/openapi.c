/* openapi.c: /openapi.json, from the table of routes. */
#include "config.h"

#include <ctype.h>
#include <stdio.h>

#include "formats/json/pretty.h"
#include "server/api/errand.h"
#include "server/api/router.h"

#define PLACEHOLDER "{model}"

static json_t *describe_parameter(const char *name, const char *place)
{
    return json_pack("{ss ss sb s{ss}}", "name", name, "in", place, "required",
                     strcmp(place, "path") == 0, "schema", "type", "string");
}

static json_t *describe_parameters(const struct route *route, bool has_version)
{
    json_t *list = json_array();
    if (strstr(route->pattern, PLACEHOLDER))
        json_push(&list, describe_parameter("model", "path"));
    if (has_version)
        json_push(&list, describe_parameter("version", "path"));
    for (size_t i = 0; i < COUNT_OF(route->query) && route->query[i]; i++)
        json_push(&list, describe_parameter(route->query[i], "query"));
    return list;
}

static json_t *describe_body(const struct route *route)
{
    if (route->takes_file)
        return json_pack("{s{s{s{ss ss}}}}", "content", "application/octet-stream", "schema",
                         "type", "string", "format", "binary");
    return json_pack("{s{s{s{ss} so}}}", "content", "application/json", "schema", "type", "object",
                     "example", json_loads(route->example, 0, NULL));
}

/* An empty requirement is for a server that has no such key. */
static json_t *describe_security(enum access access)
{
    if (access == ACCESS_OPEN)
        return json_array();
    return json_pack("[{s[]} {}]", access == ACCESS_CLIENT ? "apiKey" : "adminKey");
}

static json_t *describe_operation(const struct route *route, bool has_version)
{
    json_t *out = json_pack("{ss}", "summary", route->summary);
    json_put(&out, "parameters", describe_parameters(route, has_version));
    if (route->example || route->takes_file)
        json_put(&out, "requestBody", describe_body(route));
    json_put(&out, "security", describe_security(route->access));

    const char *type = route->reply_type ? route->reply_type : "application/json";
    json_put(&out, "responses",
             json_pack("{s{ss s{s{}}} s{ss s{s{}}}}", "200", "description", "Done", "content", type,
                       "default", "description", "Refused, with the cause", "content",
                       "application/json"));
    return out;
}

static void add_route(json_t **paths, const struct route *route, bool has_version)
{
    char path[128], method[8] = "";
    const char *placeholder = strstr(route->pattern, PLACEHOLDER);
    size_t before = has_version ? (size_t)(placeholder - route->pattern) + strlen(PLACEHOLDER) : 0;
    snprintf(path, sizeof path, "%.*s%s%s", (int)before, route->pattern,
             has_version ? "/versions/{version}" : "", route->pattern + before);
    for (size_t i = 0; route->method[i]; i++)
        method[i] = (char)tolower(route->method[i]);

    json_t *operations = json_incref(json_object_get(*paths, path));
    if (!operations)
        operations = json_object();
    json_put(&operations, method, describe_operation(route, has_version));
    json_put(paths, path, operations);
}

static json_t *describe_key(const char *flag)
{
    return json_pack("{ss ss ss+}", "type", "http", "scheme", "bearer", "description", "A line of ",
                     flag);
}

static enum status write_description(struct errand *errand, struct error *err)
{
    (void)err;
    json_t *paths = json_object();
    for (const struct route *route = api_routes; route->pattern; route++) {
        add_route(&paths, route, false);
        if (route->model_use != MODEL_NAMED)
            add_route(&paths, route, true);
    }

    json_write_pretty(&errand->reply,
                      json_pack("{ss s{ss ss} so s{s{so so}}}", "openapi", "3.0.3", "info", "title",
                                PACKAGE_NAME, "version", PACKAGE_VERSION, "paths", paths,
                                "components", "securitySchemes", "apiKey",
                                describe_key("--api-key-file"), "adminKey",
                                describe_key("--admin-key-file")));
    return ST_OK;
}

void serve_openapi(const struct api_call *call)
{
    errand_run_off_loop(call, write_description);
}

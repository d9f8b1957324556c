/* openapi.c: /openapi.json, from the table of routes. */
#include "config.h"

#include <ctype.h>
#include <stdio.h>

#include "formats/json/writer.h"
#include "server/api/control.h"
#include "server/api/router.h"

#define PLACEHOLDER "{model}"
#define FORM_SCHEMA                                 \
    "{\"type\":\"object\",\"required\":[\"file\"]," \
    "\"properties\":{\"file\":{\"type\":\"string\",\"format\":\"binary\"}}}"

static void write_schema(struct json_writer *json, const char *type, const char *format)
{
    json_begin_row(json, "schema");
    json_write_string(json, "type", type);
    if (format)
        json_write_string(json, "format", format);
    json_end_object(json);
}

static void write_parameter(struct json_writer *json, const char *name, const char *place)
{
    json_begin_row(json, NULL);
    json_write_string(json, "name", name);
    json_write_string(json, "in", place);
    json_write_bool(json, "required", strcmp(place, "path") == 0);
    write_schema(json, "string", NULL);
    json_end_object(json);
}

static void write_parameters(struct json_writer *json, const struct route *route, bool has_version)
{
    json_begin_array(json, "parameters");
    if (strstr(route->pattern, PLACEHOLDER))
        write_parameter(json, "model", "path");
    if (has_version)
        write_parameter(json, "version", "path");
    for (size_t i = 0; i < COUNT_OF(route->query) && route->query[i]; i++)
        write_parameter(json, route->query[i], "query");
    json_end_array(json);
}

static void write_request_body(struct json_writer *json, const struct route *route)
{
    json_begin_object(json, "requestBody");
    json_begin_object(json, "content");
    if (route->takes_file) {
        json_begin_object(json, "application/octet-stream");
        write_schema(json, "string", "binary");
    } else if (route->takes_form) {
        json_begin_object(json, "multipart/form-data");
        json_write_verbatim(json, "schema", FORM_SCHEMA);
    } else {
        json_begin_object(json, "application/json");
        write_schema(json, "object", NULL);
        json_write_verbatim(json, "example", route->example);
    }
    json_end_object(json);
    json_end_object(json);
    json_end_object(json);
}

static void write_security(struct json_writer *json, enum access access)
{
    json_begin_array(json, "security");
    if (access != ACCESS_OPEN) {
        json_begin_row(json, NULL);
        json_begin_array(json, access == ACCESS_CLIENT ? "apiKey" : "adminKey");
        json_end_array(json);
        json_end_object(json);

        /* An empty requirement is for a server that has no such key. */
        json_begin_row(json, NULL);
        json_end_object(json);
    }
    json_end_array(json);
}

static void write_response(struct json_writer *json, const char *code, const char *description,
                           const char *type)
{
    json_begin_row(json, code);
    json_write_string(json, "description", description);
    json_begin_object(json, "content");
    json_begin_object(json, type ? type : "application/json");
    json_end_object(json);
    json_end_object(json);
    json_end_object(json);
}

static void write_operation(struct json_writer *json, const struct route *route, bool has_version)
{
    char method[8] = "";
    for (size_t i = 0; route->method[i]; i++)
        method[i] = (char)tolower(route->method[i]);

    json_begin_object(json, method);
    json_write_string(json, "summary", route->summary);
    write_parameters(json, route, has_version);
    if (route->example || route->takes_file || route->takes_form)
        write_request_body(json, route);
    write_security(json, route->access);

    json_begin_object(json, "responses");
    write_response(json, "200", "Done", route->reply_type);
    write_response(json, "default", "Refused, with the cause", NULL);
    json_end_object(json);
    json_end_object(json);
}

/* The first route, from that one on, that has the pattern and takes a version if asked; or NULL. */
static const struct route *find_route(const struct route *from, const char *pattern,
                                      bool has_version)
{
    for (; from->pattern; from++)
        if (strcmp(from->pattern, pattern) == 0 && (!has_version || from->model_use != MODEL_NAMED))
            return from;
    return NULL;
}

/* A path has a route for each method. It is written whole when the first of them comes up. */
static void write_path(struct json_writer *json, const struct route *route, bool has_version)
{
    const char *pattern = route->pattern;
    if (find_route(api_routes, pattern, has_version) != route)
        return;

    char path[128];
    const char *placeholder = strstr(pattern, PLACEHOLDER);
    size_t before = has_version ? (size_t)(placeholder - pattern) + strlen(PLACEHOLDER) : 0;
    snprintf(path, sizeof path, "%.*s%s%s", (int)before, pattern,
             has_version ? "/versions/{version}" : "", pattern + before);

    json_begin_object(json, path);
    for (; route; route = find_route(route + 1, pattern, has_version))
        write_operation(json, route, has_version);
    json_end_object(json);
}

static void write_key(struct json_writer *json, const char *name, const char *description)
{
    json_begin_row(json, name);
    json_write_string(json, "type", "http");
    json_write_string(json, "scheme", "bearer");
    json_write_string(json, "description", description);
    json_end_object(json);
}

static enum status write_description(struct control_request *control, struct error *err)
{
    (void)err;
    struct json_writer json = {&control->reply, .is_indented = true};
    json_begin_object(&json, NULL);
    json_write_string(&json, "openapi", "3.0.3");

    json_begin_row(&json, "info");
    json_write_string(&json, "title", PACKAGE_NAME);
    json_write_string(&json, "version", PACKAGE_VERSION);
    json_end_object(&json);

    json_begin_object(&json, "paths");
    for (const struct route *route = api_routes; route->pattern; route++) {
        write_path(&json, route, false);
        write_path(&json, route, true);
    }
    json_end_object(&json);

    json_begin_object(&json, "components");
    json_begin_object(&json, "securitySchemes");
    write_key(&json, "apiKey", "A line of --api-key-file");
    write_key(&json, "adminKey", "A line of --admin-key-file");
    json_end_object(&json);
    json_end_object(&json);

    json_end_object(&json);
    return ST_OK;
}

void serve_openapi(const struct api_call *call)
{
    control_run_off_loop(call, write_description);
}

/* document.c: /openapi.json. Its paths come from the table of routes, whose rows name their schemas
 * and parameters. Those are its components, which come from the JSON files of this folder. */
#include "config.h"

#include <ctype.h>
#include <stdio.h>

#include "formats/json/tree.h"
#include "formats/json/writer.h"
#include "server/api/control.h"
#include "server/api/embedded.h"
#include "server/api/generation/routes.h"
#include "server/api/router.h"
#include "server/api/tasks/routes.h"
#include "server/api/text/routes.h"

#define JSON_TYPE "application/json"
#define MAX_PATH_BYTES 128
#define MAX_COMPONENT_DEPTH 32

static const struct embedded_file component_files[] = {
#include "server/api/openapi/files.inc"
};

/* A route belongs to the first group whose prefix its pattern has. */
static const struct {
    const char *prefix, *tag;
} groups[] = {
    {"/v1/messages", "Anthropic"}, {"/v1/rerank", "Cohere"},
    {"/v2/rerank", "Cohere"},      {"/v1", "OpenAI"},
    {"/v2", "Open Inference"},     {"/admin", "Admin"},
    {"/access", "Server"},         {"/console", "Server"},
    {"/metrics", "Server"},        {"/openapi.json", "Server"},
    {"/", "Hugging Face"},
};

static const char *tag_of(const struct route *route)
{
    size_t i = 0;
    while (strncmp(route->pattern, groups[i].prefix, strlen(groups[i].prefix)) != 0)
        i++;
    return groups[i].tag;
}

static const char *error_schema_of(const struct route *route)
{
    static const struct {
        error_writer *write;
        const char *schema;
    } forms[] = {
        {openai_write_error, "OpenAiError"}, {anthropic_write_error, "AnthropicError"},
        {cohere_write_error, "CohereError"}, {tei_write_error, "TeiError"},
        {task_write_error, "TaskError"},
    };
    if (route->serve == serve_tei_rerank) /* which also speaks Cohere's API */
        return "RerankError";
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        if (forms[i].write == route->write_error)
            return forms[i].schema;
    return "Error";
}

/* Operations */

static void write_reference(struct json_writer *json, const char *key, const char *section,
                            struct text name)
{
    char target[MAX_PATH_BYTES];
    snprintf(target, sizeof target, "#/components/%s/%.*s", section, (int)name.length, name.bytes);
    json_begin_row(json, key);
    json_write_string(json, "$ref", target);
    json_end_object(json);
}

/* With no schema, the content is any bytes. */
static void write_content(struct json_writer *json, const char *type, const char *schema)
{
    json_begin_row(json, type);
    if (schema)
        write_reference(json, "schema", "schemas", text_of(schema));
    json_end_object(json);
}

static void write_parameters(struct json_writer *json, const struct route *route, const char *path)
{
    json_begin_array(json, "parameters");
    for (const char *at = strchr(path, '{'); at; at = strchr(at + 1, '{'))
        write_reference(json, NULL, "parameters", (struct text){at + 1, strcspn(at + 1, "}")});
    for (size_t i = 0; i < COUNT_OF(route->query) && route->query[i]; i++)
        write_reference(json, NULL, "parameters", text_of(route->query[i]));
    json_end_array(json);
}

static void write_request_body(struct json_writer *json, const struct route *route)
{
    json_begin_object(json, "requestBody");
    json_begin_object(json, "content");
    if (route->request)
        write_content(json, route->takes_form ? "multipart/form-data" : JSON_TYPE, route->request);
    if (route->takes_file || route->serve == serve_task)
        write_content(json, "application/octet-stream", NULL);
    json_end_object(json);
    json_end_object(json);
}

static void write_requirement(struct json_writer *json, const char *scheme)
{
    json_begin_row(json, NULL);
    if (scheme)
        json_write_verbatim(json, scheme, "[]");
    json_end_object(json);
}

static void write_security(struct json_writer *json, enum access access)
{
    json_begin_array(json, "security");
    if (access == ACCESS_CLIENT || access == ACCESS_CONTROL)
        write_requirement(json, "apiKey");
    if (access != ACCESS_OPEN)
        write_requirement(json, "adminKey");
    write_requirement(json, NULL); /* for a server that has no such key */
    json_end_array(json);
}

static void begin_response(struct json_writer *json, const char *status, const char *description)
{
    json_begin_object(json, status);
    json_write_string(json, "description", description);
    json_begin_object(json, "content");
}

static void end_response(struct json_writer *json)
{
    json_end_object(json);
    json_end_object(json);
}

static void write_unhealthy(struct json_writer *json, const struct route *route)
{
    begin_response(json, "503", "Not so, or the server has too many connections");
    json_begin_object(json, JSON_TYPE);
    json_begin_object(json, "schema");
    json_begin_array(json, "anyOf");
    write_reference(json, NULL, "schemas", text_of(route->reply));
    write_reference(json, NULL, "schemas", text_of(error_schema_of(route)));
    json_end_array(json);
    json_end_object(json);
    json_end_object(json);
    end_response(json);
}

static void write_responses(struct json_writer *json, const struct route *route)
{
    json_begin_object(json, "responses");
    begin_response(json, route->redirects ? "308" : "200",
                   route->event ? "Done. A stream's schema is that of each event's data" : "Done");
    if (route->reply)
        write_content(json, JSON_TYPE, route->reply);
    if (route->event)
        write_content(json, "text/event-stream", route->event);
    if (route->reply_type)
        write_content(json, route->reply_type, NULL);
    end_response(json);

    if (route->is_probe)
        write_unhealthy(json, route);

    begin_response(json, "default", "Refused, with the cause");
    write_content(json, JSON_TYPE, error_schema_of(route));
    end_response(json);
    json_end_object(json);
}

/* The method and the words of the path, as in get_v2_models_model_ready. */
static void write_operation_id(struct json_writer *json, const char *method, const char *path)
{
    char id[2 * MAX_PATH_BYTES];
    size_t length = (size_t)snprintf(id, sizeof id, "%s", method);
    for (const char *at = path; *at; at++)
        if (*at != '{' && *at != '}')
            id[length++] = isalnum((unsigned char)*at) ? *at : '_';
    if (id[length - 1] == '_')
        snprintf(id + length, sizeof id - length, "root");
    else
        id[length] = '\0';
    json_write_string(json, "operationId", id);
}

static void write_operation(struct json_writer *json, const struct route *route, const char *path)
{
    char method[8] = "";
    for (size_t i = 0; route->method[i]; i++)
        method[i] = (char)tolower(route->method[i]);

    json_begin_object(json, method);
    write_operation_id(json, method, path);
    json_write_string(json, "summary", route->summary);
    json_begin_array(json, "tags");
    json_write_string(json, NULL, tag_of(route));
    json_end_array(json);

    write_parameters(json, route, path);
    if (route->request || route->takes_file)
        write_request_body(json, route);
    write_security(json, route->access);
    write_responses(json, route);
    json_end_object(json);
}

/* Paths */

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

    char path[MAX_PATH_BYTES];
    size_t before = has_version ? strcspn(pattern, "}") + 1 : 0;
    snprintf(path, sizeof path, "%.*s%s%s", (int)before, pattern,
             has_version ? "/versions/{version}" : "", pattern + before);

    json_begin_object(json, path);
    for (; route; route = find_route(route + 1, pattern, has_version))
        write_operation(json, route, path);
    json_end_object(json);
}

/* Components */

static void write_key(struct json_writer *json, const char *name, const char *description)
{
    json_begin_row(json, name);
    json_write_string(json, "type", "http");
    json_write_string(json, "scheme", "bearer");
    json_write_string(json, "description", description);
    json_end_object(json);
}

/* Joins what each file has under that key. */
static void write_section(struct json_writer *json, const struct json_tree *files, const char *key)
{
    json_begin_object(json, key);
    for (size_t i = 0; i < COUNT_OF(component_files); i++) {
        const struct json_tree *section = json_tree_member(&files[i], key);
        for (size_t at = 0; section && at < section->count; at++)
            json_write_tree(json, section->children[at].key, &section->children[at]);
    }
    json_end_object(json);
}

static enum status write_components(struct json_writer *json, struct error *err)
{
    struct json_tree files[COUNT_OF(component_files)];
    for (size_t i = 0; i < COUNT_OF(component_files); i++) {
        struct arena *arena = json->buffer->arena;
        struct text text;
        TRY(embedded_read(&component_files[i], arena, &text, err));

        struct json_reader reader =
            json_reader_make(text.bytes, text.length, MAX_COMPONENT_DEPTH, arena, err);
        TRY(json_read_tree(&reader, &files[i]));
    }

    json_begin_object(json, "components");
    json_begin_object(json, "securitySchemes");
    write_key(json, "apiKey", "A line of --api-key-file");
    write_key(json, "adminKey", "A line of --admin-key-file");
    json_end_object(json);
    write_section(json, files, "parameters");
    write_section(json, files, "schemas");
    json_end_object(json);
    return ST_OK;
}

static enum status write_document(struct control_request *control, struct error *err)
{
    struct json_writer json = {&control->reply, .is_indented = true};
    json_begin_object(&json, NULL);
    json_write_string(&json, "openapi", "3.1.0");

    json_begin_row(&json, "info");
    json_write_string(&json, "title", PACKAGE_NAME);
    json_write_string(&json, "version", PACKAGE_VERSION);
    json_end_object(&json);

    /* Relative to this document, so that it holds behind a proxy too. */
    json_write_verbatim(&json, "servers", "[{\"url\": \".\"}]");

    json_begin_object(&json, "paths");
    for (const struct route *route = api_routes; route->pattern; route++) {
        write_path(&json, route, false);
        write_path(&json, route, true);
    }
    json_end_object(&json);

    TRY(write_components(&json, err));
    json_end_object(&json);
    return ST_OK;
}

void serve_openapi(const struct api_call *call)
{
    control_run_off_loop(call, write_document);
}

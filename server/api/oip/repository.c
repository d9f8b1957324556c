#include "server/api/oip/repository.h"

#include <inttypes.h>
#include <stdio.h>

#include "formats/json/reader.h"
#include "formats/json/writer.h"
#include "server/api/control.h"

/* Each is compared with each other. */
#define MAX_GIVEN_FILES 64

typedef Inference__RepositoryIndexResponse__ModelIndex index_row;

/* The index */

static enum status add_row(const struct survey_row *row, struct arena *arena,
                           Inference__RepositoryIndexResponse *out, struct error *err)
{
    index_row *added = ARENA_NEW(arena, index_row, 1);
    char *version = ARENA_NEW(arena, char, NUMBER_MAX_BYTES);
    out->models = arena_grow(arena, out->models, out->n_models, sizeof(void *));
    if (!added || !version || !out->models)
        return arena_fail(arena, err);

    inference__repository_index_response__model_index__init(added);
    if (row->version != NO_VERSION)
        number_format_signed(version, row->version);
    added->name = (char *)row->name;
    added->version = version;
    added->state = (char *)state_names[state_for_clients(row)];
    added->reason = (char *)row->reason;
    out->models[out->n_models++] = added;
    return ST_OK;
}

enum status repository_index(struct catalog *catalog, bool only_ready, struct arena *arena,
                             Inference__RepositoryIndexResponse *out, struct error *err)
{
    struct survey survey;
    inference__repository_index_response__init(out);
    enum status status = catalog_survey(catalog, NULL, arena, &survey, err);
    if (status == ST_OK && !only_ready)
        status = survey_add_folders(&survey, catalog, arena, err);

    for (size_t i = 0; i < survey.count && status == ST_OK; i++)
        if (!only_ready || state_for_clients(&survey.rows[i]) == STATE_READY)
            status = add_row(&survey.rows[i], arena, out, err);
    survey_fini(&survey);
    return status;
}

/* Loading */

static enum status add_file(const char *key, struct text bytes, struct arena *arena,
                            struct change_order *order, struct error *err)
{
    const char *path = key + strlen("file:"), *slash = strchr(path, '/');
    char number[NUMBER_MAX_BYTES];
    struct given_file file = {.name = slash ? slash + 1 : NULL, .bytes = bytes};
    snprintf(number, sizeof number, "%.*s", (int)MIN(strcspn(path, "/"), sizeof number - 1), path);
    if (!slash || !version_parse(number, &file.version))
        return fail(err, ST_INVALID, "the parameter '%.200s' is not like file:1/" USUAL_MODEL_FILE,
                    key);
    if (order->file_count == MAX_GIVEN_FILES)
        return fail(err, ST_TOO_LARGE, "a load may have %d files at most", MAX_GIVEN_FILES);

    struct given_file *files = arena_grow(arena, order->files, order->file_count, sizeof file);
    if (!files)
        return arena_fail(arena, err);
    files[order->file_count++] = file;
    order->files = files;
    return ST_OK;
}

enum status repository_add_parameter(const struct api *api, struct exchange *exchange,
                                     const char *key, struct text value, struct change_order *order,
                                     struct error *err)
{
    bool is_config = strcmp(key, "config") == 0;
    if (!is_config && !is_file_parameter(key))
        return fail(err, ST_INVALID, "a load has no parameter '%.200s', only config and file:PATH",
                    key);

    enum status status = access_check(api->access, ACCESS_ADMIN, exchange->caller, err);
    if (status != ST_OK) {
        error_prefix(err, "a load with a configuration or files");
        return status;
    }

    if (!is_config)
        return add_file(key, value, &exchange->arena, order, err);
    order->config = value;
    return ST_OK;
}

/* Over HTTP */

static enum status read_body(struct control_request *control, const struct json_field *fields,
                             void *target, struct error *err)
{
    struct exchange *exchange = control->call.exchange;
    if (exchange->body_bytes == 0)
        return ST_OK;

    struct json_reader reader =
        json_reader_make(exchange->body, exchange->body_bytes, control->call.api->max_json_depth,
                         &exchange->arena, err);
    TRY(json_read_fields(&reader, fields, target));
    return json_read_end(&reader);
}

static enum status read_ready(struct json_reader *reader, void *only_ready)
{
    return json_read_bool(reader, only_ready);
}

static enum status write_index(struct control_request *control, struct error *err)
{
    static const struct json_field fields[] = {{"ready", read_ready, false}, {0}};
    bool only_ready = false;
    TRY(read_body(control, fields, &only_ready, err));

    struct buffer *reply = &control->reply;
    Inference__RepositoryIndexResponse index;
    TRY(repository_index(control->call.api->catalog, only_ready, reply->arena, &index, err));

    struct json_writer json = {.buffer = reply};
    json_begin_array(&json, NULL);
    for (size_t i = 0; i < index.n_models; i++) {
        const index_row *row = index.models[i];
        json_begin_object(&json, NULL);
        json_write_string(&json, "name", row->name);
        if (*row->version)
            json_write_string(&json, "version", row->version);
        json_write_string(&json, "state", row->state);
        json_write_string(&json, "reason", row->reason);
        json_end_object(&json);
    }
    json_end_array(&json);
    return ST_OK;
}

void serve_repository_index(const struct api_call *call)
{
    control_run_off_loop(call, write_index);
}

static enum status read_parameter(struct json_reader *reader, const char *key, void *target)
{
    struct control_request *control = target;
    struct text value = {0};
    if (is_file_parameter(key)) {
        TRY(json_read_base64(reader, &value));
    } else if (strcmp(key, "config") == 0) {
        TRY(json_read_string(reader, &value.bytes));
        value.length = strlen(value.bytes);
    }
    return repository_add_parameter(control->call.api, control->call.exchange, key, value,
                                    &control->change.order, reader->err);
}

static enum status read_parameters(struct json_reader *reader, void *control)
{
    return json_read_object(reader, read_parameter, control);
}

static void order(struct control_request *control, change_fn *run)
{
    control->change.run = run;
    control->change.order.name = control->call.model;

    struct json_writer json = {.buffer = &control->reply};
    json_begin_object(&json, NULL);
    json_end_object(&json);
}

static enum status order_load(struct control_request *control, struct error *err)
{
    static const struct json_field fields[] = {{"parameters", read_parameters, false}, {0}};
    order(control, change_load);
    return read_body(control, fields, control, err);
}

void serve_repository_load(const struct api_call *call)
{
    control_run_off_loop(call, order_load);
}

static enum status read_unload_dependents(struct json_reader *reader, void *out)
{
    return json_read_bool(reader, out);
}

static enum status read_unload_parameters(struct json_reader *reader, void *out)
{
    static const struct json_field fields[] = {{UNLOAD_DEPENDENTS, read_unload_dependents, false},
                                               {0}};
    return json_read_fields(reader, fields, out);
}

static enum status order_unload(struct control_request *control, struct error *err)
{
    static const struct json_field fields[] = {{"parameters", read_unload_parameters, false}, {0}};
    order(control, change_unload);
    return read_body(control, fields, &control->change.order.unloads_dependents, err);
}

void serve_repository_unload(const struct api_call *call)
{
    control_run_off_loop(call, order_unload);
}

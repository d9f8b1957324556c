/* status.c: the admin routes about the server as a whole. */
#include "config.h"

#include <ctype.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "formats/json/reader.h"
#include "formats/json/writer.h"
#include "server/api/admin/routes.h"
#include "server/api/control.h"

static const char *state_of(const struct catalog *catalog)
{
    if (catalog->serving.is_stopping)
        return "stopping";
    if (catalog->is_draining)
        return "draining";
    if (!scheduler_has_device(catalog->serving.scheduler))
        return "no device";
    return catalog->has_started ? "ready" : "starting";
}

static void write_model_counts(struct json_writer *json, const struct survey *survey)
{
    size_t counts[STATE_COUNT] = {0};
    for (size_t i = 0; i < survey->count; i++)
        counts[survey->rows[i].state]++;

    json_begin_row(json, "models");
    json_write_unsigned(json, "ready", counts[STATE_READY]);
    json_write_unsigned(json, "loading", counts[STATE_LOADING]);
    json_write_unsigned(json, "unloading", counts[STATE_UNLOADING]);
    json_write_unsigned(json, "standby", counts[STATE_STANDBY]);
    json_write_unsigned(json, "unavailable", counts[STATE_UNAVAILABLE]);
    json_end_object(json);
}

static void write_memory(struct json_writer *json, const struct catalog *catalog)
{
    json_begin_row(json, "memory");
    json_write_unsigned(json, "model_bytes", catalog->serving.model_bytes);
    if (catalog->serving.budget_bytes > 0)
        json_write_unsigned(json, "budget_bytes", catalog->serving.budget_bytes);
    json_write_unsigned(json, "evictions", catalog->eviction_count);
    json_end_object(json);
}

static void write_server(struct json_writer *json, const struct api *api,
                         const struct survey *survey)
{
    const struct catalog *catalog = api->catalog;
    const struct device_set *set = catalog->serving.config.devices;

    json_begin_object(json, NULL);
    json_write_string(json, "name", PACKAGE_NAME);
    json_write_string(json, "version", PACKAGE_VERSION);
    json_write_string(json, "state", state_of(catalog));
    json_write_signed(json, "pid", getpid());
    json_write_rounded(json, "uptime_seconds", (double)(clock_now_ns() - api->started_ns) / 1e9);
    json_write_string(json, "log_level", log_level_names[log_get_level()]);

    json_begin_array(json, "devices");
    for (size_t i = 0; i < set->count; i++)
        json_write_string(json, NULL, set->serving[i]->name);
    json_end_array(json);

    json_begin_array(json, "repositories");
    for (size_t i = 0; i < catalog->repositories.count; i++)
        json_write_string(json, NULL, catalog->repositories.items[i]);
    json_end_array(json);

    write_model_counts(json, survey);
    write_memory(json, catalog);
    json_write_bool(json, "allows_pull", catalog->allows_pull);
    json_write_unsigned(json, "pending_changes", api->loader->count + api->downloader->count);
    json_write_unsigned(json, "connections", net_count_connections(api->net));
    json_write_unsigned(json, "requests_in_flight",
                        scheduler_count_jobs(catalog->serving.scheduler));
    json_write_unsigned(json, "inflight_bytes", api->net->quota->used_bytes);
    json_end_object(json);
}

static enum status write_status(struct control_request *control, struct error *err)
{
    const struct api *api = control->call.api;
    struct survey survey;
    enum status status = catalog_survey(api->catalog, NULL, control->reply.arena, &survey, err);
    struct json_writer json = {&control->reply, .is_indented = true};
    write_server(&json, api, &survey);
    survey_fini(&survey);
    return status;
}

void serve_admin_status(const struct api_call *call)
{
    control_run(call, write_status);
}

/* Draining */

static void set_draining(const struct api_call *call, bool is_draining)
{
    if (atomic_exchange(&call->api->catalog->is_draining, is_draining) != is_draining) {
        log_info("%s", is_draining ? "draining: refusing new requests" : "taking requests again");
        net_announce(call->api->net);
    }
    control_run(call, write_status);
}

void serve_admin_drain(const struct api_call *call)
{
    set_draining(call, true);
}

void serve_admin_resume(const struct api_call *call)
{
    set_draining(call, false);
}

/* The log */

static enum status read_level(struct json_reader *reader, void *name)
{
    return json_read_string(reader, name);
}

/* The body is {"level":"debug"}, "debug" or just debug. */
static enum status find_level(const struct api_call *call, const char **name, struct error *err)
{
    static const struct json_field fields[] = {{"level", read_level, true}, {0}};
    struct exchange *exchange = call->exchange;
    if (!is_quick((double)exchange->body_bytes * JSON_BYTE_NS))
        return fail(err, ST_INVALID, "the body is too long for a level's name");

    struct json_reader reader = json_reader_make(exchange->body, exchange->body_bytes,
                                                 call->api->max_json_depth, &exchange->spare, err);
    enum json_kind kind = json_peek(&reader);
    if (kind == JSON_KIND_OBJECT || kind == JSON_KIND_STRING) {
        TRY(kind == JSON_KIND_OBJECT ? json_read_fields(&reader, fields, name)
                                     : read_level(&reader, name));
        return json_read_end(&reader);
    }

    const char *end = reader.end;
    while (end > reader.at && isspace((unsigned char)end[-1]))
        end--;
    *name = arena_strndup(&exchange->spare, reader.at, (size_t)(end - reader.at));
    return *name ? ST_OK : fail_no_memory(err);
}

static enum status change_level(struct control_request *control, struct error *err)
{
    const char *name = "";
    enum log_level level;
    TRY(find_level(&control->call, &name, err));
    TRY(log_level_parse(name, &level, err));

    log_set_level(level);

    struct json_writer json = {&control->reply, .is_indented = true};
    json_begin_object(&json, NULL);
    json_write_string(&json, "level", log_level_names[level]);
    json_end_object(&json);
    return ST_OK;
}

void serve_admin_log_level(const struct api_call *call)
{
    control_run(call, change_level);
}

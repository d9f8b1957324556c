/* status.c: the admin routes about the server as a whole. */
#include "config.h"

#include <ctype.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "formats/json/pretty.h"
#include "formats/json/reader.h"
#include "server/api/admin/routes.h"
#include "server/api/errand.h"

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

static json_t *count_models(const struct survey *survey)
{
    json_int_t counts[STATE_COUNT] = {0};
    for (size_t i = 0; i < survey->count; i++)
        counts[survey->rows[i].state]++;
    return json_pack("{sI sI sI sI}", "ready", counts[STATE_READY], "loading",
                     counts[STATE_LOADING], "unloading", counts[STATE_UNLOADING], "unavailable",
                     counts[STATE_UNAVAILABLE]);
}

static json_t *describe_server(const struct api *api, const struct survey *survey)
{
    const struct catalog *catalog = api->catalog;
    const struct device_set *set = catalog->serving.config.devices;

    json_t *devices = json_array(), *repositories = json_array();
    for (size_t i = 0; i < set->count; i++)
        json_push(&devices, json_string(set->serving[i]->name));
    for (size_t i = 0; i < catalog->repositories.count; i++)
        json_push(&repositories, json_any_string(catalog->repositories.items[i]));

    json_t *status = json_pack("{ss ss ss}", "name", PACKAGE_NAME, "version", PACKAGE_VERSION,
                               "state", state_of(catalog));
    json_put(&status, "pid", json_integer(getpid()));
    json_put(&status, "uptime_seconds",
             json_real((double)(clock_now_ns() - api->started_ns) / 1e9));
    json_put(&status, "log_level", json_string(log_level_names[log_get_level()]));
    json_put(&status, "devices", devices);
    json_put(&status, "repositories", repositories);
    json_put(&status, "models", count_models(survey));
    json_put(&status, "pending_changes", json_count(api->steward->count));
    json_put(&status, "connections", json_count(net_count_connections(api->net)));
    json_put(&status, "requests_in_flight",
             json_count(scheduler_count_jobs(catalog->serving.scheduler)));
    json_put(&status, "inflight_bytes", json_count(api->net->quota->used_bytes));
    return status;
}

static enum status write_status(struct errand *errand, struct error *err)
{
    const struct api *api = errand->call.api;
    struct survey survey;
    enum status status = catalog_survey(api->catalog, NULL, errand->reply.arena, &survey, err);
    json_write_pretty(&errand->reply, describe_server(api, &survey));
    survey_fini(&survey);
    return status;
}

void serve_admin_status(const struct api_call *call)
{
    errand_run(call, write_status);
}

/* Draining */

static void set_draining(const struct api_call *call, bool is_draining)
{
    if (atomic_exchange(&call->api->catalog->is_draining, is_draining) != is_draining) {
        log_info("%s", is_draining ? "draining: refusing new requests" : "taking requests again");
        net_announce(call->api->net);
    }
    errand_run(call, write_status);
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
    if (exchange->body_bytes > QUICK_JSON_BYTES)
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

static enum status change_level(struct errand *errand, struct error *err)
{
    const char *name = "";
    enum log_level level;
    TRY(find_level(&errand->call, &name, err));
    TRY(log_level_parse(name, &level, err));

    log_set_level(level);
    json_write_pretty(&errand->reply, json_pack("{ss}", "level", log_level_names[level]));
    return ST_OK;
}

void serve_admin_log_level(const struct api_call *call)
{
    errand_run(call, change_level);
}

/* load.c: the admin routes that load a model with settings, perhaps after a download.
 *
 * A stream of progress is fed by a timer, which looks at the catalog. So a client that reads slowly
 * misses events, and holds up nothing. */
#include "formats/json/tree.h"
#include "models/loading/source.h"
#include "server/api/admin/describe.h"
#include "server/api/admin/routes.h"
#include "server/api/event_stream.h"

/* Room for a path, and little enough to be read on the loop. */
#define MAX_SETTINGS_BYTES (8 * KIB)

#define PROGRESS_MS 100

/* With no news for so many looks, the last event is repeated, so that no proxy gives up. */
#define MOST_SILENT_LOOKS 100

struct load_call {
    struct api *api;
    struct exchange *exchange;
    struct model_settings settings;
    struct change change;

    /* For a stream. */
    bool streams, is_sending, has_ended;
    uv_timer_t timer;
    struct load_progress shown;
    int silent_looks;
    struct arena event_arena; /* of the event that is being sent */
    struct buffer event;
};

/* The body */

static enum status read_value(struct model_settings *settings, size_t key,
                              const struct json_tree *value, struct arena *arena, struct error *err)
{
    if (value->kind == JSON_KIND_BOOL)
        return model_settings_set(settings, key, value->is_true ? "true" : "false", arena, err);
    if (value->kind != JSON_KIND_STRING && value->kind != JSON_KIND_OTHER)
        return fail(err, ST_INVALID, "%s: expected a string, a number or a boolean",
                    model_keys[key]);

    const char *text = arena_strndup(arena, value->text.bytes, value->text.length);
    if (!text)
        return fail_no_memory(err);
    if (strlen(text) < value->text.length)
        return fail(err, ST_INVALID, "%s: the value holds a NUL", model_keys[key]);
    return model_settings_set(settings, key, text, arena, err);
}

static enum status read_member(struct model_settings *settings, const struct json_tree *member,
                               struct arena *arena, struct error *err)
{
    size_t key;
    TRY(model_key_find(member->key, &key, err));
    if (settings->values[key])
        return fail(err, ST_INVALID, "%s is set twice", model_keys[key]);

    bool is_list = key == MODEL_KEY_DEVICE && member->kind == JSON_KIND_ARRAY;
    if (member->kind == JSON_KIND_NULL || (is_list && member->count == 0)) {
        settings->values[key] = "";
        return ST_OK;
    }
    for (size_t i = 0; i < (is_list ? member->count : 1); i++)
        TRY(read_value(settings, key, is_list ? &member->children[i] : member, arena, err));
    return ST_OK;
}

static enum status read_settings(struct load_call *call, struct error *err)
{
    struct exchange *exchange = call->exchange;
    if (exchange->body_bytes == 0)
        return ST_OK;
    if (exchange->body_bytes > MAX_SETTINGS_BYTES)
        return fail(err, ST_TOO_LARGE, "the settings have %zu bytes; the limit is %zu",
                    exchange->body_bytes, MAX_SETTINGS_BYTES);
    if (api_body_encoding(exchange))
        return fail(err, ST_INVALID, "settings may not have a Content-Encoding");

    struct json_tree body;
    TRY(api_read_tree(call->api, exchange, &body, err));
    if (body.kind != JSON_KIND_OBJECT)
        return fail(err, ST_INVALID, "expected an object of settings");
    for (size_t i = 0; i < body.count; i++)
        TRY(read_member(&call->settings, &body.children[i], &exchange->arena, err));

    /* So that a slip shows before a download. */
    const char *devices = call->settings.values[MODEL_KEY_DEVICE];
    return devices && *devices ? settings_choose_devices(&call->settings,
                                                         call->api->catalog->serving.config.devices,
                                                         &(struct device_set){0}, err)
                               : ST_OK;
}

/* The stream */

static void send_last_event(uv_handle_t *timer)
{
    struct load_call *call = timer->data;
    struct change *change = &call->change;
    arena_fini(&call->event_arena);
    call->event = (struct buffer){.arena = &call->exchange->spare};

    struct json_writer json =
        event_begin(&call->event, change->status == ST_OK ? "loaded" : "error");
    if (change->status != ST_OK) {
        json_write_string(&json, "error", change->error.text);
        json_write_signed(&json, "status", status_http(change->status));
    } else if (admin_write_model(&json, "model", call->api->catalog, change->order.name,
                                 &change->error) != ST_OK) {
        call->event.has_failed = true;
    }
    event_end(&json);

    struct reply reply = event_reply(CODE_OK, &call->event, false);
    exchange_reply(call->exchange, &reply);
}

static bool is_news(const struct load_progress *now, const struct load_progress *shown)
{
    return now->phase != shown->phase || now->done_bytes != shown->done_bytes ||
           strcmp(now->file, shown->file) != 0;
}

static void on_timer(uv_timer_t *timer)
{
    struct load_call *call = timer->data;
    if (call->is_sending)
        return;
    if (call->has_ended) {
        uv_close((uv_handle_t *)timer, send_last_event);
        return;
    }

    struct load_progress now = catalog_progress(call->api->catalog, call->change.order.name);
    if (!is_news(&now, &call->shown) && ++call->silent_looks < MOST_SILENT_LOOKS)
        return;
    call->shown = now;
    call->silent_looks = 0;

    arena_fini(&call->event_arena);
    call->event = (struct buffer){.arena = &call->event_arena};
    struct json_writer json = event_begin(&call->event, "progress");
    admin_write_progress(&json, &now);
    event_end(&json);

    struct reply reply = event_reply(CODE_OK, &call->event, true);
    call->is_sending = true;
    exchange_reply(call->exchange, &reply);
}

static void on_sent(void *context)
{
    ((struct load_call *)context)->is_sending = false;
}

static void begin_stream(struct load_call *call)
{
    call->exchange->on_sent = on_sent;
    call->exchange->callback_context = call;
    call->silent_looks = MOST_SILENT_LOOKS;
    uv_timer_init(call->api->dispatcher->loop, &call->timer);
    call->timer.data = call;
    uv_timer_start(&call->timer, on_timer, 0, PROGRESS_MS);
}

/* The changes */

static void conclude(struct change *change)
{
    struct load_call *call = change->context;
    if (call->streams) {
        call->has_ended = true;
        uv_timer_start(&call->timer, on_timer, 0, PROGRESS_MS);
        return;
    }

    struct buffer body = {.arena = &call->exchange->spare};
    if (change->status == ST_OK)
        change->status = admin_write_model(&(struct json_writer){&body, .is_indented = true}, NULL,
                                           call->api->catalog, change->order.name, &change->error);
    if (change->status == ST_OK)
        reply_json(call->exchange, CODE_OK, &body);
    else
        reply_error(call->exchange, status_http(change->status), change->error.text);
}

static void load(struct change *change)
{
    struct load_call *call = change->context;
    change->run = change_configure;
    if (change->status == ST_OK)
        api_submit_change(call->api, call->exchange, change, conclude, call);
    else
        conclude(change);
}

static void serve(const struct api_call *routed, bool streams)
{
    struct api *api = routed->api;
    struct load_call *call = api_create_call(routed->exchange, sizeof *call, NULL);
    if (!call)
        return;

    struct change *change = &call->change;
    *call = (struct load_call){.api = api, .exchange = routed->exchange};
    *change = (struct change){change_download,
                              {routed->model, .settings = &call->settings},
                              .done = load,
                              .context = call};
    change->status = read_settings(call, &change->error);

    /* Only what may be new to the daemon waits behind other downloads. */
    const char *source = call->settings.values[MODEL_KEY_SOURCE];
    bool may_download =
        api->catalog->allows_pull &&
        (source ? source_may_be_hub(source) : !catalog_knows(api->catalog, routed->model));
    if (change->status == ST_OK && may_download)
        change->status = model_loader_admit(api->downloader, &change->error);

    call->streams = streams && change->status == ST_OK;
    if (call->streams)
        begin_stream(call);
    if (change->status == ST_OK && may_download)
        model_loader_post(api->downloader, change, &api->dispatcher->mailbox);
    else
        load(change);
}

void serve_admin_load(const struct api_call *call)
{
    serve(call, false);
}

void serve_admin_load_stream(const struct api_call *call)
{
    serve(call, true);
}

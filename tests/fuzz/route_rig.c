#include "tests/fuzz/route_rig.h"

#include "formats/json/file.h"

#define MAX_DEPTH 64
#define MAX_TEXTS 16
#define QUOTA_BYTES (64 * MIB)

struct rig_exchange {
    struct exchange exchange;
    uv_loop_t *loop;
    int reply_status; /* 0 until the last piece of the reply */
};

static void load_models(struct route_rig *rig, struct string_list sources)
{
    struct error err;
    struct catalog *catalog = &rig->catalog;
    struct scheduler_config config = {.devices = the_cpu(),
                                      .max_queue_requests = 1,
                                      .max_workspace_bytes = GIB,
                                      .trace = &rig->trace};
    REQUIRE(scheduler_create(&config, &catalog->serving.scheduler, &err) == ST_OK);
    catalog->serving.config =
        (struct model_config){.devices = the_cpu(), .limits = {GIB, .workspace_bytes = GIB}};
    catalog_init(catalog);

    struct model_list models = {
        .defaults.limits = {.request_texts = MAX_TEXTS, .kv_cache_bytes = MIB, .output_bytes = GIB},
        .sources = sources,
    };
    REQUIRE(catalog_enter(catalog, &models, &err) == ST_OK);
    if (change_start(catalog, NULL, &err) != ST_OK)
        fuzz_abort(__FILE__, __LINE__, err.text);
    catalog->has_started = true;
}

void route_rig_start(struct route_rig *rig, struct string_list sources)
{
    struct error err;
    rig->trace = (struct trace)TRACE_INITIALIZER;
    load_models(rig, sources);
    REQUIRE(uv_loop_init(&rig->loop) == 0);
    rig->dispatcher =
        (struct dispatcher){.loop = &rig->loop, .catalog = &rig->catalog, .trace = &rig->trace};
    REQUIRE(dispatcher_init(&rig->dispatcher, &err) == ST_OK);

    /* In the daemon, it is a connection that keeps the loop waiting. */
    uv_ref((uv_handle_t *)&rig->dispatcher.mailbox.listener);
    rig->api = (struct api){.catalog = &rig->catalog,
                            .dispatcher = &rig->dispatcher,
                            .access = &rig->access,
                            .default_models = &rig->default_models,
                            .access_log = access_log_make(false, NULL),
                            .max_json_depth = MAX_DEPTH,
                            .allows_token_ids = true};
}

/* A response repeats parts of its request, whose numbers may be too large for jansson. */
static void check_json(const char *text)
{
    json_error_t problem;
    json_t *json = json_text_parse(text, strlen(text), JSON_ALLOW_NUL, &problem);
    REQUIRE(json || json_error_code(&problem) == json_error_numeric_overflow);
    json_decref(json);
}

static void check_events(char *text)
{
    for (char *line; (line = strsep(&text, "\n"));) {
        if (strncmp(line, "data: {", strlen("data: {")) == 0)
            check_json(line + strlen("data: "));
        else
            REQUIRE(!*line || strcmp(line, ":") == 0 || strcmp(line, "data: [DONE]") == 0 ||
                    strncmp(line, "event: ", strlen("event: ")) == 0);
    }
}

static void check_reply(struct exchange *exchange, const struct reply *reply)
{
    struct rig_exchange *own = CONTAINER_OF(exchange, struct rig_exchange, exchange);
    const struct buffer *body = reply->body;
    REQUIRE(own->reply_status == 0 && reply->status < CODE_INTERNAL);
    REQUIRE(!body->has_failed && body->size_bytes > 0);

    char *text = ARENA_NEW(&exchange->spare, char, body->size_bytes + 1), *end = text;
    REQUIRE(text);
    for (const struct buffer_piece *piece = body->first; piece; piece = piece->next)
        end = mempcpy(end, piece->bytes, piece->size_bytes);
    REQUIRE(strlen(text) == body->size_bytes);
    if (strcmp(reply->headers->value, "application/json") == 0)
        check_json(text);
    else
        check_events(text);

    if (reply->has_more) {
        exchange->on_sent(exchange->callback_context);
        return;
    }
    own->reply_status = reply->status;
    uv_stop(own->loop);
}

static const char *choose_path(struct string_list paths, struct text wanted)
{
    REQUIRE(paths.count > 0);
    for (size_t i = 0; i < paths.count; i++)
        if (text_equals(wanted, paths.items[i]))
            return paths.items[i];
    return paths.items[wanted.length % paths.count];
}

bool route_rig_post(struct route_rig *rig, struct text input)
{
    struct quota quota = {.limit_bytes = QUOTA_BYTES, .flag = "--quota"};
    struct rig_exchange own = {.loop = &rig->loop};
    struct exchange *exchange = &own.exchange;
    *exchange = (struct exchange){
        .arena = {.quota = &quota},
        .method = "POST",
        .path = choose_path(rig->paths, take_part(&input)),
        .query = "",
        .caller = {.headers = ""},
        .send = check_reply,
    };
    exchange->body = arena_strndup(&exchange->arena, input.bytes, input.length);
    exchange->body_bytes = input.length;

    struct error err;
    struct handler handler = api_handler(&rig->api);
    REQUIRE(exchange->body && handler.admit(handler.context, exchange, &err) == ST_OK);
    handler.serve(handler.context, exchange);
    uv_run(&rig->loop, UV_RUN_DEFAULT);

    exchange_fini(exchange);
    REQUIRE(own.reply_status != 0 && quota.used_bytes == 0);
    return own.reply_status == CODE_OK;
}

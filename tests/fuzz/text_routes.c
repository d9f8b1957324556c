/* text_routes.c: the bodies of the text routes, from the router to the reply, with no transport. */
#include <jansson.h>

#include "base/file.h"
#include "server/api/text/choose.h"
#include "tests/fuzz/target.h"

#define MAX_DEPTH 64
#define MAX_TEXTS 16
#define QUOTA_BYTES (16 * MIB)

static const char *const fixtures[] = {"bert-embedder", "qwen3-embedder", "bert-reranker",
                                       "distilbert-classifier"};

static struct default_models default_models = {
    .by_role = {[ROLE_ANY] = "bert-embedder",
                [ROLE_EMBEDDER] = "bert-embedder",
                [ROLE_CLASSIFIER] = "bert-reranker"},
};

/* The other routes list or change the models. */
static const char *const paths[] = {"/v1/embeddings",
                                    "/v2/rerank",
                                    "/embed",
                                    "/rerank",
                                    "/predict",
                                    "/tokenize",
                                    "/models/qwen3-embedder/embed"};

/* It lasts as long as the process. */
static struct rig {
    uv_loop_t loop;
    struct arena arena;
    struct catalog catalog;
    struct dispatcher dispatcher;
    struct trace trace;
    struct access_policy access;
    struct api api;

    int reply_status; /* 0 until there is a reply */
} rig = {.trace = TRACE_INITIALIZER};

static void load_models(struct catalog *catalog)
{
    struct error err;
    struct scheduler_config config = {.devices = the_cpu(),
                                      .max_queue_requests = 1,
                                      .max_workspace_bytes = GIB,
                                      .trace = &rig.trace};
    REQUIRE(scheduler_create(&config, &catalog->serving.scheduler, &err) == ST_OK);
    catalog->serving.config = (struct model_config){
        .devices = the_cpu(), .limits = {GIB, GIB}, .max_request_texts = MAX_TEXTS};
    catalog_init(catalog);

    const char *sources[COUNT_OF(fixtures)];
    struct path folder = source_path("tests/fixtures/checkpoints");
    for (size_t i = 0; i < COUNT_OF(fixtures); i++)
        REQUIRE((sources[i] = path_join(&rig.arena, folder.text, fixtures[i])));
    REQUIRE(catalog_enter(catalog, &(struct string_list){sources, COUNT_OF(sources)}, &err) ==
            ST_OK);
    REQUIRE(change_start(catalog, NULL, &err) == ST_OK);
    catalog->has_started = true;
}

static void start_server(void)
{
    struct error err;
    load_models(&rig.catalog);
    REQUIRE(uv_loop_init(&rig.loop) == 0);
    rig.dispatcher =
        (struct dispatcher){.loop = &rig.loop, .catalog = &rig.catalog, .trace = &rig.trace};
    REQUIRE(dispatcher_init(&rig.dispatcher, &err) == ST_OK);

    /* In the daemon, it is a connection that keeps the loop waiting. */
    uv_ref((uv_handle_t *)&rig.dispatcher.mailbox.listener);
    rig.api = (struct api){.catalog = &rig.catalog,
                           .dispatcher = &rig.dispatcher,
                           .access = &rig.access,
                           .default_models = &default_models,
                           .access_log = access_log_make(false),
                           .max_json_depth = MAX_DEPTH,
                           .allows_token_ids = true};
}

/* A client's mistake is never a 5xx, and even a refusal that quotes it is JSON. */
static void check_reply(struct exchange *exchange, const struct reply *reply)
{
    REQUIRE(rig.reply_status == 0 && reply->status < CODE_INTERNAL && !reply->body->has_failed);
    rig.reply_status = reply->status;
    uv_stop(&rig.loop);

    char *text = ARENA_NEW(&exchange->spare, char, reply->body->size_bytes), *end = text;
    REQUIRE(text);
    for (const struct buffer_piece *piece = reply->body->first; piece; piece = piece->next)
        end = mempcpy(end, piece->bytes, piece->size_bytes);

    json_error_t problem;
    json_t *json = json_loadb(text, reply->body->size_bytes, JSON_ALLOW_NUL, &problem);
    REQUIRE(json);
    json_decref(json);
}

static const char *choose_path(struct text wanted)
{
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (strlen(paths[i]) == wanted.length && memcmp(paths[i], wanted.bytes, wanted.length) == 0)
            return paths[i];
    return paths[wanted.length % COUNT_OF(paths)];
}

/* A path, a NUL, and the body. */
bool fuzz_text(struct text input)
{
    if (!rig.api.catalog)
        start_server();

    struct quota quota = {.limit_bytes = QUOTA_BYTES, .flag = "--quota"};
    struct exchange exchange = {
        .arena = {.quota = &quota},
        .method = "POST",
        .path = choose_path(take_part(&input)),
        .query = "",
        .caller = {.headers = ""},
        .send = check_reply,
    };
    exchange.body = arena_strndup(&exchange.arena, input.bytes, input.length);
    exchange.body_bytes = input.length;

    struct error err;
    struct handler handler = api_handler(&rig.api);
    REQUIRE(exchange.body && handler.admit(handler.context, &exchange, &err) == ST_OK);
    rig.reply_status = 0;
    handler.serve(handler.context, &exchange);
    uv_run(&rig.loop, UV_RUN_DEFAULT);

    exchange_fini(&exchange);
    REQUIRE(rig.reply_status != 0 && quota.used_bytes == 0);
    return rig.reply_status == CODE_OK;
}

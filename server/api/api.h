/* api.h: the HTTP routes. They see exchanges, and of the transport only what it shows of itself. */
#pragma once

#include "base/macros.h"
#include "base/quota.h"
#include "server/api/access.h"
#include "server/api/access_log.h"
#include "server/api/reply.h"
#include "server/catalog/model_loader.h"
#include "server/dispatch/inference.h"
#include "server/net/net.h"

struct json_tree;

/* One for each loop. */
struct api {
    struct catalog *catalog;
    struct model_loader *loader, *downloader;
    struct dispatcher *dispatcher;
    struct net *net;
    struct access_policy *access;
    struct default_models *default_models;
    struct access_log access_log;
    uint64_t started_ns;
    struct wakeup *wakeups; /* demand.c's */

    size_t stall_timeout_ms;
    int max_json_depth;
    size_t max_protobuf_fields;
    bool allows_token_ids; /* on OpenAI's route */
};

struct handler api_handler(struct api *api);

/* Whether the server can go on with no restart. */
bool api_is_live(const struct api *api);

/* The extensions of the Open Inference Protocol that work, and then NULL. */
extern const char *const api_extensions[];

/* A request that has found its route. */
struct api_call {
    struct api *api;
    struct exchange *exchange;
    const char *model, *version; /* as the path names them, or NULL */
    struct served_model *served; /* if the route asks for it; retain it to keep it */
    void *context;               /* the route's own */
};

bool api_has_protobuf(const struct exchange *exchange);

/* Whether the body is in a form that we read. Returns 0, or the HTTP status of a refusal. */
int api_check_format(const struct exchange *exchange, bool takes_protobuf, struct error *err);

/* Zeroed memory for the call of a route that takes no protobuf, in the exchange's arena. NULL if it
 * has refused the request instead, for its format or for want of memory. */
void *api_create_call(struct exchange *exchange, size_t size_bytes, error_writer *write_error);

/* NULL if the body is not compressed. */
const char *api_body_encoding(const struct exchange *exchange);

/* Replaces a compressed body with its bytes. Off the loop, unless it has no encoding. */
MUST_CHECK enum status api_inflate(const struct api *api, struct exchange *exchange,
                                   struct error *err);

/* Reads an inflated body of JSON. That takes longer than reading it with no tree. */
#define TREE_BYTE_NS (8 * JSON_BYTE_NS)
MUST_CHECK enum status api_read_tree(const struct api *api, struct exchange *exchange,
                                     struct json_tree *out, struct error *err);

/* For a request's `caller`. Any thread. */
struct text api_caller_key(const struct exchange *exchange);

/* Ties an inference, which has its `ops`, to the call's exchange, and starts it. */
void api_start_inference(const struct api_call *call, struct inference *inference);

/* Has the model loader make the change, which goes on if the client leaves. `done` runs on the
 * loop, perhaps inside this call. */
void api_submit_change(const struct api *api, struct exchange *exchange, struct change *change,
                       void (*done)(struct change *change), void *context);

/* Each route's function sees to it that the exchange gets its reply. */
typedef void route_fn(const struct api_call *call);

route_fn serve_live, serve_ready, serve_server_metadata, serve_model_ready, serve_model_metadata,
    serve_infer, serve_generate, serve_generate_stream, serve_model_config, serve_statistics,
    serve_metrics, serve_openapi, serve_access;
route_fn serve_repository_index, serve_repository_load, serve_repository_unload;

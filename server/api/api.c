#include "server/api/api.h"

#include <strings.h>

#include "server/api/grpc/service.h"
#include "server/api/reply.h"
#include "server/api/router.h"
#include "server/api/text/routes.h"

/* The first pattern that fits a path is the one that counts. */
static const struct route routes[] = {
    {"POST", "/v2/models/{model}/infer", serve_infer, NULL},
    {"GET", "/v2/models/{model}/ready", serve_model_ready, NULL},
    {"GET", "/v2/models/{model}", serve_model_metadata, NULL},
    {"GET", "/v2/health/live", serve_live, NULL},
    {"GET", "/v2/health/ready", serve_ready, NULL},
    {"GET", "/v2", serve_server_metadata, NULL},
    {"GET", "/metrics", serve_metrics, NULL},

    {"POST", "/v1/embeddings", serve_openai_embeddings, openai_write_error},
    {"GET", "/v1/models", serve_openai_models, openai_write_error},
    {"GET", "/v1/models/{model}", serve_openai_model, openai_write_error},
    {"POST", "/v1/rerank", serve_cohere_rerank, cohere_write_error},
    {"POST", "/v2/rerank", serve_cohere_rerank, cohere_write_error},
    {"POST", "/embed", serve_tei_embed, tei_write_error},
    {"POST", "/rerank", serve_tei_rerank, tei_write_error},
    {"POST", "/predict", serve_tei_predict, tei_write_error},
    {"POST", "/tokenize", serve_tei_tokenize, tei_write_error},
    {"GET", "/info", serve_tei_info, tei_write_error},
    {"GET", "/health", serve_tei_health, tei_write_error},
    {0},
};

/* With ST_OK and no route in the match, the path is right and the method is not. */
static enum status resolve(struct api_call *call, struct match *match, struct error *err)
{
    struct exchange *exchange = call->exchange;
    TRY(router_match(routes, exchange->method, exchange->path, &exchange->spare, match, err));
    if (!match->route || !match->model)
        return ST_OK;
    return catalog_find(call->api->catalog, match->model, match->version, &call->served, err);
}

static void serve(void *context, struct exchange *exchange)
{
    struct api_call call = {.api = context, .exchange = exchange};
    struct match match;
    struct error err;

    enum status status = resolve(&call, &match, &err);
    if (status != ST_OK)
        reply_refusal(exchange, match.write_error,
                      (struct refusal){.status = status_http(status), .message = err.text});
    else if (!match.route)
        reply_wrong_method(exchange, match.write_error, match.allowed);
    else
        match.route->serve(&call);
}

static void refuse(void *context, struct exchange *exchange, int status, const char *message)
{
    struct api_call call = {.api = context, .exchange = exchange};
    struct match match;
    struct error err;

    if (resolve(&call, &match, &err) == ST_OK && call.served && match.route->serve == serve_infer)
        call.served->failures++;
    reply_refusal(exchange, match.write_error,
                  (struct refusal){.status = status, .message = message});
}

struct handler api_handler(struct api *api)
{
    return (struct handler){
        .serve = serve,
        .refuse = refuse,
        .open_call = grpc_open_call,
        .serve_message = grpc_serve_message,
        .context = api,
    };
}

static void on_cancel(void *inference)
{
    inference_cancel(inference);
}

void api_start_inference(const struct api_call *call, struct inference *inference)
{
    inference->dispatcher = call->api->dispatcher;
    inference->served = call->served;
    inference->arena = &call->exchange->arena;

    call->exchange->on_cancel = on_cancel;
    call->exchange->cancel_context = inference;
    inference_start(inference);
}

bool api_has_protobuf(const struct exchange *exchange)
{
    const char *type = exchange_header(exchange, "Content-Type");
    return type && strstr(type, PROTOBUF_TYPE);
}

int api_check_format(const struct exchange *exchange, bool takes_protobuf, struct error *err)
{
    const char *encoding = exchange_header(exchange, "Content-Encoding");
    if (encoding && *encoding && strcasecmp(encoding, "identity") != 0)
        return fail(err, CODE_UNSUPPORTED_MEDIA,
                    "Content-Encoding '%.40s' is not supported; send the body uncompressed",
                    encoding);

    const char *type = exchange_header(exchange, "Content-Type");
    if (type && strstr(type, "application/grpc"))
        return fail(err, CODE_UNSUPPORTED_MEDIA,
                    "Content-Type '%.40s' is not supported here; gRPC has its own paths, in HTTP/2",
                    type);
    if (!takes_protobuf && api_has_protobuf(exchange))
        return fail(err, CODE_UNSUPPORTED_MEDIA,
                    "Content-Type '%.40s' is not supported here; send JSON", type);
    return 0;
}

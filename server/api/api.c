#include "server/api/api.h"

#include "server/api/reply.h"
#include "server/api/router.h"

/* The first pattern that fits a path is the one that counts. */
static const struct route routes[] = {
    {"POST", "/v2/models/{model}/infer", serve_infer},
    {"GET", "/v2/models/{model}/ready", serve_model_ready},
    {"GET", "/v2/models/{model}", serve_model_metadata},
    {"GET", "/v2/health/live", serve_live},
    {"GET", "/v2/health/ready", serve_ready},
    {"GET", "/v2", serve_server_metadata},
    {"GET", "/metrics", serve_metrics},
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
        reply_error(exchange, status_http(status), err.text);
    else if (!match.route)
        reply_wrong_method(exchange, match.allowed);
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
    reply_error(exchange, status, message);
}

struct handler api_handler(struct api *api)
{
    return (struct handler){.serve = serve, .refuse = refuse, .context = api};
}

#include "server/api/api.h"

#include <strings.h>

#include "formats/inflate.h"
#include "formats/json/tree.h"
#include "server/api/cors.h"
#include "server/api/demand.h"
#include "server/api/grpc/service.h"
#include "server/api/router.h"
#include "server/net/spool.h"

/* What routing made of a request's head. */
struct routing {
    struct access_entry access_entry;
    struct route_match match; /* with ST_OK and no route, the path is right and the method is not */
    enum status status;
    const char *problem;

    /* For CORS, which goes before the access entry's own `on_reply`. */
    const struct access_policy *policy;
    void (*on_reply)(struct exchange *exchange, struct reply *reply);
};

static const struct routing *routing_of(const struct exchange *exchange)
{
    return CONTAINER_OF(exchange->context, struct routing, access_entry);
}

static void on_reply_with_cors(struct exchange *exchange, struct reply *reply)
{
    const struct routing *routing = routing_of(exchange);
    cors_add_headers(routing->policy, exchange, reply);
    routing->on_reply(exchange, reply);
}

static enum status route(struct exchange *exchange, struct route_match *match, struct error *err)
{
    TRY(router_match(api_routes, exchange->method, exchange->path, &exchange->spare, match, err));
    if (match->route && match->version && match->route->model_use == MODEL_NAMED)
        return fail(err, ST_INVALID, "this route is about a whole model, and takes no version");
    return ST_OK;
}

static enum status prepare_upload(const struct api *api, struct exchange *exchange,
                                  const char *name, struct error *err)
{
    TRY(upload_check_name(api->catalog, name, err));
    TRY(model_loader_admit(api->loader, err));
    if (api_body_encoding(exchange))
        return fail(err, ST_INVALID, "an upload may not have a Content-Encoding");

    /* On the repository's own disk, the file needs no copying. */
    const struct string_list *repositories = &api->catalog->repositories;
    exchange->spool = spool_create(api->net->loop, api->net->quota,
                                   repositories->count > 0 ? repositories->items[0] : NULL);
    return exchange->spool ? ST_OK : fail_no_memory(err);
}

/* Begins the request's access entry. Returns NULL if memory is short. */
static const struct routing *begin(struct api *api, struct exchange *exchange)
{
    struct routing *routing = ARENA_NEW(&exchange->spare, struct routing, 1);
    if (!routing)
        return NULL;

    struct error err;
    access_entry_begin(&routing->access_entry, &api->access_log, exchange);
    if (api->access->origins.count > 0) {
        routing->policy = api->access;
        routing->on_reply = exchange->on_reply;
        exchange->on_reply = on_reply_with_cors;
    }

    routing->status = route(exchange, &routing->match, &err);
    if (routing->status != ST_OK && !(routing->problem = arena_strdup(&exchange->spare, err.text)))
        routing->problem = "out of memory";

    /* The other methods are those of probes, scrapes and operators. An open route lets anyone keep
     * a request unfinished, and with it the memory of its trace. */
    const struct route *found = routing->match.route;
    if (found && strcmp(found->method, "POST") == 0 && found->access != ACCESS_OPEN)
        access_entry_trace(&routing->access_entry, exchange, found->method, found->pattern);
    return routing;
}

/* A caller with no right to the route gets no memory for a body. A wrong path is refused later,
 * which keeps the connection. */
static enum status admit(void *context, struct exchange *exchange, struct error *err)
{
    struct api *api = context;
    const struct routing *routing = begin(api, exchange);
    if (!routing)
        return fail_no_memory(err);

    const struct route_match *match = &routing->match;
    exchange->drops_body = !match->route || match->route->access == ACCESS_OPEN;
    if (exchange->drops_body)
        return ST_OK;

    TRY(access_check(api->access, match->route->access, exchange->caller, err));
    if (routing->status != ST_OK || !match->route->takes_file)
        return ST_OK;
    return prepare_upload(api, exchange, match->model, err);
}

static void serve_route(struct api *api, struct exchange *exchange, const struct route_match *match)
{
    struct api_call call = {api, exchange, match->model, .version = match->version};
    struct error err;
    enum status status = ST_OK;
    if (match->route->model_use == MODEL_SERVED)
        status = api_acquire(api, exchange, call.model, call.version, &call.served, &err);

    if (status == ST_OK)
        match->route->serve(&call);
    else if (!api_defer(api, exchange, status))
        reply_refusal(exchange, match->write_error,
                      (struct refusal){.status = status_http(status), .message = err.text});
    served_release(call.served);
}

static void serve(void *context, struct exchange *exchange)
{
    struct api *api = context;
    const struct routing *routing = routing_of(exchange);
    const struct route_match *match = &routing->match;
    if (routing->status != ST_OK)
        reply_refusal(
            exchange, match->write_error,
            (struct refusal){.status = status_http(routing->status), .message = routing->problem});
    else if (!match->route && cors_is_preflight(exchange))
        cors_answer_preflight(api->access, exchange, match->allowed, match->write_error);
    else if (!match->route)
        reply_wrong_method(exchange, match->write_error, match->allowed);
    else
        serve_route(api, exchange, match);
}

static void count_failure(struct api *api, const struct routing *routing)
{
    const struct route_match *match = &routing->match;
    struct served_model *served;
    struct error err;
    route_fn *handler = routing->status == ST_OK && match->route ? match->route->serve : NULL;
    if ((handler == serve_infer || handler == serve_generate || handler == serve_generate_stream) &&
        catalog_acquire(api->catalog, match->model, match->version, &served, &err) == ST_OK) {
        served->failures[FAILURE_OTHER]++;
        served_release(served);
    }
}

/* A request may be refused before admit() has seen it. */
static void refuse(void *context, struct exchange *exchange, int status, const char *message)
{
    struct api *api = context;
    const struct routing *routing = exchange->context ? routing_of(exchange) : begin(api, exchange);
    if (routing && status != CODE_UNAUTHORIZED && status != CODE_FORBIDDEN)
        count_failure(api, routing);
    reply_refusal(exchange, routing ? routing->match.write_error : NULL,
                  (struct refusal){.status = status, .message = message});
}

struct handler api_handler(struct api *api)
{
    return (struct handler){
        .admit = admit,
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

static void on_sent(void *inference)
{
    inference_piece_sent(inference);
}

void api_start_inference(const struct api_call *call, struct inference *inference)
{
    const struct access_entry *access_entry = call->exchange->context;
    inference->dispatcher = call->api->dispatcher;
    inference->served = call->served ? served_retain(call->served) : NULL;
    inference->has_waited = call->exchange->demand != NULL;
    inference->arena = &call->exchange->arena;
    inference->request_trace = access_entry ? access_entry->trace : NULL;
    inference->job.deadline_ns = call->exchange->deadline_ns;
    if (api_body_encoding(call->exchange))
        inference->decoding_ns = UNBOUNDED_NS;

    call->exchange->on_cancel = on_cancel;
    call->exchange->on_sent = on_sent;
    call->exchange->callback_context = inference;
    inference_start(inference);
}

void api_submit_change(const struct api *api, struct exchange *exchange, struct change *change,
                       void (*done)(struct change *change), void *context)
{
    exchange->on_cancel = NULL;
    change->done = done;
    change->context = context;

    change->status = model_loader_admit(api->loader, &change->error);
    if (change->status == ST_OK)
        model_loader_post(api->loader, change, &api->dispatcher->mailbox);
    else
        done(change);
}

struct text api_caller_key(const struct exchange *exchange)
{
    const char *key = access_key_of(exchange->caller);
    return text_of(key ? key : "");
}

bool api_has_protobuf(const struct exchange *exchange)
{
    const char *type = exchange_header(exchange, "Content-Type");
    return type && strstr(type, PROTOBUF_TYPE);
}

const char *api_body_encoding(const struct exchange *exchange)
{
    const char *encoding = exchange_header(exchange, "Content-Encoding");
    return encoding && *encoding && strcasecmp(encoding, "identity") != 0 ? encoding : NULL;
}

enum status api_inflate(const struct api *api, struct exchange *exchange, struct error *err)
{
    const char *encoding = api_body_encoding(exchange);
    if (!encoding || exchange->is_inflated)
        return ST_OK;

    struct text body = {exchange->body, exchange->body_bytes};
    TRY(inflate_body(encoding, body, api->net->limits.max_body_bytes, &exchange->arena, &body,
                     err));
    exchange->body = (char *)body.bytes;
    exchange->body_bytes = body.length;
    exchange->is_inflated = true;
    return ST_OK;
}

enum status api_read_tree(const struct api *api, struct exchange *exchange, struct json_tree *out,
                          struct error *err)
{
    struct json_reader json = json_reader_make(exchange->body, exchange->body_bytes,
                                               api->max_json_depth, &exchange->arena, err);
    TRY(json_read_tree(&json, out));
    return json_read_end(&json);
}

int api_check_format(const struct exchange *exchange, bool takes_protobuf, struct error *err)
{
    const char *encoding = api_body_encoding(exchange);
    if (encoding && strcasecmp(encoding, "gzip") != 0 && strcasecmp(encoding, "deflate") != 0)
        return fail(err, CODE_UNSUPPORTED_MEDIA,
                    "Content-Encoding '%.40s' is not supported; use gzip, deflate or none",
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

void *api_create_call(struct exchange *exchange, size_t size_bytes, error_writer *write_error)
{
    struct error err;
    int code = api_check_format(exchange, false, &err);
    void *call = code == 0 ? arena_calloc(&exchange->arena, 1, size_bytes) : NULL;
    if (call)
        return call;

    if (code == 0)
        code = status_http(arena_fail(&exchange->arena, &err));
    reply_refusal(exchange, write_error, (struct refusal){.status = code, .message = err.text});
    return NULL;
}

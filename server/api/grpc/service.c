/* service.c: the table of RPCs, and the life of one message. */
#include "server/api/grpc/service.h"

#include "formats/deflate.h"
#include "formats/inflate.h"
#include "models/stages/parameters.h"
#include "server/api/grpc/order.h"
#include "server/api/grpc/rpc.h"
#include "server/api/reply.h"

struct rpc {
    const char *path;
    rpc_fn *decode;
    void (*finish)(struct rpc_call *call, enum status status, const struct error *err);
    enum access access;
    enum call_kind kind;
    bool blocks;       /* so that it is decoded off the loop, whatever its size */
    bool is_over_http; /* so that Content-Encoding and Accept-Encoding apply */
};

/* The ways to finish. */

static void finish_message(struct rpc_call *call, enum status status, const struct error *err)
{
    struct reply reply = {.body = &call->reply, .failure = status, .failure_text = err->text};
    order_let_next_go(call->exchange);
    exchange_reply(call->exchange, &reply);
}

static void send_empty_reply(struct loop_message *message)
{
    const struct rpc_call *call = CONTAINER_OF(message, struct rpc_call, reply_sent);
    exchange_reply(call->exchange, &(struct reply){.body = &call->empty_reply});
}

static void on_reply_sent(void *context)
{
    struct rpc_call *call = context;
    call->reply_sent.deliver = send_empty_reply;
    mailbox_post(&call->api->dispatcher->mailbox, &call->reply_sent);
}

static void finish_with_empty_reply(struct rpc_call *call)
{
    struct exchange *exchange = call->exchange;
    order_let_next_go(exchange);
    exchange->on_cancel = NULL;
    exchange->on_sent = on_reply_sent;
    exchange->callback_context = call;
    exchange_reply(exchange, &(struct reply){.body = &call->reply, .has_more = true});
}

/* A request that fails says so in its reply, and the stream stays open. */
static void finish_stream_infer(struct rpc_call *call, enum status status, const struct error *err)
{
    if (status != ST_OK)
        rpc_encode_stream_failure(call, err);
    if (status == ST_OK && call->empty_reply.size_bytes > 0)
        finish_with_empty_reply(call);
    else
        finish_message(call, ST_OK, err);
}

static void after_change(struct change *change)
{
    finish_message(change->context, change->status, &change->error);
}

static void finish_change(struct rpc_call *call, enum status status, const struct error *err)
{
    if (status == ST_OK)
        api_submit_change(call->api, call->exchange, call->change, after_change, call);
    else
        finish_message(call, status, err);
}

static void finish_http(struct rpc_call *call, enum status status, const struct error *err)
{
    struct reply reply = {CODE_OK, {{"Content-Type", PROTOBUF_TYPE}}, .body = &call->reply};
    if (status == ST_OK)
        reply_results(call->exchange, reply, &call->inference);
    else
        reply_error(call->exchange, status_http(status), err->text);
}

#define INFERENCE "/inference.GRPCInferenceService/"
#define HEALTH "/grpc.health.v1.Health/"
#define REFLECTION(version) "/grpc.reflection." version ".ServerReflection/ServerReflectionInfo"

static const struct rpc rpcs[] = {
    {INFERENCE "ModelInfer", rpc_decode_infer, finish_message, .access = ACCESS_CLIENT},
    {INFERENCE "ModelStreamInfer", rpc_decode_infer, finish_stream_infer, ACCESS_CLIENT,
     .kind = CALL_STREAMING},
    {INFERENCE "ServerLive", rpc_server_live, finish_message, .access = ACCESS_OPEN},
    {INFERENCE "ServerReady", rpc_server_ready, finish_message, .access = ACCESS_OPEN},
    {INFERENCE "ModelReady", rpc_model_ready, finish_message, .access = ACCESS_OPEN},
    {INFERENCE "ServerMetadata", rpc_server_metadata, finish_message, .access = ACCESS_CLIENT},
    {INFERENCE "ModelMetadata", rpc_model_metadata, finish_message, .access = ACCESS_CLIENT},
    {INFERENCE "ModelConfig", rpc_model_config, finish_message, .access = ACCESS_CLIENT},
    {INFERENCE "ModelStatistics", rpc_model_statistics, finish_message, .access = ACCESS_CLIENT},
    {INFERENCE "RepositoryIndex", rpc_repository_index, finish_message, ACCESS_CLIENT,
     .blocks = true},
    {INFERENCE "RepositoryModelLoad", rpc_repository_load, finish_change, .access = ACCESS_CONTROL},
    {INFERENCE "RepositoryModelUnload", rpc_repository_unload, finish_change,
     .access = ACCESS_CONTROL},
    {HEALTH "Check", rpc_health_check, finish_message, .access = ACCESS_OPEN},
    {HEALTH "Watch", rpc_health_watch, finish_message, ACCESS_OPEN, .kind = CALL_WATCHING},
    {REFLECTION("v1"), rpc_reflect, finish_message, ACCESS_CLIENT, .kind = CALL_STREAMING},
    {REFLECTION("v1alpha"), rpc_reflect, finish_message, ACCESS_CLIENT, .kind = CALL_STREAMING},
};

static const struct rpc *find_rpc(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(rpcs); i++)
        if (strcmp(rpcs[i].path, path) == 0)
            return &rpcs[i];
    return NULL;
}

static enum status admit_call(const struct api *api, const char *path, struct caller caller,
                              struct call_terms *terms, struct error *err)
{
    const struct rpc *rpc = find_rpc(path);
    if (rpc) {
        *terms = (struct call_terms){rpc->kind, rpc->access == ACCESS_OPEN};
        return access_check(api->access, rpc->access, caller, err);
    }

    const char *slash = strrchr(path, '/');
    size_t service_length = slash && slash > path ? (size_t)(slash + 1 - path) : SIZE_MAX;
    const char *separator = "; this service has ";
    error_set(err, "the RPC %.200s is not supported", path);
    for (size_t i = 0; i < COUNT_OF(rpcs); i++) {
        if (strncmp(rpcs[i].path, path, service_length) == 0) {
            error_append(err, "%s%s", separator, rpcs[i].path + service_length);
            separator = ", ";
        }
    }
    return ST_UNSUPPORTED;
}

enum status grpc_open_call(void *context, const char *path, struct caller caller,
                           struct call_terms *terms, struct error *err)
{
    struct api *api = context;
    enum status status = admit_call(api, path, caller, terms, err);
    if (status != ST_OK)
        access_log_refused_call(&api->access_log, path, caller, status);
    return status;
}

/* The steps of a message. */

enum status rpc_unpack(struct rpc_call *call, const ProtobufCMessageDescriptor *type, void **out,
                       struct error *err)
{
    TRY(protobuf_scan(type, call->message, call->api->max_protobuf_fields, err));
    return protobuf_unpack(type, call->message, call->reply.arena, out, err);
}

static enum status inflate_message(struct rpc_call *call, struct error *err)
{
    const char *encoding = exchange_header(call->exchange, "grpc-encoding");
    if (!encoding || strcmp(encoding, "identity") == 0)
        return fail(err, ST_INVALID, "the message is compressed, but grpc-encoding names no way");

    bool is_small = call->rpc->access == ACCESS_OPEN;
    return inflate_body(encoding, call->message,
                        is_small ? SMALL_MESSAGE_BYTES : call->api->net->limits.max_body_bytes,
                        &call->exchange->arena, &call->message, err);
}

static enum status decode(struct inference *inference, struct error *err)
{
    struct rpc_call *call = CONTAINER_OF(inference, struct rpc_call, inference);
    struct exchange *exchange = call->exchange;
    if (call->rpc->is_over_http)
        TRY(api_inflate(call->api, exchange, err));
    call->message = (struct text){exchange->body, exchange->body_bytes};
    if (exchange->is_compressed)
        TRY(inflate_message(call, err));

    /* Health and metadata work with no quota left. */
    bool is_free =
        call->rpc->decode != rpc_decode_infer && call->message.length <= SMALL_MESSAGE_BYTES;
    call->reply.arena = is_free ? &exchange->spare : &exchange->arena;
    inference->request.caller = api_caller_key(exchange);
    return call->rpc->decode(call, err);
}

/* A client that asks a decoupled model for an empty last response may look for no output in it. */
static enum status encode_last_on_stream(struct rpc_call *call, struct error *err)
{
    const struct inference *inference = &call->inference;
    bool ends_empty = false;
    if (inference->binding.cursor.model->is_decoupled)
        TRY(parameter_bool(&inference->request, "triton_enable_empty_final_response", &ends_empty,
                           err));

    TRY(rpc_encode_infer(call, ends_empty ? RESPONSE_PIECE : RESPONSE_FINAL, &call->reply, err));
    call->empty_reply.arena = inference->arena;
    return ends_empty ? rpc_encode_infer(call, RESPONSE_EMPTY, &call->empty_reply, err) : ST_OK;
}

static enum status encode(struct inference *inference, struct error *err)
{
    struct rpc_call *call = CONTAINER_OF(inference, struct rpc_call, inference);
    if (call->rpc->kind == CALL_STREAMING)
        return encode_last_on_stream(call, err);

    TRY(rpc_encode_infer(call, RESPONSE_UNARY, &call->reply, err));
    if (inference->reply_encoding)
        deflate_buffer(&call->reply, inference->reply_encoding);
    return buffer_status(&call->reply, err);
}

/* Only the id is copied. It is measured no further than it takes to tell that it is too long. */
static double encoding_ns(const struct inference *inference)
{
    const struct rpc_call *call = CONTAINER_OF(inference, struct rpc_call, inference);
    return (double)strnlen(call->id, (size_t)(2 * QUICK_NS / PROTOBUF_BYTE_NS)) * PROTOBUF_BYTE_NS;
}

static void finish(struct inference *inference, enum status status, const struct error *err)
{
    struct rpc_call *call = CONTAINER_OF(inference, struct rpc_call, inference);
    if (!api_defer_message(call->api, call->exchange, status))
        call->rpc->finish(call, status, err);
}

static enum status encode_piece(struct inference *inference, struct buffer *out, struct error *err)
{
    const struct rpc_call *call = CONTAINER_OF(inference, struct rpc_call, inference);
    return rpc_encode_infer(call, RESPONSE_PIECE, out, err);
}

static void send_piece(struct inference *inference, const struct buffer *piece)
{
    const struct rpc_call *call = CONTAINER_OF(inference, struct rpc_call, inference);
    exchange_reply(call->exchange, &(struct reply){.body = piece, .has_more = true});
}

static void note_placed(struct inference *inference)
{
    order_let_next_go(CONTAINER_OF(inference, struct rpc_call, inference)->exchange);
}

static void start(const struct api_call *routed, const struct rpc *rpc)
{
    static const struct inference_ops unary_ops = {decode, encode, encoding_ns, .finish = finish};
    static const struct inference_ops streaming_ops = {decode,
                                                       encode,
                                                       encoding_ns,
                                                       finish,
                                                       encode_piece,
                                                       .send_piece = send_piece,
                                                       .note_placed = note_placed};
    struct exchange *exchange = routed->exchange;

    struct rpc_call *call = ARENA_NEW(&exchange->spare, struct rpc_call, 1);
    if (!call) {
        struct error err;
        struct rpc_call failed = {.exchange = exchange};
        enum status status = fail_no_memory(&err);
        (rpc->kind == CALL_STREAMING ? finish_message : rpc->finish)(&failed, status, &err);
        return;
    }

    if (!exchange->context)
        access_entry_begin(&call->access_entry, &routed->api->access_log, exchange);
    if (!rpc->is_over_http && rpc->decode == rpc_decode_infer && !exchange->demand)
        access_entry_trace(&call->access_entry, exchange, NULL, rpc->path);
    call->rpc = rpc;
    call->api = routed->api;
    call->exchange = exchange;

    /* A stream can outlast its key. */
    struct error err;
    enum status status = rpc->kind == CALL_STREAMING
                             ? access_check(call->api->access, rpc->access, exchange->caller, &err)
                             : ST_OK;
    if (status != ST_OK) {
        finish_message(call, status, &err);
        return;
    }

    call->inference.ops = rpc->kind == CALL_STREAMING ? &streaming_ops : &unary_ops;
    call->inference.decoding_ns = rpc->blocks || exchange->is_compressed
                                      ? UNBOUNDED_NS
                                      : (double)exchange->body_bytes * PROTOBUF_BYTE_NS;
    if (rpc->is_over_http)
        call->inference.reply_encoding =
            encoding_choose(exchange_header(exchange, "Accept-Encoding"));
    api_start_inference(routed, &call->inference);
}

void grpc_serve_message(void *api, struct exchange *exchange)
{
    const struct rpc *rpc = find_rpc(exchange->path);
    if (rpc->finish != finish_stream_infer || !order_holds_back(api, exchange))
        start(&(struct api_call){.api = api, .exchange = exchange}, rpc);
}

void serve_infer_protobuf(const struct api_call *routed)
{
    static const struct rpc over_http = {
        .decode = rpc_decode_infer, .finish = finish_http, .is_over_http = true};
    start(routed, &over_http);
}

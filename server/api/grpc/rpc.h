/* rpc.h: one message of a gRPC call, private to this folder.
 *
 * Every message lives the life of an inference, which takes a large or compressed one off the loop.
 * Those that need no model end with decoding. */
#pragma once

#include "formats/protobuf.h"
#include "server/api/demand.h"

struct rpc_call {
    struct inference inference;
    const struct rpc *rpc;
    const struct api *api;
    struct exchange *exchange;
    struct access_entry access_entry;

    struct text message;   /* inflated */
    const char *id;        /* of an inference, once that is known */
    struct change *change; /* to the catalog, which the reply waits for */
    struct buffer reply;   /* its arena also holds the unpacked message */

    /* Optional, on a stream: one more response, which follows once the reply has gone. */
    struct buffer empty_reply;
    struct loop_message reply_sent;
};

/* Scans and unpacks the whole message. */
MUST_CHECK enum status rpc_unpack(struct rpc_call *call, const ProtobufCMessageDescriptor *type,
                                  void **out, struct error *err);

/* Gives a reference. To protobuf, an absent version is an empty one. */
static inline enum status rpc_find_model(const struct rpc_call *call, const char *name,
                                         const char *version, struct served_model **out,
                                         struct error *err)
{
    return api_acquire(call->api, call->exchange, name, *version ? version : NULL, out, err);
}

/* Any thread. Each reads the message and writes the reply. */
typedef enum status rpc_fn(struct rpc_call *call, struct error *err);

rpc_fn rpc_server_live, rpc_server_ready, rpc_server_metadata, rpc_model_ready, rpc_model_metadata,
    rpc_model_config, rpc_model_statistics, rpc_health_check, rpc_health_watch, rpc_reflect,
    rpc_repository_index;

/* Any thread. Each reads the message into the call's `change`. */
rpc_fn rpc_repository_load, rpc_repository_unload;

/* Any thread. Reads a ModelInferRequest into the inference, and finds its model if the route has
 * not. Tensors may point into the message. */
rpc_fn rpc_decode_infer;

enum response_kind {
    RESPONSE_UNARY,
    RESPONSE_PIECE, /* on a stream, with more to follow for the same request */
    RESPONSE_FINAL, /* on a stream */
    RESPONSE_EMPTY, /* likewise final, and with no outputs */
};

/* Any thread. Writes a ModelInferResponse, for a stream inside a ModelStreamInferResponse. The
 * outputs are attached, not copied. */
MUST_CHECK enum status rpc_encode_infer(const struct rpc_call *call, enum response_kind kind,
                                        struct buffer *reply, struct error *err);

/* Replaces the reply with a ModelStreamInferResponse that reports the failure. */
void rpc_encode_stream_failure(struct rpc_call *call, const struct error *failure);

/* api.h: the HTTP routes. They see exchanges, and nothing of the transport but its gauges. */
#pragma once

#include "base/macros.h"
#include "base/quota.h"
#include "server/inference.h"
#include "server/net/exchange.h"

/* Each is about 0.1 ms of work, which is when a trip to another thread starts to pay. */
#define QUICK_JSON_BYTES (32 * KIB)
#define QUICK_BODY_BYTES (512 * KIB)
#define QUICK_JSON_ELEMENTS 2048

/* One for each loop. */
struct api {
    const struct catalog *catalog;
    struct dispatcher *dispatcher;
    int max_json_depth;
    size_t max_protobuf_fields;
    size_t max_body_bytes; /* after inflating */
    bool allows_token_ids; /* on OpenAI's route */

    /* For /metrics. */
    const struct quota *quota;
    const size_t *connection_count;
};

struct handler api_handler(struct api *api);

/* The extensions of the Open Inference Protocol that work, and then NULL. */
extern const char *const api_extensions[];

/* A request that has found its route. */
struct api_call {
    struct api *api;
    struct exchange *exchange;
    struct served_model *served; /* if the route names a model */
};

bool api_has_protobuf(const struct exchange *exchange);

/* Whether the body is in a form that we read. Returns 0, or the HTTP status of a refusal. */
int api_check_format(const struct exchange *exchange, bool takes_protobuf, struct error *err);

/* Ties an inference, which has its `ops`, to the call's exchange, and starts it. */
void api_start_inference(const struct api_call *call, struct inference *inference);

/* Each route's function sees to it that the exchange gets its reply. */
void serve_live(const struct api_call *call);
void serve_ready(const struct api_call *call);
void serve_server_metadata(const struct api_call *call);
void serve_model_ready(const struct api_call *call);
void serve_model_metadata(const struct api_call *call);
void serve_infer(const struct api_call *call);
void serve_metrics(const struct api_call *call);

/* api.h: the HTTP routes. They see exchanges, and nothing of the transport but its gauges. */
#pragma once

#include "base/quota.h"
#include "server/inference.h"
#include "server/net/exchange.h"

/* One for each loop. */
struct api {
    const struct catalog *catalog;
    struct dispatcher *dispatcher;
    int max_json_depth;

    /* For /metrics. */
    const struct quota *quota;
    const size_t *connection_count;
};

struct handler api_handler(struct api *api);

/* A request that has found its route. */
struct api_call {
    struct api *api;
    struct exchange *exchange;
    struct served_model *served; /* if the route names a model */
};

/* Each route's function sees to it that the exchange gets its reply. */
void serve_live(const struct api_call *call);
void serve_ready(const struct api_call *call);
void serve_server_metadata(const struct api_call *call);
void serve_model_ready(const struct api_call *call);
void serve_model_metadata(const struct api_call *call);
void serve_infer(const struct api_call *call);
void serve_metrics(const struct api_call *call);

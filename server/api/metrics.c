/* metrics.c: /metrics, in Prometheus's text format. The nv_ names are Triton's. */
#include <inttypes.h>

#include "base/macros.h"
#include "server/api/api.h"

struct model_sample {
    struct queue_stats queue;
    uint64_t successes, failures, cancellations, request_ns;
};

struct server_sample {
    uint64_t connections, held_bytes;
};

struct metric {
    const char *name, *type;
    size_t offset; /* of its uint64_t in the sample */
    uint64_t divisor;
    const char *help;
};

#define MODEL(field) offsetof(struct model_sample, field)
static const struct metric model_metrics[] = {
    {"nv_inference_request_success", "counter", MODEL(successes), 1, "Requests that succeeded."},
    {"nv_inference_request_failure", "counter", MODEL(failures), 1,
     "Requests that failed or were refused."},
    {"nv_inference_count", "counter", MODEL(queue.items), 1,
     "Items computed; a request with a batch axis has several."},
    {"nv_inference_exec_count", "counter", MODEL(queue.batches), 1, "Batches run."},
    {"nv_inference_pending_request_count", "gauge", MODEL(queue.pending), 1,
     "Requests waiting in the queue."},
    {"nv_inference_request_duration_us", "counter", MODEL(request_ns), 1000,
     "Time from decoding to encoding, over the requests that succeeded."},
    {"nv_inference_queue_duration_us", "counter", MODEL(queue.queue_ns), 1000,
     "Time in the queue, over the requests that succeeded."},
    {"nv_inference_compute_infer_duration_us", "counter", MODEL(queue.compute_ns), 1000,
     "Time computing, over the requests that succeeded."},
    {"tensord_requests_cancelled_total", "counter", MODEL(cancellations), 1,
     "Requests whose client left before the reply."},
};

#define SERVER(field) offsetof(struct server_sample, field)
static const struct metric server_metrics[] = {
    {"tensord_open_connections", "gauge", SERVER(connections), 1,
     "Connections that count towards --max-connections."},
    {"tensord_inflight_bytes", "gauge", SERVER(held_bytes), 1,
     "Memory held by requests, which --max-inflight-bytes limits."},
};

static struct model_sample sample_model(struct served_model *served)
{
    return (struct model_sample){scheduler_stats(served->queue), served->successes,
                                 served->failures, served->cancellations, served->request_ns};
}

static void write_family(struct buffer *body, const struct metric *metric)
{
    buffer_printf(body, "# HELP %s %s\n# TYPE %s %s\n", metric->name, metric->help, metric->name,
                  metric->type);
}

static void write_value(struct buffer *body, const struct metric *metric, const void *sample)
{
    const uint64_t *value = (const void *)((const char *)sample + metric->offset);
    buffer_printf(body, " %" PRIu64 "\n", *value / metric->divisor);
}

/* A model's name holds no line break. */
static void write_labels(struct buffer *body, const char *model)
{
    buffer_append_text(body, "{model=\"");
    for (; *model; model++) {
        if (*model == '"' || *model == '\\')
            buffer_append_text(body, "\\");
        buffer_append(body, model, 1);
    }
    buffer_append_text(body, "\",version=\"" MODEL_VERSION "\"}");
}

static void write_model_metric(struct buffer *body, const struct metric *metric,
                               const struct catalog *catalog)
{
    write_family(body, metric);
    for (struct served_model *served = catalog->models; served; served = served->next) {
        struct model_sample sample = sample_model(served);
        buffer_append_text(body, metric->name);
        write_labels(body, served->name);
        write_value(body, metric, &sample);
    }
}

void serve_metrics(const struct api_call *call)
{
    const struct api *api = call->api;
    struct buffer body = {.arena = &call->exchange->spare};

    for (size_t i = 0; i < COUNT_OF(model_metrics); i++)
        write_model_metric(&body, &model_metrics[i], api->catalog);

    struct server_sample sample = {*api->connection_count, api->quota->used_bytes};
    for (size_t i = 0; i < COUNT_OF(server_metrics); i++) {
        write_family(&body, &server_metrics[i]);
        buffer_append_text(&body, server_metrics[i].name);
        write_value(&body, &server_metrics[i], &sample);
    }

    struct header type = {"Content-Type", "text/plain; version=0.0.4; charset=utf-8"};
    exchange_reply(call->exchange, &(struct reply){CODE_OK, {type}, .body = &body});
}

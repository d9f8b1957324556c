/* metrics.c: /metrics, in Prometheus's text format. The nv_ names are Triton's. */
#include <inttypes.h>

#include "base/clock.h"
#include "server/api/errand.h"

struct model_sample {
    const struct served_model *served;
    struct queue_stats queue;
    uint64_t successes, failures, cancellations, success_ns, decode_ns, encode_ns;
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
    {"nv_inference_exec_count", "counter", MODEL(queue.batch_items.count), 1, "Batches run."},
    {"nv_inference_pending_request_count", "gauge", MODEL(queue.pending), 1,
     "Requests waiting in the queue."},
    {"nv_inference_request_duration_us", "counter", MODEL(success_ns), NS_PER_US,
     "Time from decoding to encoding, over the requests that succeeded."},
    {"nv_inference_queue_duration_us", "counter", MODEL(queue.queue_ns.sum), NS_PER_US,
     "Time in the queue, over the requests that succeeded."},
    {"nv_inference_compute_input_duration_us", "counter", MODEL(decode_ns), NS_PER_US,
     "Time decoding and tokenizing, over the requests that succeeded."},
    {"nv_inference_compute_infer_duration_us", "counter", MODEL(queue.compute_ns.sum), NS_PER_US,
     "Time computing, over the requests that succeeded."},
    {"nv_inference_compute_output_duration_us", "counter", MODEL(encode_ns), NS_PER_US,
     "Time encoding, over the requests that succeeded."},
    {"tensord_requests_cancelled_total", "counter", MODEL(cancellations), 1,
     "Requests whose client left before the reply."},
};

static const struct histogram_metric {
    struct metric metric; /* its offset is that of a histogram */
    const uint64_t *bounds;
} histograms[] = {
    {{"tensord_queue_seconds", "histogram", MODEL(queue.queue_ns), NS_PER_SECOND,
      "Time in the queue, of the requests that succeeded."},
     duration_bounds_ns},
    {{"tensord_compute_seconds", "histogram", MODEL(queue.compute_ns), NS_PER_SECOND,
      "Time computing, of the requests that succeeded."},
     duration_bounds_ns},
    {{"tensord_batch_items", "histogram", MODEL(queue.batch_items), 1, "Items in a batch."},
     item_bounds},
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
    return (struct model_sample){served,
                                 scheduler_stats(served->queue),
                                 served->successes,
                                 served->failures,
                                 served->cancellations,
                                 served->success_ns,
                                 served->decode_ns,
                                 served->encode_ns};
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

/* Leaves the brace open. A model's name holds no line break. */
static void write_series(struct buffer *body, const struct metric *metric, const char *suffix,
                         const struct served_model *served)
{
    buffer_printf(body, "%s%s{model=\"", metric->name, suffix);
    for (const char *at = served->name; *at; at++) {
        if (*at == '"' || *at == '\\')
            buffer_append_text(body, "\\");
        buffer_append(body, at, 1);
    }
    buffer_printf(body, "\",version=\"%s\"", served->version_text);
}

static void write_histogram(struct buffer *body, const struct histogram_metric *kind,
                            const struct model_sample *sample)
{
    const struct metric *metric = &kind->metric;
    const struct histogram *histogram = (const void *)((const char *)sample + metric->offset);
    double divisor = (double)metric->divisor;

    uint64_t count = 0;
    for (size_t i = 0; i < HISTOGRAM_BOUNDS; i++) {
        count += histogram->buckets[i];
        write_series(body, metric, "_bucket", sample->served);
        buffer_printf(body, ",le=\"%g\"} %" PRIu64 "\n", (double)kind->bounds[i] / divisor, count);
    }

    write_series(body, metric, "_bucket", sample->served);
    buffer_printf(body, ",le=\"+Inf\"} %" PRIu64 "\n", histogram->count);
    write_series(body, metric, "_sum", sample->served);
    buffer_printf(body, "} %.15g\n", (double)histogram->sum / divisor);
    write_series(body, metric, "_count", sample->served);
    buffer_printf(body, "} %" PRIu64 "\n", histogram->count);
}

static enum status write_models(struct buffer *body, const struct survey *survey, struct error *err)
{
    struct model_sample *samples = ARENA_NEW(body->arena, struct model_sample, survey->count);
    if (!samples)
        return arena_fail(body->arena, err);

    struct model_sample *end = samples;
    for (size_t i = 0; i < survey->count; i++)
        if (survey->rows[i].served)
            *end++ = sample_model(survey->rows[i].served);

    for (size_t i = 0; i < COUNT_OF(model_metrics); i++) {
        write_family(body, &model_metrics[i]);
        for (const struct model_sample *sample = samples; sample < end; sample++) {
            write_series(body, &model_metrics[i], "", sample->served);
            buffer_append_text(body, "}");
            write_value(body, &model_metrics[i], sample);
        }
    }

    for (size_t i = 0; i < COUNT_OF(histograms); i++) {
        write_family(body, &histograms[i].metric);
        for (const struct model_sample *sample = samples; sample < end; sample++)
            write_histogram(body, &histograms[i], sample);
    }
    return ST_OK;
}

static enum status write_metrics(struct errand *errand, struct error *err)
{
    const struct api *api = errand->call.api;
    struct buffer *body = &errand->reply;
    errand->reply_type = "text/plain; version=0.0.4; charset=utf-8";

    struct server_sample sample = {api->net->connection_count, api->net->quota->used_bytes};
    for (size_t i = 0; i < COUNT_OF(server_metrics); i++) {
        write_family(body, &server_metrics[i]);
        buffer_append_text(body, server_metrics[i].name);
        write_value(body, &server_metrics[i], &sample);
    }

    struct survey survey;
    enum status status = catalog_survey(api->catalog, NULL, body->arena, &survey, err);
    if (status == ST_OK)
        status = write_models(body, &survey, err);
    survey_fini(&survey);
    return status;
}

void serve_metrics(const struct api_call *call)
{
    errand_run(call, write_metrics);
}

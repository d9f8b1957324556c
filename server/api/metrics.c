/* metrics.c: /metrics, in Prometheus's text format.
 *
 * The nv_ names are Triton's, and break Prometheus's conventions. With ?names=prometheus each gives
 * way to one that keeps them. The vllm: names, which gateways route by, break them too, and are
 * then left out. */
#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "kernels/ops.h"
#include "models/generation/model.h"
#include "server/api/control.h"
#include "server/api/router.h"

struct model_sample {
    const struct served_model *served;
    struct queue_stats queue;
    uint64_t successes, failures, reasons[FAILURE_REASON_COUNT], success_ns, decode_ns, encode_ns;

    bool generates;
    struct generator_stats generator;
};

struct server_sample {
    uint64_t connections, held_bytes, limit_bytes, lost_log_lines, failed_loads;
    uint64_t model_bytes, evictions;
    struct exporter_stats spans;
    uint64_t sequences, sequence_bytes;
};

struct device_sample {
    struct device_stats stats;
    uint64_t is_lost;
};

struct metric {
    const char *name, *type;
    size_t offset; /* of its uint64_t in the sample */
    uint64_t divisor;
    const char *help;
};

#define MODEL(field) offsetof(struct model_sample, field)
static const struct model_metric {
    const char *tritons_name; /* or NULL. Under it, a time is in whole microseconds */
    struct metric metric;     /* with no name if a histogram holds the same */
    bool tritons_has_reasons; /* under that name, it has a series for each reason of failure */
} model_metrics[] = {
    {"nv_inference_request_success", .metric = {"tensord_requests_succeeded_total", "counter",
                                                MODEL(successes), 1, "Requests that succeeded."}},
    {"nv_inference_request_failure",
     .metric = {"tensord_requests_failed_total", "counter", MODEL(failures), 1,
                "Requests that failed or were refused."},
     .tritons_has_reasons = true},
    {"nv_inference_count", .metric = {"tensord_items_total", "counter", MODEL(queue.items), 1,
                                      "Items computed; a request with a batch axis has several."}},
    {"nv_inference_exec_count",
     .metric = {NULL, "counter", MODEL(queue.batch_items.count), 1, "Batches run."}},
    {"nv_inference_pending_request_count",
     .metric = {"tensord_queued_requests", "gauge", MODEL(queue.pending), 1,
                "Requests waiting in the queue."}},
    {NULL, .metric = {"tensord_running_requests", "gauge", MODEL(queue.running), 1,
                      "Requests that have left the queue, and have more to compute."}},
    {"nv_inference_request_duration_us",
     .metric = {"tensord_request_seconds_total", "counter", MODEL(success_ns), NS_PER_SECOND,
                "Time from decoding to encoding, over the requests that succeeded."}},
    {"nv_inference_queue_duration_us",
     .metric = {NULL, "counter", MODEL(queue.queue_ns.sum), NS_PER_SECOND,
                "Time in the queue, over the requests that succeeded."}},
    {"nv_inference_compute_input_duration_us",
     .metric = {"tensord_decode_seconds_total", "counter", MODEL(decode_ns), NS_PER_SECOND,
                "Time decoding and tokenizing, over the requests that succeeded."}},
    {"nv_inference_compute_infer_duration_us",
     .metric = {NULL, "counter", MODEL(queue.compute_ns.sum), NS_PER_SECOND,
                "Time computing, over the requests that succeeded."}},
    {"nv_inference_compute_output_duration_us",
     .metric = {"tensord_encode_seconds_total", "counter", MODEL(encode_ns), NS_PER_SECOND,
                "Time encoding, over the requests that succeeded."}},
    {NULL,
     .metric = {"tensord_requests_cancelled_total", "counter", MODEL(reasons[FAILURE_CANCELED]), 1,
                "Requests whose client left before the reply."}},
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

/* Only generators have these. */
#define GENERATOR(field) MODEL(generator.field)
static const struct metric generator_metrics[] = {
    {"tensord_prompt_tokens_total", "counter", GENERATOR(prompt_tokens), 1, "Tokens of prompts."},
    {"tensord_cached_tokens_total", "counter", GENERATOR(cached_tokens), 1,
     "Tokens of prompts that were found in the key/value cache."},
    {"tensord_output_tokens_total", "counter", GENERATOR(output_tokens), 1, "Tokens generated."},
    {"tensord_drafted_tokens_total", "counter", GENERATOR(drafted_tokens), 1,
     "Tokens that speculation has guessed."},
    {"tensord_accepted_tokens_total", "counter", GENERATOR(accepted_tokens), 1,
     "Guessed tokens that were right."},
    {"tensord_preemptions_total", "counter", GENERATOR(preemptions), 1,
     "Times that a sequence gave up its pages of the cache, to be computed again."},
    {"tensord_running_sequences", "gauge", GENERATOR(running_sequences), 1,
     "Sequences that have pages of the cache."},
    {"tensord_waiting_sequences", "gauge", GENERATOR(waiting_sequences), 1,
     "Sequences that wait for pages of the cache."},
    {"tensord_kv_cache_used_bytes", "gauge", GENERATOR(cache_used_bytes), 1,
     "Key/value cache that running sequences hold."},
    {"tensord_kv_cache_idle_bytes", "gauge", GENERATOR(cache_idle_bytes), 1,
     "Key/value cache that is kept for later prompts."},
    {"tensord_max_kv_cache_bytes", "gauge", GENERATOR(cache_limit_bytes), 1,
     "The limit of both together, which --kv-cache-bytes sets."},
};

static const struct histogram_metric generator_histograms[] = {
    {{"tensord_time_to_first_token_seconds", "histogram", GENERATOR(first_token_ns), NS_PER_SECOND,
      "Time from a request's start to its first token."},
     duration_bounds_ns},
    {{"tensord_time_between_tokens_seconds", "histogram", GENERATOR(between_tokens_ns),
      NS_PER_SECOND, "Time from one token of a sequence to the next."},
     duration_bounds_ns},
};

#define SERVER(field) offsetof(struct server_sample, field)
static const struct metric server_metrics[] = {
    {"tensord_open_connections", "gauge", SERVER(connections), 1,
     "Connections that count towards --max-connections."},
    {"tensord_inflight_bytes", "gauge", SERVER(held_bytes), 1,
     "Memory held by requests, which --max-inflight-bytes limits."},
    {"tensord_max_inflight_bytes", "gauge", SERVER(limit_bytes), 1, "That limit."},
    {"tensord_log_lines_dropped_total", "counter", SERVER(lost_log_lines), 1,
     "Lines of the log that were dropped, or could not be written."},
    {"tensord_failed_loads", "gauge", SERVER(failed_loads), 1,
     "Models or versions whose last load failed, also if an older copy serves on."},
    {"tensord_model_bytes", "gauge", SERVER(model_bytes), 1,
     "What the loaded models count against --memory-budget."},
    {"tensord_evictions_total", "counter", SERVER(evictions), 1,
     "Models that were unloaded to make room for another."},
    {"tensord_spans_exported_total", "counter", SERVER(spans.exported_spans), 1,
     "Spans that the OpenTelemetry collector has taken."},
    {"tensord_spans_dropped_total", "counter", SERVER(spans.dropped_spans), 1,
     "Spans that found the queue full, or that the collector did not take."},
    {"tensord_stateful_sequences", "gauge", SERVER(sequences), 1,
     "Live sequences of the models that have sequence_batching."},
    {"tensord_stateful_sequence_bytes", "gauge", SERVER(sequence_bytes), 1,
     "Memory held by their states, which --max-sequence-bytes limits."},
};

#define DEVICE(field) offsetof(struct device_sample, field)
static const struct metric device_metrics[] = {
    {"tensord_device_lost", "gauge", DEVICE(is_lost), 1, "1 if the device has failed for good."},
    {"tensord_device_batches_total", "counter", DEVICE(stats.batches), 1, "Batches that it ran."},
    {"tensord_device_busy_seconds_total", "counter", DEVICE(stats.busy_ns), NS_PER_SECOND,
     "Time running batches, summed over its streams."},
};

static struct model_sample sample_model(struct served_model *served)
{
    struct model_sample sample = {
        .served = served,
        .queue = scheduler_stats(served->queue),
        .successes = served->successes,
        .failures = served_failures(served),
        .success_ns = served->success_ns,
        .decode_ns = served->decode_ns,
        .encode_ns = served->encode_ns,
    };
    for (int reason = 0; reason < FAILURE_REASON_COUNT; reason++)
        sample.reasons[reason] = served->failures[reason];

    struct model *generator = model_as_generator(served->model);
    sample.generates = generator != NULL;
    if (generator)
        sample.generator = generator_stats(generator);
    return sample;
}

static void write_family(struct buffer *body, const struct metric *metric)
{
    buffer_printf(body, "# HELP %s %s\n# TYPE %s %s\n", metric->name, metric->help, metric->name,
                  metric->type);
}

static void write_value(struct buffer *body, const struct metric *metric, const void *sample)
{
    const uint64_t *value = (const void *)((const char *)sample + metric->offset);
    buffer_printf(body, " %" PRIu64, *value / metric->divisor);
    if (metric->divisor == NS_PER_SECOND)
        buffer_printf(body, ".%09" PRIu64, *value % metric->divisor);
    buffer_append_text(body, "\n");
}

/* The text holds no line break. */
static void write_label_value(struct buffer *body, const char *text)
{
    buffer_append_text(body, "=\"");
    for (const char *at = text; *at; at++) {
        if (*at == '"' || *at == '\\')
            buffer_append_text(body, "\\");
        buffer_append(body, at, 1);
    }
    buffer_append_text(body, "\"");
}

/* Leaves the brace open. */
static void write_series(struct buffer *body, const struct metric *metric, const char *suffix,
                         const struct served_model *served)
{
    buffer_printf(body, "%s%s{model", metric->name, suffix);
    write_label_value(body, served->name);
    buffer_printf(body, ",version=\"%s\"", served->version_text);

    const Inference__ModelConfig *config = &served->config.message;
    for (size_t i = 0; i < config->n_metric_tags; i++) {
        buffer_printf(body, ",_%s", config->metric_tags[i]->key);
        write_label_value(body, config->metric_tags[i]->value);
    }
}

static void write_reasons(struct buffer *body, const struct metric *metric,
                          const struct model_sample *sample)
{
    static const char *const names[FAILURE_REASON_COUNT] = {
        [FAILURE_REJECTED] = "REJECTED",
        [FAILURE_CANCELED] = "CANCELED",
        [FAILURE_BACKEND] = "BACKEND",
        [FAILURE_OTHER] = "OTHER",
    };
    for (int reason = 0; reason < FAILURE_REASON_COUNT; reason++) {
        write_series(body, metric, "", sample->served);
        buffer_printf(body, ",reason=\"%s\"} %" PRIu64 "\n", names[reason],
                      sample->reasons[reason]);
    }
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

static void write_model_value(struct buffer *body, const struct metric *metric,
                              const struct model_sample *sample)
{
    write_series(body, metric, "", sample->served);
    buffer_append_text(body, "}");
    write_value(body, metric, sample);
}

static void write_generators(struct buffer *body, const struct model_sample *samples,
                             const struct model_sample *end)
{
    for (size_t i = 0; i < COUNT_OF(generator_metrics); i++) {
        write_family(body, &generator_metrics[i]);
        for (const struct model_sample *sample = samples; sample < end; sample++)
            if (sample->generates)
                write_model_value(body, &generator_metrics[i], sample);
    }

    for (size_t i = 0; i < COUNT_OF(generator_histograms); i++) {
        write_family(body, &generator_histograms[i].metric);
        for (const struct model_sample *sample = samples; sample < end; sample++)
            if (sample->generates)
                write_histogram(body, &generator_histograms[i], sample);
    }
}

static void write_gauge(struct buffer *body, const char *name, const char *labels, double value,
                        const char *help)
{
    write_family(body, &(struct metric){name, "gauge", .help = help});
    buffer_printf(body, "%s%s %.9g\n", name, labels, value);
}

/* What the endpoint picker of Kubernetes' Gateway API Inference Extension reads unless it is told
 * otherwise. It takes only the first series of each, so that one stands for all the models. */
static void write_for_gateways(struct buffer *body, const struct model_sample *samples,
                               const struct model_sample *end)
{
    uint64_t waiting = 0, running = 0, pages = UINT64_MAX;
    double usage = 0;
    for (const struct model_sample *sample = samples; sample < end; sample++) {
        const struct generator_stats *stats = &sample->generator;
        waiting += sample->queue.pending;
        running += sample->queue.running;
        if (sample->generates) {
            usage = MAX(usage, (double)stats->cache_used_bytes / (double)stats->cache_limit_bytes);
            pages = MIN(pages, stats->cache_limit_pages);
        }
    }

    write_gauge(body, "vllm:num_requests_waiting", "", (double)waiting,
                "Requests in the queues of all models.");
    write_gauge(body, "vllm:num_requests_running", "", (double)running,
                "Requests of all models that have left the queue, and have more to compute.");
    write_gauge(body, "vllm:kv_cache_usage_perc", "", usage,
                "The share of the fullest key/value cache that is in use, from 0 to 1.");
    if (pages == UINT64_MAX)
        return;

    char labels[80];
    snprintf(labels, sizeof labels, "{block_size=\"%d\",num_gpu_blocks=\"%" PRIu64 "\"}",
             PAGE_TOKENS, pages);
    write_gauge(body, "vllm:cache_config_info", labels, 1,
                "The tokens in a page, and the pages of the smallest key/value cache.");
}

static struct metric as_named(const struct model_metric *row, bool has_tritons_names)
{
    struct metric metric = row->metric;
    if (has_tritons_names && row->tritons_name) {
        metric.name = row->tritons_name;
        metric.divisor = MIN(metric.divisor, NS_PER_US);
    }
    return metric;
}

static enum status write_models(struct buffer *body, const struct survey *survey,
                                bool has_tritons_names, struct error *err)
{
    struct model_sample *samples = ARENA_NEW(body->arena, struct model_sample, survey->count);
    if (!samples)
        return arena_fail(body->arena, err);

    struct model_sample *end = samples;
    for (size_t i = 0; i < survey->count; i++)
        if (survey->rows[i].served)
            *end++ = sample_model(survey->rows[i].served);

    for (size_t i = 0; i < COUNT_OF(model_metrics); i++) {
        struct metric metric = as_named(&model_metrics[i], has_tritons_names);
        if (!metric.name)
            continue;

        write_family(body, &metric);
        for (const struct model_sample *sample = samples; sample < end; sample++) {
            if (has_tritons_names && model_metrics[i].tritons_has_reasons)
                write_reasons(body, &metric, sample);
            else
                write_model_value(body, &metric, sample);
        }
    }

    for (size_t i = 0; i < COUNT_OF(histograms); i++) {
        write_family(body, &histograms[i].metric);
        for (const struct model_sample *sample = samples; sample < end; sample++)
            write_histogram(body, &histograms[i], sample);
    }
    write_generators(body, samples, end);
    if (has_tritons_names)
        write_for_gateways(body, samples, end);
    return ST_OK;
}

static void write_server(struct buffer *body, const struct api *api, const struct survey *survey)
{
    const struct net *net = api->net;
    struct sequence_usage sequences = sequences_usage(&api->catalog->sequences);
    struct server_sample sample = {net_count_connections(net),
                                   net->quota->used_bytes,
                                   net->quota->limit_bytes,
                                   log_lost_lines(),
                                   .spans = exporter_stats(api->access_log.tracer.exporter),
                                   .sequences = sequences.count,
                                   .sequence_bytes = sequences.bytes,
                                   .model_bytes = api->catalog->serving.model_bytes,
                                   .evictions = api->catalog->eviction_count};
    for (const struct survey_row *row = survey->rows; row < survey->rows + survey->count; row++)
        sample.failed_loads += *row->reason && strcmp(row->reason, UNLOADED) != 0;

    for (size_t i = 0; i < COUNT_OF(server_metrics); i++) {
        write_family(body, &server_metrics[i]);
        buffer_append_text(body, server_metrics[i].name);
        write_value(body, &server_metrics[i], &sample);
    }
}

static void write_devices(struct buffer *body, const struct serving *serving)
{
    const struct device_set *set = serving->config.devices;
    struct device_sample samples[MAX_DEVICES];
    for (size_t at = 0; at < set->count; at++)
        samples[at] =
            (struct device_sample){scheduler_device_stats(serving->scheduler, set->serving[at]),
                                   set->serving[at]->is_lost};

    for (size_t i = 0; i < COUNT_OF(device_metrics); i++) {
        write_family(body, &device_metrics[i]);
        for (size_t at = 0; at < set->count; at++) {
            buffer_printf(body, "%s{device=\"%s\"}", device_metrics[i].name,
                          set->serving[at]->name);
            write_value(body, &device_metrics[i], &samples[at]);
        }
    }
}

static enum status read_naming(struct exchange *exchange, bool *has_tritons_names,
                               struct error *err)
{
    const char *names;
    TRY(query_find(exchange->query, "names", &exchange->spare, &names, err));
    *has_tritons_names = !names || strcmp(names, "triton") == 0;
    if (*has_tritons_names || strcmp(names, "prometheus") == 0)
        return ST_OK;
    return fail(err, ST_INVALID, "names must be triton or prometheus, not '%.40s'", names);
}

static enum status write_metrics(struct control_request *control, struct error *err)
{
    bool has_tritons_names;
    TRY(read_naming(control->call.exchange, &has_tritons_names, err));

    const struct api *api = control->call.api;
    struct buffer *body = &control->reply;
    control->reply_type = "text/plain; version=0.0.4; charset=utf-8";

    struct survey survey;
    enum status status = catalog_survey(api->catalog, NULL, body->arena, &survey, err);
    if (status == ST_OK) {
        write_server(body, api, &survey);
        write_devices(body, &api->catalog->serving);
        status = write_models(body, &survey, has_tritons_names, err);
    }
    survey_fini(&survey);
    return status;
}

void serve_metrics(const struct api_call *call)
{
    control_run(call, write_metrics);
}

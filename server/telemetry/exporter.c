#include "server/telemetry/exporter.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/macros.h"
#include "base/thread.h"
#include "server/telemetry/collector.h"
#include "server/telemetry/otlp.h"

#define NEVER UINT64_MAX
#define FIRST_BACKOFF_NS (UINT64_C(250) * NS_PER_MS)
#define LONGEST_BACKOFF_NS (UINT64_C(8) * NS_PER_SECOND)
#define LAST_FLUSH_NS (UINT64_C(2) * NS_PER_SECOND)
#define WARNING_INTERVAL_NS (UINT64_C(60) * NS_PER_SECOND)

struct exporter {
    struct arena arena; /* holds the settings */
    struct telemetry_settings settings;
    atomic_uint_least64_t exported_spans, dropped_spans;

    /* The thread's own. */
    pthread_t thread;
    struct collector *collector;
    uint64_t next_warning_ns;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t has_news;
    struct request_trace *head, **tail;
    size_t queued_spans;
    atomic_uint_least64_t give_up_ns; /* NEVER until the end; also read with no lock */
};

static size_t count_spans(const struct request_trace *trace)
{
    return 1 + trace->span_count;
}

void exporter_submit(struct exporter *exporter, const struct request_trace *trace)
{
    size_t count = count_spans(trace), size_bytes = request_trace_bytes(trace->span_count);
    struct request_trace *copy = malloc(size_bytes);
    if (copy) {
        memcpy(copy, trace, size_bytes);
        copy->next = NULL;
    }

    pthread_mutex_lock(&exporter->lock);
    size_t before = exporter->queued_spans, full_batch = exporter->settings.max_batch_spans;
    bool is_taken = copy && before + count <= exporter->settings.max_queue_spans;
    if (is_taken) {
        *exporter->tail = copy;
        exporter->tail = &copy->next;
        exporter->queued_spans += count;
    }
    pthread_mutex_unlock(&exporter->lock);

    if (!is_taken) {
        exporter->dropped_spans += count;
        free(copy);
    } else if (before == 0 || (before < full_batch && before + count >= full_batch)) {
        pthread_cond_signal(&exporter->has_news);
    }
}

/* The thread */

static bool is_ending(const struct exporter *exporter)
{
    return exporter->give_up_ns != NEVER;
}

/* With the lock held. It may return early. */
static void sleep_until(struct exporter *exporter, uint64_t ns)
{
    struct timespec wake = {(time_t)(ns / NS_PER_SECOND), (long)(ns % NS_PER_SECOND)};
    if (ns == NEVER)
        pthread_cond_wait(&exporter->has_news, &exporter->lock);
    else
        pthread_cond_clockwait(&exporter->has_news, &exporter->lock, CLOCK_MONOTONIC, &wake);
}

/* When the next batch should leave. */
static uint64_t due_ns(const struct exporter *exporter)
{
    if (is_ending(exporter) || exporter->queued_spans >= exporter->settings.max_batch_spans)
        return 0;
    return exporter->head ? exporter->head->end_ns + exporter->settings.delay_ms * NS_PER_MS
                          : NEVER;
}

/* Takes whole traces, and at least one. NULL once there will be no more. */
static struct request_trace *await_batch(struct exporter *exporter, size_t *span_count)
{
    pthread_mutex_lock(&exporter->lock);
    while (clock_now_ns() < due_ns(exporter))
        sleep_until(exporter, due_ns(exporter));

    struct request_trace *batch = exporter->head, **end = &batch;
    for (*span_count = 0; *end; end = &(*end)->next) {
        if (*end != batch && *span_count + count_spans(*end) > exporter->settings.max_batch_spans)
            break;
        *span_count += count_spans(*end);
    }

    exporter->queued_spans -= *span_count;
    exporter->head = *end;
    *end = NULL;
    if (!exporter->head)
        exporter->tail = &exporter->head;
    pthread_mutex_unlock(&exporter->lock);
    return batch;
}

static void warn(struct exporter *exporter, const struct error *err)
{
    if (clock_now_ns() < exporter->next_warning_ns)
        return;
    exporter->next_warning_ns = clock_now_ns() + WARNING_INTERVAL_NS;
    log_warning("cannot export spans: %s", err->text);
}

static void pause_until(struct exporter *exporter, uint64_t ns)
{
    pthread_mutex_lock(&exporter->lock);
    while (!is_ending(exporter) && clock_now_ns() < ns)
        sleep_until(exporter, ns);
    pthread_mutex_unlock(&exporter->lock);
}

static enum status send_with_retries(struct exporter *exporter, struct text body,
                                     struct collector_reply *reply, struct error *err)
{
    uint64_t deadline_ns = clock_now_ns() + exporter->settings.export_timeout_ms * NS_PER_MS;
    for (uint64_t backoff_ns = FIRST_BACKOFF_NS;;
         backoff_ns = MIN(2 * backoff_ns, LONGEST_BACKOFF_NS)) {
        enum status status = collector_send(exporter->collector, body, reply, err);
        if (status != ST_UNAVAILABLE || is_ending(exporter))
            return status;

        /* The clock's low digits keep many daemons from coming back at one moment. */
        uint64_t now_ns = clock_now_ns(), jitter_ns = backoff_ns / 2048 * (now_ns % 1024);
        uint64_t retry_ns = now_ns + MAX(backoff_ns, reply->retry_after_ms * NS_PER_MS) + jitter_ns;
        if (retry_ns >= deadline_ns)
            return status;
        warn(exporter, err);
        pause_until(exporter, retry_ns);
    }
}

/* `*lost_count` comes as the batch's spans, and leaves as those that the collector did not take. */
static enum status export_batch(struct exporter *exporter, struct request_trace *batch,
                                struct arena *arena, size_t *lost_count, struct error *err)
{
    if (clock_now_ns() >= exporter->give_up_ns)
        return fail(err, ST_EXPIRED, "the daemon is stopping, and the collector is too slow");

    struct buffer message = {.arena = arena};
    struct text body;
    struct collector_reply reply;
    TRY(otlp_write_request(&message, &exporter->settings.resource, batch, err));
    TRY(collector_make_body(exporter->collector, &message, &body, err));
    TRY(send_with_retries(exporter, body, &reply, err));

    uint64_t rejected = otlp_count_rejected(reply.message, arena);
    *lost_count = MIN(*lost_count, rejected);
    return rejected == 0 ? ST_OK
                         : fail(err, ST_INVALID, "the collector rejected %" PRIu64, rejected);
}

static void *run(void *argument)
{
    struct exporter *exporter = argument;
    size_t span_count;
    for (struct request_trace *batch; (batch = await_batch(exporter, &span_count));) {
        struct arena arena = {0};
        struct error err;
        size_t lost_count = span_count;
        if (export_batch(exporter, batch, &arena, &lost_count, &err) != ST_OK)
            warn(exporter, &err);
        exporter->exported_spans += span_count - lost_count;
        exporter->dropped_spans += lost_count;

        arena_fini(&arena);
        for (struct request_trace *next; batch; batch = next) {
            next = batch->next;
            free(batch);
        }
    }
    return NULL;
}

/* Its life */

static void release(struct exporter *exporter)
{
    collector_destroy(exporter->collector);
    pthread_cond_destroy(&exporter->has_news);
    pthread_mutex_destroy(&exporter->lock);
    arena_fini(&exporter->arena);
    free(exporter);
}

static enum status start(struct exporter *exporter, struct error *err)
{
    const struct telemetry_settings *settings = &exporter->settings;
    TRY(collector_create(&settings->collector, &exporter->give_up_ns, &exporter->collector, err));
    TRY(thread_start(&exporter->thread, "exporter", run, exporter, err));
    log_info("tracing %g%% of requests%s, to a collector over %s", 100 * settings->sampling.ratio,
             settings->sampling.follows_parent ? " or as their callers say" : "",
             settings->collector.is_grpc ? "gRPC" : "HTTP");
    return ST_OK;
}

enum status exporter_create(char *const *variables, struct exporter **out, struct error *err)
{
    *out = NULL;
    struct exporter *exporter = calloc(1, sizeof *exporter);
    if (!exporter)
        return fail_no_memory(err);

    pthread_mutex_init(&exporter->lock, NULL);
    pthread_cond_init(&exporter->has_news, NULL);
    exporter->tail = &exporter->head;
    exporter->give_up_ns = NEVER;

    enum status status =
        telemetry_settings_read(variables, &exporter->arena, &exporter->settings, err);
    if (status == ST_OK && exporter->settings.collector.url &&
        (status = start(exporter, err)) == ST_OK)
        *out = exporter;
    else
        release(exporter);
    return status;
}

void exporter_destroy(struct exporter *exporter)
{
    if (!exporter)
        return;

    pthread_mutex_lock(&exporter->lock);
    exporter->give_up_ns = clock_now_ns() + LAST_FLUSH_NS;
    pthread_cond_signal(&exporter->has_news);
    pthread_mutex_unlock(&exporter->lock);
    pthread_join(exporter->thread, NULL);
    release(exporter);
}

const struct trace_sampling *exporter_sampling(const struct exporter *exporter)
{
    return &exporter->settings.sampling;
}

struct exporter_stats exporter_stats(const struct exporter *exporter)
{
    if (!exporter)
        return (struct exporter_stats){0};
    return (struct exporter_stats){exporter->exported_spans, exporter->dropped_spans};
}

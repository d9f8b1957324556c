#include "server/telemetry/request_trace.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/macros.h"

static struct traced_span *add(struct request_trace *trace, struct traced_span span)
{
    if (trace->span_count == MAX_TRACED_SPANS) {
        trace->omitted_count++;
        return NULL;
    }
    trace->spans[trace->span_count] = span;
    return &trace->spans[trace->span_count++];
}

static struct traced_span *latest_at_depth(struct request_trace *trace, bool is_nested)
{
    size_t count = trace->omitted_count > 0 ? 0 : trace->span_count;
    while (count > 0 && !is_nested && trace->spans[count - 1].is_nested)
        count--;
    bool is_found = count > 0 && trace->spans[count - 1].is_nested == is_nested;
    return is_found ? &trace->spans[count - 1] : NULL;
}

struct traced_span *request_trace_open(struct request_trace *trace, const char *name,
                                       bool is_nested, uint64_t start_ns)
{
    struct traced_span *latest = latest_at_depth(trace, is_nested);
    if (latest && strcmp(latest->name, name) == 0)
        return latest;
    return add(trace, (struct traced_span){name, is_nested, .start_ns = start_ns});
}

void traced_span_close(struct traced_span *span)
{
    if (span)
        span->end_ns = clock_now_ns();
}

void request_trace_add_job(struct request_trace *trace, const char *model, uint64_t submitted_ns,
                           const struct batch_log *batches)
{
    uint64_t started_ns = batches->count > 0 ? batches->start_ns : clock_now_ns();
    struct traced_span span = {"queue", .start_ns = submitted_ns, .end_ns = started_ns};
    snprintf(span.model, sizeof span.model, "%s", model);
    add(trace, span);
    if (batches->count == 0)
        return;

    span.name = "compute";
    span.start_ns = started_ns;
    span.end_ns = batches->end_ns;
    span.batch_count = batches->count;
    span.busy_ns = batches->busy_ns;
    add(trace, span);

    /* Batches leave half of the room to the later jobs and stages of a long request. */
    for (size_t i = 0;
         i < MIN(batches->count, LOGGED_BATCHES) && trace->span_count < MAX_TRACED_SPANS / 2; i++) {
        struct batch_record batch = batches->first[i];
        add(trace,
            (struct traced_span){"batch", true, batch.start_ns, batch.end_ns, .batch = batch});
    }
}

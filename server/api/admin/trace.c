/* trace.c: GET /admin/trace, which records for a while and answers in the Trace Event Format.
 *
 * Streams are the threads of one process, and requests are asynchronous events of another. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "formats/json/writer.h"
#include "server/api/admin/routes.h"
#include "server/api/errand.h"
#include "server/api/reply.h"
#include "server/api/router.h"

#define MAX_SECONDS 60
#define MAX_SPANS 262144

/* How soon a recording notices that its client has left, or that the server stops. */
#define TICK_MS 20

enum {
    PROCESS_STREAMS = 1,
    PROCESS_REQUESTS = 2,
};

struct recording {
    struct api_call call;
    uv_timer_t tick;
    uint64_t start_ns, end_ns;
    struct span *spans;
    size_t span_count; /* also of those that did not fit */
};

/* Writing */

static void write_event(struct buffer *body, const struct span *span, char phase, uint64_t at_ns,
                        uint64_t origin_ns)
{
    static const char *const categories[] = {"request", "request", "batch", "step"};
    buffer_printf(body, ",\n{\"ph\":\"%c\",\"cat\":\"%s\",\"ts\":%.3f,\"name\":", phase,
                  categories[span->kind], (double)(at_ns - origin_ns) / NS_PER_US);
    json_write_string(body, span->name);

    if (phase == 'X')
        buffer_printf(body, ",\"dur\":%.3f,\"pid\":%d,\"tid\":%" PRIu32,
                      (double)(span->end_ns - at_ns) / NS_PER_US, PROCESS_STREAMS, span->track + 1);
    else
        buffer_printf(body, ",\"pid\":%d,\"tid\":0,\"id\":%" PRIu32, PROCESS_REQUESTS, span->track);

    if (phase != 'e' && *span->detail) {
        buffer_append_text(body, ",\"args\":{\"detail\":");
        json_write_string(body, span->detail);
        buffer_append_text(body, "}");
    }
    buffer_append_text(body, "}");
}

static void write_names(struct buffer *body, struct scheduler *scheduler)
{
#define NAMING(what) "{\"ph\":\"M\",\"name\":\"" what "_name\",\"pid\":%d,"
    buffer_printf(body, NAMING("process") "\"args\":{\"name\":\"streams\"}},\n", PROCESS_STREAMS);
    buffer_printf(body, NAMING("process") "\"args\":{\"name\":\"requests\"}}", PROCESS_REQUESTS);

    const struct device *device;
    for (uint32_t i = 0; (device = scheduler_stream_device(scheduler, i)); i++)
        buffer_printf(body,
                      ",\n" NAMING("thread") "\"tid\":%" PRIu32 ",\"args\":{\"name\":\"%s\"}}",
                      PROCESS_STREAMS, i + 1, device->name);
}

static enum status write_trace(struct errand *errand, struct error *err)
{
    (void)err;
    const struct recording *recording = errand->call.context;
    const struct span *spans = recording->spans;
    size_t count = MIN(recording->span_count, MAX_SPANS);

    /* What was under way when the recording began is shown whole. */
    uint64_t origin_ns = recording->start_ns;
    for (size_t i = 0; i < count; i++)
        origin_ns = MIN(origin_ns, spans[i].start_ns);

    struct buffer *body = &errand->reply;
    buffer_append_text(body, "{\"traceEvents\":[\n");
    write_names(body, errand->call.api->catalog->serving.scheduler);
    for (const struct span *span = spans; span < spans + count; span++) {
        bool is_on_a_stream = span->kind == SPAN_BATCH || span->kind == SPAN_STEP;
        write_event(body, span, is_on_a_stream ? 'X' : 'b', span->start_ns, origin_ns);
        if (!is_on_a_stream)
            write_event(body, span, 'e', span->end_ns, origin_ns);
    }
    buffer_printf(body, "\n],\"displayTimeUnit\":\"ms\",\"otherData\":{\"dropped_spans\":%zu}}\n",
                  recording->span_count - count);
    return ST_OK;
}

/* Recording */

static void on_closed(uv_handle_t *tick)
{
    const struct recording *recording = CONTAINER_OF(tick, struct recording, tick);
    errand_run_off_loop(&recording->call, write_trace);
}

static void on_tick(uv_timer_t *tick)
{
    struct recording *recording = CONTAINER_OF(tick, struct recording, tick);
    const struct api *api = recording->call.api;
    if (clock_now_ns() < recording->end_ns && !api->net->is_draining)
        return;

    recording->span_count = trace_stop(api->dispatcher->trace);
    uv_close((uv_handle_t *)tick, on_closed);
}

static void on_cancel(void *recording)
{
    ((struct recording *)recording)->end_ns = 0;
}

static enum status read_seconds(struct exchange *exchange, double *seconds, struct error *err)
{
    const char *text;
    char *end;
    TRY(query_find(exchange->query, "seconds", &exchange->spare, &text, err));
    *seconds = strtod(text ? text : "1", &end);
    if (*end || !(*seconds > 0 && *seconds <= MAX_SECONDS))
        return fail(err, ST_INVALID, "seconds must be above 0 and at most %d, not '%.40s'",
                    MAX_SECONDS, text);
    return ST_OK;
}

static enum status start(const struct api_call *call, struct error *err)
{
    struct exchange *exchange = call->exchange;
    double seconds;
    TRY(read_seconds(exchange, &seconds, err));

    struct recording *recording = ARENA_NEW(&exchange->arena, struct recording, 1);
    if (!recording ||
        !(recording->spans = arena_alloc(&exchange->arena, MAX_SPANS * sizeof(struct span))))
        return arena_fail(&exchange->arena, err);

    recording->call = *call;
    recording->call.context = recording;
    recording->start_ns = clock_now_ns();
    recording->end_ns = recording->start_ns + (uint64_t)(seconds * NS_PER_SECOND);
    if (!trace_start(call->api->dispatcher->trace, recording->spans, MAX_SPANS))
        return fail(err, ST_UNAVAILABLE, "another trace is being recorded");

    log_info("tracing for %g s", seconds);
    exchange->on_cancel = on_cancel;
    exchange->cancel_context = recording;
    uv_timer_init(call->api->net->loop, &recording->tick);
    uv_timer_start(&recording->tick, on_tick, TICK_MS, TICK_MS);
    return ST_OK;
}

void serve_admin_trace(const struct api_call *call)
{
    struct error err;
    enum status status = start(call, &err);
    if (status != ST_OK)
        reply_error(call->exchange, status_http(status), err.text);
}

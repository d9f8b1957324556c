/* trace.c: GET /admin/trace, which records for a while and answers in the Trace Event Format.
 *
 * Streams are the threads of one process, and requests are asynchronous events of another. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "formats/json/writer.h"
#include "server/api/admin/routes.h"
#include "server/api/control.h"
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

struct trace_request {
    struct api_call call;
    uv_timer_t tick;
    uint64_t start_ns, end_ns;
    struct span *spans;
    size_t span_count; /* also of those that did not fit */
};

/* Writing */

static void write_argument(struct json_writer *json, const char *key, const char *value)
{
    json_begin_object(json, "args");
    json_write_string(json, key, value);
    json_end_object(json);
}

static void write_event(struct json_writer *json, const struct span *span, char phase,
                        uint64_t at_ns, uint64_t origin_ns)
{
    static const char *const categories[] = {"request", "request", "batch", "step"};
    json_begin_object(json, NULL);
    json_write_text(json, "ph", (struct text){&phase, 1});
    json_write_string(json, "cat", categories[span->kind]);
    json_write_rounded(json, "ts", (double)(at_ns - origin_ns) / NS_PER_US);
    json_write_string(json, "name", span->name);

    if (phase == 'X') {
        json_write_rounded(json, "dur", (double)(span->end_ns - at_ns) / NS_PER_US);
        json_write_unsigned(json, "pid", PROCESS_STREAMS);
        json_write_unsigned(json, "tid", span->track + 1);
    } else {
        json_write_unsigned(json, "pid", PROCESS_REQUESTS);
        json_write_unsigned(json, "tid", 0);
        json_write_unsigned(json, "id", span->track);
    }

    if (phase != 'e' && *span->detail)
        write_argument(json, "detail", span->detail);
    json_end_object(json);
}

/* Names a thread, or with a thread of 0 its process. */
static void write_name(struct json_writer *json, uint32_t process, uint32_t thread,
                       const char *name)
{
    json_begin_object(json, NULL);
    json_write_string(json, "ph", "M");
    json_write_string(json, "name", thread ? "thread_name" : "process_name");
    json_write_unsigned(json, "pid", process);
    if (thread)
        json_write_unsigned(json, "tid", thread);
    write_argument(json, "name", name);
    json_end_object(json);
}

static void write_names(struct json_writer *json, struct scheduler *scheduler)
{
    write_name(json, PROCESS_STREAMS, 0, "streams");
    write_name(json, PROCESS_REQUESTS, 0, "requests");

    const struct device *device;
    for (uint32_t i = 0; (device = scheduler_stream_device(scheduler, i)); i++)
        write_name(json, PROCESS_STREAMS, i + 1, device->name);
}

static enum status write_trace(struct control_request *control, struct error *err)
{
    (void)err;
    const struct trace_request *recording = control->call.context;
    const struct span *spans = recording->spans;
    size_t count = MIN(recording->span_count, MAX_SPANS);

    /* What was under way when the recording began is shown whole. */
    uint64_t origin_ns = recording->start_ns;
    for (size_t i = 0; i < count; i++)
        origin_ns = MIN(origin_ns, spans[i].start_ns);

    struct json_writer json = {.buffer = &control->reply};
    json_begin_object(&json, NULL);
    json_begin_array(&json, "traceEvents");
    write_names(&json, control->call.api->catalog->serving.scheduler);
    for (const struct span *span = spans; span < spans + count; span++) {
        bool is_on_a_stream = span->kind == SPAN_BATCH || span->kind == SPAN_STEP;
        write_event(&json, span, is_on_a_stream ? 'X' : 'b', span->start_ns, origin_ns);
        if (!is_on_a_stream)
            write_event(&json, span, 'e', span->end_ns, origin_ns);
    }
    json_end_array(&json);

    json_write_string(&json, "displayTimeUnit", "ms");
    json_begin_object(&json, "otherData");
    json_write_unsigned(&json, "dropped_spans", recording->span_count - count);
    json_end_object(&json);
    json_end_object(&json);
    return ST_OK;
}

/* Recording */

static void on_closed(uv_handle_t *tick)
{
    const struct trace_request *recording = CONTAINER_OF(tick, struct trace_request, tick);
    control_run_off_loop(&recording->call, write_trace);
}

static void on_tick(uv_timer_t *tick)
{
    struct trace_request *recording = CONTAINER_OF(tick, struct trace_request, tick);
    const struct api *api = recording->call.api;
    if (clock_now_ns() < recording->end_ns && !api->net->is_draining)
        return;

    recording->span_count = trace_stop(api->dispatcher->trace);
    uv_close((uv_handle_t *)tick, on_closed);
}

static void on_cancel(void *recording)
{
    ((struct trace_request *)recording)->end_ns = 0;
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

    struct trace_request *recording = ARENA_NEW(&exchange->arena, struct trace_request, 1);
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
    exchange->callback_context = recording;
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

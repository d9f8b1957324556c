#include "server/api/access_log.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

#include "base/clock.h"
#include "server/api/reply.h"

#define ID_HEADER "X-Request-Id"
#define MAX_ID_BYTES 128

/* Ids count up from a random start, so that two daemons' do not meet. */
struct access_log access_log_make(bool has_access_log, struct exporter *exporter)
{
    struct access_log access_log = {.level = has_access_log ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG};
    if (getrandom(&access_log.next_id, sizeof access_log.next_id, GRND_NONBLOCK) < 0)
        access_log.next_id = clock_now_ns() << 24;
    access_log.tracer = tracer_make(exporter);
    return access_log;
}

static bool is_tame(const char *id)
{
    size_t length = 0;
    while (isalnum((unsigned char)id[length]) || (id[length] && strchr("-_.:/+=", id[length])))
        length++;
    return length > 0 && length <= MAX_ID_BYTES && !id[length];
}

static void end_trace(const struct access_entry *access_entry, const struct reply *reply)
{
    struct request_trace *trace = access_entry->trace;
    trace->end_ns = clock_now_ns();
    trace->code = trace->method ? reply->status : status_grpc(reply->failure);
    if (reply->failure != ST_OK)
        trace->outcome = reply->failure;
    exporter_submit(access_entry->access_log->tracer.exporter, trace);
}

static void write_line(const struct access_entry *access_entry, const struct exchange *exchange,
                       const struct reply *reply)
{
    const struct request_trace *trace = access_entry->trace;
    char trace_id[33] = "";
    if (trace)
        snprintf(trace_id, sizeof trace_id, "%016" PRIx64 "%016" PRIx64, trace->context.trace_high,
                 trace->context.trace_low);

    bool is_grpc = reply->status == 0;
    uint64_t spent_us = (clock_now_ns() - access_entry->started_ns) / NS_PER_US;
    const struct log_field fields[] = {
        {"id", .text = access_entry->id},
        {"method", .text = exchange->method},
        {"path", .text = exchange->path},
        {is_grpc ? "grpc_status" : "status",
         .number = is_grpc ? status_grpc(reply->failure) : reply->status},
        {"reply_bytes", .number = (double)access_entry->reply_bytes},
        {"duration_us", .number = (double)spent_us},
        {trace ? "trace_id" : NULL, .text = trace_id},
        {0},
    };
    log_event(access_entry->access_log->level, "request", fields);
}

static void on_reply(struct exchange *exchange, struct reply *reply)
{
    struct access_entry *access_entry = exchange->context;
    reply_add_header(reply, ID_HEADER, access_entry->id);
    if (reply->failure == ST_OK)
        access_entry->reply_bytes += reply->body->size_bytes;
    if (reply->has_more)
        return;

    if (access_entry->trace)
        end_trace(access_entry, reply);
    if (access_entry->access_log->level <= log_get_level())
        write_line(access_entry, exchange, reply);
}

void access_entry_begin(struct access_entry *access_entry, struct access_log *access_log,
                        struct exchange *exchange)
{
    *access_entry = (struct access_entry){access_log, clock_now_ns(),
                                          .id = exchange_header(exchange, ID_HEADER)};
    if (!access_entry->id || !is_tame(access_entry->id)) {
        uint64_t bits = access_log->next_id++;
        for (size_t i = sizeof access_entry->own_id - 1; i-- > 0; bits >>= 4)
            access_entry->own_id[i] = "0123456789abcdef"[bits & 15];
        access_entry->id = access_entry->own_id;
    }

    exchange->context = access_entry;
    exchange->on_reply = on_reply;
}

void access_entry_trace(struct access_entry *access_entry, struct exchange *exchange,
                        const char *method, const char *route)
{
    struct request_trace *trace =
        tracer_begin(&access_entry->access_log->tracer, exchange->caller.headers, &exchange->spare);
    if (!trace)
        return;

    trace->method = method;
    trace->route = route;
    trace->start_ns = access_entry->started_ns;
    snprintf(trace->request_id, sizeof trace->request_id, "%s", access_entry->id);
    access_entry->trace = trace;
}

void access_log_refused_call(struct access_log *access_log, const char *path, struct caller caller,
                             enum status failure)
{
    struct exchange exchange = {.method = "POST", .path = path, .caller = caller};
    struct access_entry access_entry;
    access_entry_begin(&access_entry, access_log, &exchange);
    on_reply(&exchange, &(struct reply){.failure = failure});
}

#include "server/api/visit.h"

#include <ctype.h>
#include <sys/random.h>

#include "base/clock.h"
#include "server/api/reply.h"

#define ID_HEADER "X-Request-Id"
#define MAX_ID_BYTES 128

/* Ids count up from a random start, so that two daemons' do not meet. */
struct visits visits_make(bool has_access_log)
{
    struct visits visits = {.level = has_access_log ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG};
    if (getrandom(&visits.next_id, sizeof visits.next_id, GRND_NONBLOCK) < 0)
        visits.next_id = clock_now_ns() << 24;
    return visits;
}

static bool is_tame(const char *id)
{
    size_t length = 0;
    while (isalnum((unsigned char)id[length]) || (id[length] && strchr("-_.:/+=", id[length])))
        length++;
    return length > 0 && length <= MAX_ID_BYTES && !id[length];
}

static void on_reply(struct exchange *exchange, struct reply *reply)
{
    const struct visit *visit = exchange->context;
    reply_add_header(reply, ID_HEADER, visit->id);
    if (visit->visits->level > log_get_level())
        return;

    bool is_grpc = reply->status == 0;
    uint64_t spent_us = (clock_now_ns() - visit->started_ns) / NS_PER_US;
    const struct log_field fields[] = {
        {"id", .text = visit->id},
        {"method", .text = exchange->method},
        {"path", .text = exchange->path},
        {is_grpc ? "grpc_status" : "status",
         .number = is_grpc ? status_grpc(reply->failure) : reply->status},
        {"reply_bytes", .number = reply->failure == ST_OK ? (double)reply->body->size_bytes : 0},
        {"duration_us", .number = (double)spent_us},
        {0},
    };
    log_event(visit->visits->level, "request", fields);
}

void visit_begin(struct visit *visit, struct visits *visits, struct exchange *exchange)
{
    *visit = (struct visit){visits, clock_now_ns(), .id = exchange_header(exchange, ID_HEADER)};
    if (!visit->id || !is_tame(visit->id)) {
        uint64_t bits = visits->next_id++;
        for (size_t i = sizeof visit->own_id - 1; i-- > 0; bits >>= 4)
            visit->own_id[i] = "0123456789abcdef"[bits & 15];
        visit->id = visit->own_id;
    }

    exchange->context = visit;
    exchange->on_reply = on_reply;
}

void visit_refused_call(struct visits *visits, const char *path, struct caller caller,
                        enum status failure)
{
    struct exchange exchange = {.method = "POST", .path = path, .caller = caller};
    struct visit visit;
    visit_begin(&visit, visits, &exchange);
    on_reply(&exchange, &(struct reply){.failure = failure});
}

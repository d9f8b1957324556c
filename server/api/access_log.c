#include "server/api/access_log.h"

#include <ctype.h>
#include <sys/random.h>

#include "base/clock.h"
#include "server/api/reply.h"

#define ID_HEADER "X-Request-Id"
#define MAX_ID_BYTES 128

/* Ids count up from a random start, so that two daemons' do not meet. */
struct access_log access_log_make(bool has_access_log)
{
    struct access_log access_log = {.level = has_access_log ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG};
    if (getrandom(&access_log.next_id, sizeof access_log.next_id, GRND_NONBLOCK) < 0)
        access_log.next_id = clock_now_ns() << 24;
    return access_log;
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
    struct access_entry *access_entry = exchange->context;
    reply_add_header(reply, ID_HEADER, access_entry->id);
    if (reply->failure == ST_OK)
        access_entry->reply_bytes += reply->body->size_bytes;
    if (reply->has_more || access_entry->access_log->level > log_get_level())
        return;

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
        {0},
    };
    log_event(access_entry->access_log->level, "request", fields);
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

void access_log_refused_call(struct access_log *access_log, const char *path, struct caller caller,
                             enum status failure)
{
    struct exchange exchange = {.method = "POST", .path = path, .caller = caller};
    struct access_entry access_entry;
    access_entry_begin(&access_entry, access_log, &exchange);
    on_reply(&exchange, &(struct reply){.failure = failure});
}

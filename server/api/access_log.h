/* access_log.h: a request's id, which its reply repeats, its line in the log, and its span.
 *
 * The line has no header's value but the ids, no query, and nothing of either body. */
#pragma once

#include "base/log.h"
#include "server/net/exchange.h"
#include "server/telemetry/tracer.h"

/* What the entries of one loop share. */
struct access_log {
    enum log_level level; /* of their lines */
    uint64_t next_id;
    struct tracer tracer;
};

/* The exporter may be NULL. */
struct access_log access_log_make(bool has_access_log, struct exporter *exporter);

struct access_entry {
    struct access_log *access_log;
    uint64_t started_ns;
    size_t reply_bytes; /* of the pieces so far */
    const char *id;     /* the client's X-Request-Id if that is tame, else `own_id` */
    char own_id[17];
    struct request_trace *trace; /* if it is sampled */
};

/* Becomes the exchange's `context`, and must last until its reply. */
void access_entry_begin(struct access_entry *access_entry, struct access_log *access_log,
                        struct exchange *exchange);

/* Traces the request if it is sampled. Both texts are literals: a route's method and pattern, or
 * NULL and an RPC's path. */
void access_entry_trace(struct access_entry *access_entry, struct exchange *exchange,
                        const char *method, const char *route);

/* The line for a gRPC call that ends before it has a message, and so an exchange. */
void access_log_refused_call(struct access_log *access_log, const char *path, struct caller caller,
                             enum status failure);

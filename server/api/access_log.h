/* access_log.h: a request's id, which its reply repeats, and its line in the log.
 *
 * The line has no header's value but the id, no query, and nothing of either body. */
#pragma once

#include "base/log.h"
#include "server/net/exchange.h"

/* What the entries of one loop share. */
struct access_log {
    enum log_level level; /* of their lines */
    uint64_t next_id;
};

struct access_log access_log_make(bool has_access_log);

struct access_entry {
    const struct access_log *access_log;
    uint64_t started_ns;
    size_t reply_bytes; /* of the pieces so far */
    const char *id;     /* the client's X-Request-Id if that is tame, else `own_id` */
    char own_id[17];
};

/* Becomes the exchange's `context`, and must last until its reply. */
void access_entry_begin(struct access_entry *access_entry, struct access_log *access_log,
                        struct exchange *exchange);

/* The line for a gRPC call that ends before it has a message, and so an exchange. */
void access_log_refused_call(struct access_log *access_log, const char *path, struct caller caller,
                             enum status failure);

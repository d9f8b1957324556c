/* visit.h: a request's id, which its reply repeats, and its line in the log.
 *
 * The line has no header's value but the id, no query, and nothing of either body. */
#pragma once

#include "base/log.h"
#include "server/net/exchange.h"

/* What the visits of one loop share. */
struct visits {
    enum log_level level; /* of their lines */
    uint64_t next_id;
};

struct visits visits_make(bool has_access_log);

struct visit {
    const struct visits *visits;
    uint64_t started_ns;
    const char *id; /* the client's X-Request-Id if that is tame, else `own_id` */
    char own_id[17];
};

/* Becomes the exchange's `context`, and must last until its reply. */
void visit_begin(struct visit *visit, struct visits *visits, struct exchange *exchange);

/* The line for a gRPC call that ends before it has a message, and so an exchange. */
void visit_refused_call(struct visits *visits, const char *path, struct caller caller,
                        enum status failure);

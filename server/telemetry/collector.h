/* collector.h: the connection to an OpenTelemetry collector, over HTTP or gRPC.
 *
 * libcurl brings some thirty libraries with it. So it is opened only here, and a daemon that does
 * not trace neither loads them nor has the means to dial out.
 *
 * Threads: one at a time. Sending blocks. */
#pragma once

#include <stdatomic.h>

#include "base/buffer.h"
#include "base/text.h"
#include "server/telemetry/settings.h"

struct collector;

struct collector_reply {
    struct text message;     /* lasts until the next attempt */
    uint64_t retry_after_ms; /* after a failure, if it asks for a pause */
};

/* Connects to nothing yet. An attempt is given up within a second of `*give_up_ns`, which any
 * thread may change. Both that and the settings must outlast the collector. */
MUST_CHECK enum status collector_create(const struct collector_settings *settings,
                                        const atomic_uint_least64_t *give_up_ns,
                                        struct collector **out, struct error *err);
void collector_destroy(struct collector *collector); /* accepts NULL */

/* Turns a message into the body that carries it, in the same arena. */
MUST_CHECK enum status collector_make_body(const struct collector *collector,
                                           struct buffer *message, struct text *out,
                                           struct error *err);

/* One attempt. Fails with ST_UNAVAILABLE if another may do better. */
MUST_CHECK enum status collector_send(struct collector *collector, struct text body,
                                      struct collector_reply *out, struct error *err);

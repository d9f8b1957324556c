/* tracer.h: decides which requests are traced. Each event loop has its own. */
#pragma once

#include "base/arena.h"
#include "server/telemetry/exporter.h"

struct tracer {
    struct exporter *exporter; /* NULL if tracing is off */
    uint64_t draws;            /* counts up from a random start */
};

struct tracer tracer_make(struct exporter *exporter);

/* The trace of a request with these headers, which has its ids and nothing else. NULL if the
 * request is not sampled, or the arena has no room. */
struct request_trace *tracer_begin(struct tracer *tracer, const char *headers, struct arena *arena);

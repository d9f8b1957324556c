/* settings.h: what OpenTelemetry's standard OTEL_ variables say about traces.
 *
 * They are often set for a whole cluster, so one that is wrong does not stop the daemon. It gets a
 * warning and its default, as the standard asks. But no span goes where it was not meant to:
 * tracing stays off unless an endpoint or the exporter is named, and if either is wrong. */
#pragma once

#include <stdint.h>

#include "base/arena.h"

struct named_text {
    const char *name, *text; /* printable UTF-8 */
};

struct named_texts {
    struct named_text *items;
    size_t count;
};

struct collector_settings {
    const char *url; /* whole, with its path; NULL if tracing is off */
    bool is_grpc, compresses;
    struct named_texts headers;
    const char *authority_file, *certificate_file, *key_file; /* each may be NULL */
    uint64_t timeout_ms;                                      /* of one attempt */
};

struct trace_sampling {
    bool reads_context;  /* from a request's headers */
    bool follows_parent; /* where that gives one */
    double ratio;        /* of the other requests */
};

struct telemetry_settings {
    struct collector_settings collector;
    struct trace_sampling sampling;
    struct named_texts resource;

    uint64_t delay_ms;          /* how long a span may wait for a batch to fill */
    uint64_t export_timeout_ms; /* of all attempts at one batch */
    uint64_t max_queue_spans, max_batch_spans;
};

/* `variables` is as `environ`. The settings point into it, and into the arena. Fails only for want
 * of memory. */
MUST_CHECK enum status telemetry_settings_read(char *const *variables, struct arena *arena,
                                               struct telemetry_settings *out, struct error *err);

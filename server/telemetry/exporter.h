/* exporter.h: sends the traces of finished requests to a collector, from a thread of its own.
 *
 * A request only copies its trace into a bounded queue, and never waits for the network. When the
 * collector is slow or away the queue fills, and further traces are dropped whole, and counted.
 * With no trace waiting, the thread does not wake.
 *
 * Threads: any may submit, and ask for the counts. */
#pragma once

#include "server/telemetry/request_trace.h"
#include "server/telemetry/settings.h"

struct exporter;

struct exporter_stats {
    uint64_t exported_spans, dropped_spans;
};

/* As the OTEL_ variables among these say. `*out` is NULL if they ask for no tracing. */
MUST_CHECK enum status exporter_create(char *const *variables, struct exporter **out,
                                       struct error *err);

/* Sends what is left, for a few seconds at most. Accepts NULL. */
void exporter_destroy(struct exporter *exporter);

const struct trace_sampling *exporter_sampling(const struct exporter *exporter);

/* Takes a copy. */
void exporter_submit(struct exporter *exporter, const struct request_trace *trace);

/* Accepts NULL. */
struct exporter_stats exporter_stats(const struct exporter *exporter);

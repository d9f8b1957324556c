/* otlp.h: the messages of OpenTelemetry's protocol, with the names of its semantic conventions. */
#pragma once

#include "base/buffer.h"
#include "base/text.h"
#include "server/telemetry/request_trace.h"
#include "server/telemetry/settings.h"

/* Appends the request that exports a list of traces. It mends their texts in place. */
MUST_CHECK enum status otlp_write_request(struct buffer *out, const struct named_texts *resource,
                                          struct request_trace *traces, struct error *err);

/* How many spans a collector's response says that it has rejected; 0 if it is malformed. */
uint64_t otlp_count_rejected(struct text response, struct arena *arena);

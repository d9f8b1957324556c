/* trace_context.h: reads the headers of W3C's Trace Context, by which a request names the trace
 * that it is part of. A header that is wrong counts as absent, as the standard asks. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define TRACE_STATE_BYTES 512

enum {
    TRACE_FLAG_SAMPLED = 1,
    TRACE_FLAG_RANDOM = 2,
};

struct trace_context {
    uint64_t trace_high, trace_low; /* the halves of the trace's id */
    uint64_t parent_id;             /* the caller's span; 0 if the trace begins here */
    uint8_t flags;
};

/* Both take the headers as a `struct caller` has them. */

/* From `traceparent`. Leaves `out` as it is if it returns false. */
bool trace_context_read(const char *headers, struct trace_context *out);

/* Joins the members of all `tracestate` headers, as far as they fit. */
void trace_state_read(const char *headers, char out[TRACE_STATE_BYTES + 1]);

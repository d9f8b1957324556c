/* request_trace.h: what is recorded about one request that has been sampled.
 *
 *     POST /embed                 the request's own span
 *       decode
 *       stages                    those on the host, up to a graph
 *         tokenize                each of them that has a name
 *       queue
 *       compute                   one job, with all its rounds
 *         batch                   its first few
 *       stages
 *       encode
 *
 * It holds times, counts and names of ours, and has no place for a body or an error's text. Its
 * size is fixed, and spans that do not fit are only counted.
 *
 * Threads: one at a time adds spans, as one at a time works on a request. */
#pragma once

#include "base/status.h"
#include "scheduler/statistics.h"
#include "server/telemetry/trace_context.h"

#define MAX_TRACED_SPANS 96

struct traced_span {
    const char *name; /* a literal */
    bool is_nested;   /* in the latest that is not */
    uint64_t start_ns, end_ns;

    struct batch_record batch; /* of a batch */

    /* Of a job. Its wait has only the model. */
    uint64_t batch_count, busy_ns;
    char model[64];
};

struct request_trace {
    struct request_trace *next; /* belongs to the exporter */

    struct trace_context context;
    char state[TRACE_STATE_BYTES + 1];
    uint64_t span_id;

    const char *method, *route; /* literals. For gRPC, NULL and the path */
    char request_id[129];
    uint64_t start_ns, end_ns;
    uint64_t first_piece_ns; /* 0 unless the reply had several */
    int code;                /* its HTTP or gRPC status */
    enum status outcome;     /* which a stream's status, having been sent first, does not show */

    char model[256], version[24]; /* empty if it found none */
    uint64_t input_tokens, cached_tokens, output_tokens;

    size_t span_count, omitted_count;
    struct traced_span spans[]; /* below its own */
};

static inline size_t request_trace_bytes(size_t span_count)
{
    return sizeof(struct request_trace) + span_count * sizeof(struct traced_span);
}

/* Begins a span, and returns it for the caller to end; or NULL if there is no room. The slices of
 * one piece of work make one span: if that is still the latest at its depth, it goes on. */
struct traced_span *request_trace_open(struct request_trace *trace, const char *name,
                                       bool is_nested, uint64_t start_ns);

/* Accepts NULL. */
void traced_span_close(struct traced_span *span);

/* Adds the spans of a job that has ended: its wait, and unless it never started, its batches. */
void request_trace_add_job(struct request_trace *trace, const char *model, uint64_t submitted_ns,
                           const struct batch_log *batches);

/* spans.h: what an inference adds to its request's trace. Each function needs it to have one. */
#pragma once

#include "server/dispatch/inference.h"

/* An ensemble's steps may be on several threads at once, so they add only their jobs, on the loop.
 * This is the trace for those, or NULL. */
static inline struct request_trace *spans_trace_of(const struct inference *inference)
{
    return (inference->root ? inference->root : inference)->request_trace;
}

/* The binding's `note_stage`. */
void spans_note_stage(struct binding *binding, const char *name, uint64_t start_ns);

/* For the next job, in place of the last one's. NULL if memory is short. */
struct batch_log *spans_empty_log(const struct inference *inference);

void spans_note_job(const struct inference *inference); /* that has ended, and has a log */
void spans_note_piece(const struct inference *inference);
void spans_note_end(const struct inference *inference); /* while it still has its binding */

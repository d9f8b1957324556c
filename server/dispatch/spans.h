/* spans.h: what an inference adds to its request's trace. Each function needs it to have one. */
#pragma once

#include "server/dispatch/inference.h"

/* The binding's `note_stage`. */
void spans_note_stage(struct binding *binding, const char *name, uint64_t start_ns);

/* For the next job, in place of the last one's. NULL if memory is short. */
struct batch_log *spans_empty_log(const struct inference *inference);

void spans_note_job(const struct inference *inference); /* that has ended, and has a log */
void spans_note_piece(const struct inference *inference);
void spans_note_end(const struct inference *inference); /* while it still has its binding */

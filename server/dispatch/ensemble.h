/* ensemble.h: runs an ensemble's steps. Private to this folder.
 *
 * Each step is an inference of its own, on the same loop, as if a client had sent it to the member.
 * So it shares batches with the member's other requests, obeys the member's queue and counts in its
 * statistics. Steps that do not depend on each other run at once. If one fails, the rest are
 * cancelled.
 *
 * Threads: all of this runs on the loop. */
#pragma once

#include "server/dispatch/inference.h"

/* For a binding that has stopped for its members. Once no step is left running, which may be
 * inside this call, `done` runs, with the outcome in the inference's job. */
void steps_start(struct inference *inference, void (*done)(struct inference *inference));

/* `done` runs later. */
void steps_cancel(struct step_runner *runner);

/* Frees the steps' outputs. Accepts NULL. */
void steps_fini(struct step_runner *runner);

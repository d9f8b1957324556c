/* turns.h: a request's turn in the sequences of its stateful models. Private to this folder.
 *
 * A request that is cancelled while it waits leaves only when its turn comes. It holds all its
 * models by then, as do those before it, so none of them can be waiting for a load. */
#pragma once

#include "server/dispatch/inference.h"

/* Any thread, for a binding that has just been made. Claims a turn for its model, and for each
 * member, that is stateful. An ensemble's step takes the turn that its root has claimed. */
MUST_CHECK enum status turns_claim(struct inference *inference, struct error *err);

/* On the loop. Joins what was claimed. If `*must_wait`, the inference's message is delivered to
 * `resume` once it is the request's turn. */
MUST_CHECK enum status turns_join(struct inference *inference,
                                  void (*resume)(struct loop_message *message), bool *must_wait,
                                  struct error *err);

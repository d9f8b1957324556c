/* loops.h: event loops beside the daemon's first, each on a thread of its own.
 *
 * One loop cannot feed several GPUs. The others only serve the connections that the first hands
 * them: it keeps the listeners, the signals and the model loader, and runs until they have none
 * left. */
#pragma once

#include "server/api/api.h"

/* Starts `count` loops that serve as `first` does. Call loops_stop() even if this fails. */
MUST_CHECK enum status loops_start(const struct api *first, size_t count, struct error *err);

/* Returns whether each of them has turned since the last call. */
bool loops_call_roll(const struct api *first);

/* Once no connection is left. */
void loops_stop(const struct api *first);

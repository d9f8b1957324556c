/* puller.h: has another process download a model into the cache.
 *
 * That is `tensorctl pull` as a child, or `tensorctl puller` behind a Unix socket, which need share
 * only the cache with the daemon. The latter is sent a line: the id, and perhaps PULL_ONCE. Both
 * answer in lines:
 *
 *     progress DONE_BYTES TOTAL_BYTES FILE    any number of times
 *     the model's path, or else an error
 *     done                                    over a socket, in place of a child's exit status 0 */
#pragma once

#include "models/hub/hub.h"

#define PULL_PROGRAM "tensorctl"
#define PULL_ONCE " once"
#define PULL_PROGRESS "progress "
#define PULL_DONE "done"

/* Blocks. Without `retries`, the first request that fails is the last. */
MUST_CHECK enum status puller_run(const char *id, bool retries, struct hub_access *access,
                                  struct error *err);

/* spool.h: a body on its way to a file that has no name. Other threads do the writing.
 *
 * The spool takes whatever it is given, so its feeder must pause while it is behind.
 *
 * Threads: it belongs to one loop. */
#pragma once

#include <uv.h>

#include "base/quota.h"
#include "base/status.h"

struct spool;

/* The file is made in the folder, which must outlast it, or with NULL in $TMPDIR. Waiting bytes are
 * charged to the quota. NULL if memory is short. */
struct spool *spool_create(uv_loop_t *loop, struct quota *quota, const char *folder);

/* Closes the file, sooner or later. No callback follows. Accepts NULL. */
void spool_destroy(struct spool *spool);

/* Replaces the callback, which runs after each write, and may destroy the spool. */
void spool_watch(struct spool *spool, void (*on_progress)(void *context), void *context);

/* Fails if an earlier write has. */
MUST_CHECK enum status spool_append(struct spool *spool, const char *bytes, size_t size_bytes,
                                    struct error *err);

bool spool_is_behind(const struct spool *spool);
bool spool_is_idle(const struct spool *spool);

/* Once it is idle. The descriptor remains the spool's. */
MUST_CHECK enum status spool_file(const struct spool *spool, int *descriptor, struct error *err);

/* hub.h: turns a Hugging Face model id into a folder, or into a GGUF file.
 *
 * The daemon never dials out. It reads the standard cache (cache.h), and leaves whatever is
 * missing there to `tensorctl pull`, which it runs as a child. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/status.h"

/* Whether this has the form NAME or ORG/NAME, and then perhaps :TYPE and @REVISION. So have many
 * relative paths: look for a file of that name first. */
bool hub_is_id(const char *source);

/* Gives the folder of a snapshot that holds all the files that loading needs, or for an id with a
 * type its GGUF file. It blocks for as long as a download takes, whose progress goes to the log.
 * Any thread may call it.
 *
 * ST_CANCELLED soon after `*stop` is set; `stop` may be NULL. ST_NOT_FOUND, with the reason, if the
 * model cannot be had. */
MUST_CHECK enum status hub_resolve(const char *id, const atomic_bool *stop, char *path,
                                   size_t path_bytes, struct error *err);

/* hub.h: turns a Hugging Face model id into a folder, or into a GGUF file.
 *
 * The daemon never dials out. It reads the standard cache (cache.h), and leaves whatever is
 * missing there to another process (puller.h). */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

/* A zeroed one downloads by a child process. */
struct hub_access {
    const atomic_bool *stop; /* optional: once it is set, a download ends with ST_CANCELLED */
    const char *socket;      /* optional: of a service that downloads in place of a child */
    const char *prohibition; /* optional: why nothing may be downloaded */

    /* Optional. A download takes one file after another. */
    void (*on_progress)(struct hub_access *access, const char *file, uint64_t done_bytes,
                        uint64_t total_bytes);
};

/* Whether this has the form NAME or ORG/NAME, and then perhaps :TYPE and @REVISION. So have many
 * relative paths: look for a file of that name first. */
bool hub_is_id(const char *source);

/* Gives the folder of a snapshot that holds all the files that loading needs, or for an id with a
 * type its GGUF file. It blocks for as long as a download takes, whose progress goes to the log.
 * Any thread may call it.
 *
 * ST_NOT_FOUND, with the reason, if the model cannot be had, or ST_FORBIDDEN if it may not be. */
MUST_CHECK enum status hub_resolve(const char *id, struct hub_access *access, char *path,
                                   size_t path_bytes, struct error *err);

/* output.h: a file that gets its name only once it is whole.
 *
 * Until then it is PATH.partial, and its journal (journal.h) is PATH.journal. Both outlast a run
 * that fails, if the journal has an entry. Standard output ("-"), a pipe and a device are written
 * as the bytes come, and have no journal. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/status.h"

struct output {
    const char *name; /* for messages */
    int descriptor;
    int journal; /* locked, so that one run at a time writes the two files */
    bool is_direct;
    char path[PATH_MAX], partial_path[PATH_MAX + 16], journal_path[PATH_MAX + 16];
};

/* Keeps what an earlier run left in the two files. Call output_close() even if it fails. */
MUST_CHECK enum status output_open(struct output *output, const char *path, struct error *err);

/* Puts the file in the place of any older one, and removes the journal. */
MUST_CHECK enum status output_commit(struct output *output, struct error *err);

/* Whether the files would outlast output_close(). */
bool output_is_resumable(const struct output *output);

void output_close(struct output *output);

/* Words `errno`, as in "cannot write PATH: the disk is full". */
MUST_CHECK enum status output_fail(const char *path, struct error *err);

/* Writes all the bytes at the descriptor's position. `name` is for the message. */
MUST_CHECK enum status output_write(int descriptor, const char *name, const void *bytes,
                                    size_t size_bytes, struct error *err);

/* Makes the folders that lead to a file. */
MUST_CHECK enum status output_make_parents(const char *path, struct error *err);

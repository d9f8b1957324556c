/* output.h: a file that gets its name only once it is whole.
 *
 * Until then it has no name at all, so even a killed process leaves nothing behind. Where the file
 * system cannot do that, it is called PATH.PID.partial. Standard output ("-"), a pipe and a device
 * are written as the bytes come. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>

#include "base/status.h"

struct output {
    FILE *stream;
    const char *name; /* for messages */
    bool is_direct, is_partial_named;
    char path[PATH_MAX], partial[PATH_MAX + 32];
};

MUST_CHECK enum status output_open(struct output *output, const char *path, struct error *err);

/* Words the error of an earlier write to the stream, if there was one. */
MUST_CHECK enum status output_check(const struct output *output, struct error *err);

/* Puts the file in the place of any older one. */
MUST_CHECK enum status output_commit(struct output *output, struct error *err);

/* Drops the file, unless it is committed. Safe on a zeroed struct, and after a failure. */
void output_close(struct output *output);

/* Words `errno`, as in "cannot write PATH: the disk is full". */
MUST_CHECK enum status output_fail(const char *path, struct error *err);

/* Makes the folders that lead to a file. */
MUST_CHECK enum status output_make_parents(const char *path, struct error *err);

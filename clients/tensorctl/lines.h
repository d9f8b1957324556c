/* lines.h: reads a file or standard input a line at a time, as UTF-8.
 *
 * The input is UTF-8, or UTF-16 in either byte order. A line ends at LF, CRLF or CR, as it does
 * for Python. A byte order mark at the start of any line is dropped, since files get joined.
 * Anything that is not text is an error that names the line. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "clients/tensorctl/bytes.h"

struct lines {
    const char *name;  /* for messages */
    struct bytes line; /* without its ending; it holds no NUL */
    uint64_t number;   /* of that line, from 1 */

    FILE *stream;
    enum {
        LINES_UTF8,
        LINES_UTF16_LITTLE,
        LINES_UTF16_BIG,
    } encoding;
    unsigned char ahead[4096]; /* read first, to tell the encoding */
    size_t ahead_bytes, ahead_used;
    bool is_after_cr;
};

/* "-" is standard input. */
MUST_CHECK enum status lines_open(struct lines *lines, const char *path, struct error *err);

/* Safe on a zeroed struct, and after a failure. */
void lines_close(struct lines *lines);

/* `*found` is false at the end. */
MUST_CHECK enum status lines_next(struct lines *lines, bool *found, struct error *err);

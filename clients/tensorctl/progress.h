/* progress.h: shows how far a long task is, on standard error. A terminal gets a bar that is
 * redrawn in place, and anything else a plain line every few seconds. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct progress {
    const char *label;
    const char *unit; /* NULL for bytes */
    uint64_t total;   /* 0 if it is unknown */
    uint64_t done;
    bool is_quiet;
    bool is_reported; /* on standard output too, for the daemon (models/hub/puller.h) */

    uint64_t done_at_start, started_ns, shown_ns, reported_ns;
    bool is_terminal, is_drawn;
};

/* Call it with the first six fields set. */
void progress_start(struct progress *progress);
void progress_update(struct progress *progress, uint64_t done);

/* Takes the bar away, so that other text can follow. */
void progress_clear(struct progress *progress);

/* Leaves one line that sums the task up. */
void progress_finish(struct progress *progress);

/* "90.9 MB", returned by value so that a call can be an argument. */
struct amount_text {
    char text[48];
};
struct amount_text progress_bytes_text(uint64_t size_bytes);

/* witness.h: follows what one load reads, to fingerprint it and to tell if it changed meanwhile.
 *
 * A load reads many files, a piece at a time, while someone may be overwriting or replacing them.
 * If witness_verify() succeeds, all that the load read was on the disk at one moment.
 *
 * Threads: a witness sees the files that its own thread opens through base/file.h, between
 * witness_init() and witness_fini(). It must not move. */
#pragma once

#include "base/file.h"
#include "models/loading/monitor.h"

struct witness {
    struct file_observer observer;
    struct arena arena;
    struct opening *openings;
    uint64_t fingerprint; /* of the bytes read; paths and times have no part in it */

    struct load_monitor *monitor;
    uint64_t read_bytes, file_bytes;
};

/* `monitor` may be NULL. */
void witness_init(struct witness *witness, struct load_monitor *monitor);
void witness_fini(struct witness *witness);

/* Has the fingerprint depend on something besides the files. */
void witness_mix(struct witness *witness, uint64_t value);

/* ST_INVALID, naming the file, if one was written, replaced or removed after it was opened, or was
 * missing and is now there. A change of mode, owner or number of links does not count. */
MUST_CHECK enum status witness_verify(struct witness *witness, struct error *err);

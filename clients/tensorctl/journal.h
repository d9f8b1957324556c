/* journal.h: how far a run of `tensorctl embed` has come, so that another can go on from there.
 *
 * Each batch of rows is written to the output, and then an entry to the journal. An entry's
 * checksum covers itself, its rows' bytes and the checksum before it. So a reader finds how much is
 * sound however the run ended, even in a power cut, and the writer never waits for the disk. */
#pragma once

#include <stdint.h>

#include "clients/tensorctl/bytes.h"
#include "clients/tensorctl/output.h"

/* As it is stored. */
struct journal_entry {
    /* What the rows come from. */
    uint64_t model;      /* a hash of its fingerprint, or 0 if the server sends none */
    uint64_t dimensions; /* as asked for, or 0 */
    uint64_t input;      /* a hash of all the texts, or 0 if they can be read only once */

    /* How far the run is. */
    uint64_t rows, columns, truncated;
    uint64_t texts;                  /* a hash of those that have rows */
    uint64_t begin_bytes, end_bytes; /* of this batch in the output */

    uint64_t checksum;
};

struct journal {
    const struct output *output;
    uint64_t count;            /* of the entries that are kept */
    struct journal_entry last; /* of those; zeroed if there is none */
};

/* Keeps the sound entries but the newest, which goes to `newest`, zeroed if there is none. Its
 * batch is to be done again, so that even a run with nothing left to do meets the server's model.
 * Changes no file. */
MUST_CHECK enum status journal_recover(struct journal *journal, struct journal_entry *newest,
                                       struct error *err);

/* Drops from both files all that comes after the kept entries. The output's first rows go after
 * `header_bytes`, which are zeros until the caller fills them. */
MUST_CHECK enum status journal_rewind(struct journal *journal, size_t header_bytes,
                                      struct error *err);

/* Writes the rows, and then the entry, whose last three fields it sets. No entry is stored for a
 * model with no fingerprint, since no later run could recognize it. */
MUST_CHECK enum status journal_append(struct journal *journal, struct journal_entry entry,
                                      const struct bytes *rows, struct error *err);

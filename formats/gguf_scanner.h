/* gguf_scanner.h: reads the numbers, strings and values of a GGUF file's header, from its start.
 *
 * Each count and length is checked against the rest of the file before memory is taken for it. */
#pragma once

#include "base/file.h"
#include "formats/gguf.h"

/* Zeroed but for the first three, it is at the start of the file. */
struct gguf_scanner {
    const struct file *file;
    struct arena *arena; /* for what is read */
    struct error *err;

    uint64_t position;
    uint64_t window_end; /* the window holds the bytes up to here */
    char window[FILE_PIECE_BYTES];
};

MUST_CHECK enum status gguf_scan_unsigned(struct gguf_scanner *scanner, size_t size_bytes,
                                          uint64_t *value);

/* A key, or the name of a tensor: a string that can be printed. */
MUST_CHECK enum status gguf_scan_name(struct gguf_scanner *scanner, const char **name);

/* The type and the value that follow a key. */
MUST_CHECK enum status gguf_scan_value(struct gguf_scanner *scanner, struct gguf_value *value);

/* Things that a count in the file announces. */
struct gguf_claim {
    const char *plural;
    uint64_t count;
    size_t least_file_bytes, memory_bytes; /* of each */
};

/* Zeroed memory for them, if the rest of the file can hold that many. */
MUST_CHECK enum status gguf_scan_allocate(struct gguf_scanner *scanner, struct gguf_claim claim,
                                          void **items);

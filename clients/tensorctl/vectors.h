/* vectors.h: turns embeddings into the rows of NumPy's .npy or of JSON Lines. */
#pragma once

#include <stdint.h>

#include "clients/tensorctl/bytes.h"
#include "clients/tensorctl/output.h"

struct vectors {
    struct output output;
    bool is_npy;
    size_t header_bytes; /* to be left free at the start of the output */
    uint64_t rows;
    size_t columns;
    struct bytes pending; /* rows for the caller to write, and then to drop */
    struct bytes row;
};

/* The name gives the format. Standard output, a pipe and a device get JSON Lines. Call
 * vectors_close() even if it fails. */
MUST_CHECK enum status vectors_open(struct vectors *vectors, const char *path, struct error *err);

/* Adds the vector of an input line to `pending`. It is little-endian f32 in base64. */
MUST_CHECK enum status vectors_add(struct vectors *vectors, uint64_t line, const char *base64,
                                   struct error *err);

/* A .npy file gets its header only now, so that nothing can read it before it is whole. */
MUST_CHECK enum status vectors_commit(struct vectors *vectors, struct error *err);

void vectors_close(struct vectors *vectors);

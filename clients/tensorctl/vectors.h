/* vectors.h: writes embeddings a row at a time, as NumPy's .npy or as JSON Lines. */
#pragma once

#include <stdint.h>

#include "clients/tensorctl/bytes.h"
#include "clients/tensorctl/output.h"

struct vectors {
    struct output output;
    bool is_npy;
    uint64_t rows;
    size_t columns;
    struct bytes row;
};

/* The name gives the format. Standard output, a pipe and a device get JSON Lines. */
MUST_CHECK enum status vectors_open(struct vectors *vectors, const char *path, struct error *err);

/* Adds the vector of an input line: little-endian f32 in base64. */
MUST_CHECK enum status vectors_add(struct vectors *vectors, uint64_t line, const char *base64,
                                   struct error *err);

MUST_CHECK enum status vectors_commit(struct vectors *vectors, struct error *err);

/* As output_close(). */
void vectors_close(struct vectors *vectors);

/* pbtxt.h: reads a protobuf message from text, by its schema.
 *
 * It takes protobuf's text format and, if the text starts with a brace, protobuf's form of JSON.
 * Fields may be messages, strings, booleans, enums, integers and floats. Every error, also one
 * that the caller finds later, names a line and a column. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "base/arena.h"
#include "base/text.h"

/* A field that the schema lacks, but that real files have. */
struct pbtxt_stranger {
    const char *name;    /* NULL ends a list */
    const char *refusal; /* why it cannot be skipped, or NULL if it can */
};

struct pbtxt {
    /* Set by the caller, in an otherwise zeroed struct. The texts must outlast it. */
    const char *origin; /* such as a file's path */
    struct text text;   /* with a NUL after it */
    const struct pbtxt_stranger *strangers;
    bool warns; /* in the log, of each field that it skips */
    struct arena *arena;

    struct pbtxt_place *places;
};

/* Fills in a message that has been initialised. */
MUST_CHECK enum status pbtxt_read(struct pbtxt *document, ProtobufCMessage *message,
                                  struct error *err);

/* Puts "ORIGIN:LINE:COLUMN: " before the error. `part` is a message, or a member of one. */
void pbtxt_blame(const struct pbtxt *document, const void *part, struct error *err);

/* Whether the text gave this member of a message, which a value of 0 does not tell. */
bool pbtxt_gave(const struct pbtxt *document, const void *member);

/* Whether a field is declared as a map. It holds entries with a key and a value. */
bool pbtxt_is_map(const ProtobufCFieldDescriptor *field);

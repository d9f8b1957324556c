/* protobuf_scanner.h: walks the fields of a protobuf message that nobody has vouched for.
 *
 * protobuf-c recurses without bound, and spends a hundred bytes on a field of two. So it sees a
 * message only after a scan, which checks the wire format and limits the depth and the number of
 * fields. The message may be in memory, or come a window at a time from a file. The scanner reads
 * only what comes before each field's bytes, and leaves those to its visitor. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

#include "base/status.h"
#include "base/text.h"

#define PROTOBUF_MAX_DEPTH 64
#define PROTOBUF_MAX_VARINT_BYTES 10

enum wire_type {
    WIRE_VARINT = 0,
    WIRE_8_BYTES = 1,
    WIRE_LENGTH = 2,
    WIRE_4_BYTES = 5,
};

/* What comes before a field's bytes. A varint is all head. */
struct protobuf_head {
    uint32_t number;
    enum wire_type wire_type;
    uint64_t varint;     /* the value, for WIRE_VARINT */
    uint64_t size_bytes; /* of what follows, which lies within the field's message */

    /* Only for a visitor. */
    const ProtobufCMessageDescriptor *parent;
    const ProtobufCFieldDescriptor *field;
};

struct protobuf_scanner {
    /* The bytes at hand, and the offset of the first. */
    struct text window;
    uint64_t window_at;

    /* Makes the window start at `at`. It is not needed if the window holds the whole message. */
    enum status (*refill)(struct protobuf_scanner *scanner);

    /* Gets each field that the schema knows, with `at` on its bytes. To go into a field that is a
     * message, it calls protobuf_scan_inside(). */
    enum status (*visit)(struct protobuf_scanner *scanner, const struct protobuf_head *head);

    size_t max_fields; /* at all depths together */
    struct error *err;

    uint64_t at;
    size_t field_count;
    int depth;         /* after a failure, that at which it happened */
    bool is_malformed; /* the failure is a flaw in the wire format */
};

/* Visits the fields of a message that lies between `at` and `end`. */
MUST_CHECK enum status protobuf_scan_fields(struct protobuf_scanner *scanner,
                                            const ProtobufCMessageDescriptor *type, uint64_t end);

MUST_CHECK enum status protobuf_scan_inside(struct protobuf_scanner *scanner,
                                            const struct protobuf_head *head);

/* Reads the head of the field at `at`, in a message that goes on to `end`. */
MUST_CHECK enum status protobuf_read_head(struct protobuf_scanner *scanner, uint64_t end,
                                          struct protobuf_head *out);

/* protobuf.h: protobuf messages in memory, read and written. Any thread may call these functions.
 *
 * protobuf-c trusts its input too far, and cuts a string at a NUL. So it sees a message only after
 * a scan, and allocates from a budget. */
#pragma once

#include "base/buffer.h"
#include "formats/protobuf_scanner.h"

struct protobuf_field {
    uint32_t number;
    bool is_delimited;
    struct text value; /* if it is delimited: a string, bytes, a message or packed numbers */
};

/* Moves the first field of `rest` into `out`. Returns false at the end, or if it is malformed, in
 * which case `rest` stays as it is. */
bool protobuf_take_field(struct text *rest, struct protobuf_field *out);

/* Checks the message's form, its depth, its strings, and the number of its fields at all depths. */
MUST_CHECK enum status protobuf_scan(const ProtobufCMessageDescriptor *type, struct text message,
                                     size_t max_fields, struct error *err);

/* For a message that has been scanned, or its first few fields. `*out` is a copy in the arena. */
MUST_CHECK enum status protobuf_unpack(const ProtobufCMessageDescriptor *type, struct text message,
                                       struct arena *arena, void **out, struct error *err);

/* The same, where the copy may take `budget_bytes` rather than what a request's may. */
MUST_CHECK enum status protobuf_unpack_within(const ProtobufCMessageDescriptor *type,
                                              struct text message, size_t budget_bytes,
                                              struct arena *arena, void **out, struct error *err);

/* Appends a message's fields. */
void protobuf_write(struct buffer *buffer, const ProtobufCMessage *message);

/* Appends what comes before a delimited field's bytes, and says how long that is. */
void protobuf_write_header(struct buffer *buffer, uint32_t number, size_t value_bytes);
size_t protobuf_header_bytes(uint32_t number, size_t value_bytes);

/* Needs room for PROTOBUF_MAX_VARINT_BYTES, and returns how many it used. */
size_t protobuf_format_varint(uint8_t *out, uint64_t value);

/* Replaces what is not UTF-8, since a client drops a message over one such string. */
void protobuf_mend_string(char *text);

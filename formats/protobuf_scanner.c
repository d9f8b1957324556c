#include "formats/protobuf_scanner.h"

#include <inttypes.h>

#define malformed(scanner, ...) \
    ((scanner)->is_malformed = true, fail((scanner)->err, ST_INVALID, __VA_ARGS__))

static inline enum status read_varint(struct protobuf_scanner *scanner, uint64_t end,
                                      uint64_t *value)
{
    *value = 0;
    for (int i = 0; i < PROTOBUF_MAX_VARINT_BYTES; i++) {
        if (scanner->at == end)
            return malformed(scanner, "it is cut short");
        if (scanner->at - scanner->window_at >= scanner->window.length)
            TRY(scanner->refill(scanner));

        uint8_t byte = (uint8_t)scanner->window.bytes[scanner->at++ - scanner->window_at];
        *value |= (uint64_t)(byte & 0x7f) << 7 * i;
        if (byte < 0x80)
            return ST_OK;
    }
    return malformed(scanner, "a number is too long");
}

enum status protobuf_read_head(struct protobuf_scanner *scanner, uint64_t end,
                               struct protobuf_head *out)
{
    uint64_t tag;
    TRY(read_varint(scanner, end, &tag));
    if (tag >> 3 == 0 || tag > UINT32_MAX)
        return malformed(scanner, "it has no valid number");

    *out = (struct protobuf_head){.number = (uint32_t)(tag >> 3),
                                  .wire_type = (enum wire_type)(tag & 7)};
    switch (out->wire_type) {
    case WIRE_VARINT:
        return read_varint(scanner, end, &out->varint);
    case WIRE_LENGTH:
        TRY(read_varint(scanner, end, &out->size_bytes));
        break;
    case WIRE_8_BYTES:
        out->size_bytes = 8;
        break;
    case WIRE_4_BYTES:
        out->size_bytes = 4;
        break;
    default:
        return malformed(scanner, "it has no known encoding");
    }

    if (out->size_bytes > end - scanner->at)
        return malformed(scanner, "it needs %" PRIu64 " bytes, but has %" PRIu64, out->size_bytes,
                         end - scanner->at);
    return ST_OK;
}

enum status protobuf_scan_fields(struct protobuf_scanner *scanner,
                                 const ProtobufCMessageDescriptor *type, uint64_t end)
{
    while (scanner->at < end) {
        uint64_t start = scanner->at;
        struct protobuf_head head;
        enum status status = protobuf_read_head(scanner, end, &head);
        if (scanner->is_malformed)
            error_prefix(scanner->err, "malformed protobuf: %s has a broken field at byte %" PRIu64,
                         type->name, start);
        TRY(status);

        if (++scanner->field_count > scanner->max_fields)
            return fail(scanner->err, ST_TOO_LARGE,
                        "the message has more fields than the limit of %zu (--max-protobuf-fields)",
                        scanner->max_fields);

        uint64_t next = scanner->at + head.size_bytes;
        head.parent = type;
        head.field = protobuf_c_message_descriptor_get_field(type, head.number);
        if (head.field)
            TRY(scanner->visit(scanner, &head));
        scanner->at = next;
    }
    return ST_OK;
}

enum status protobuf_scan_inside(struct protobuf_scanner *scanner, const struct protobuf_head *head)
{
    if (++scanner->depth > PROTOBUF_MAX_DEPTH)
        return malformed(scanner, "%s is nested more than %d messages deep", head->field->name,
                         PROTOBUF_MAX_DEPTH);

    TRY(protobuf_scan_fields(scanner, head->field->descriptor, scanner->at + head->size_bytes));
    scanner->depth--;
    return ST_OK;
}

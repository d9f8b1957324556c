#include "formats/protobuf.h"

#include "base/macros.h"
#include "base/utf8.h"

#define VARINT_MAX_BYTES 10
#define MAX_FIELD_NUMBER ((1U << 29) - 1)

enum wire_type {
    WIRE_VARINT = 0,
    WIRE_8_BYTES = 1,
    WIRE_LENGTH = 2,
    WIRE_4_BYTES = 5,
};

/* Reading. */

static bool take_bytes(struct text *rest, uint64_t length, struct text *out)
{
    if (length > rest->length)
        return false;
    *out = (struct text){rest->bytes, (size_t)length};
    *rest = (struct text){rest->bytes + length, rest->length - (size_t)length};
    return true;
}

static bool take_varint(struct text *rest, uint64_t *value)
{
    *value = 0;
    for (size_t i = 0; i < MIN(rest->length, VARINT_MAX_BYTES); i++) {
        uint8_t byte = (uint8_t)rest->bytes[i];
        *value |= (uint64_t)(byte & 0x7f) << 7 * i;
        if (byte < 0x80)
            return take_bytes(rest, i + 1, &(struct text){0});
    }
    return false;
}

static bool take_value(struct text *rest, uint64_t wire_type, struct text *out)
{
    uint64_t number;
    switch (wire_type) {
    case WIRE_VARINT:
        return take_varint(rest, &number);
    case WIRE_8_BYTES:
        return take_bytes(rest, 8, out);
    case WIRE_4_BYTES:
        return take_bytes(rest, 4, out);
    case WIRE_LENGTH:
        return take_varint(rest, &number) && take_bytes(rest, number, out);
    default:
        return false;
    }
}

bool protobuf_take_field(struct text *rest, struct protobuf_field *out)
{
    struct text after = *rest;
    uint64_t tag;
    if (!take_varint(&after, &tag) || tag >> 3 == 0 || tag >> 3 > MAX_FIELD_NUMBER)
        return false;

    *out = (struct protobuf_field){(uint32_t)(tag >> 3), .is_delimited = (tag & 7) == WIRE_LENGTH};
    if (!take_value(&after, tag & 7, &out->value))
        return false;
    *rest = after;
    return true;
}

/* Scanning. */

struct scan {
    const char *start;
    size_t field_count, max_fields;
    struct error *err;
};

static bool is_c_string(struct text text)
{
    return utf8_valid_length(text.bytes, text.length) == text.length &&
           !memchr(text.bytes, '\0', text.length);
}

static enum status scan_message(struct scan *scan, const ProtobufCMessageDescriptor *type,
                                struct text rest, int depth)
{
    if (depth > PROTOBUF_MAX_DEPTH)
        return fail(scan->err, ST_INVALID, "messages are nested over %d deep", PROTOBUF_MAX_DEPTH);

    for (struct protobuf_field field; protobuf_take_field(&rest, &field);) {
        if (++scan->field_count > scan->max_fields)
            return fail(scan->err, ST_TOO_LARGE,
                        "the message has more fields than the limit of %zu (--max-protobuf-fields)",
                        scan->max_fields);

        const ProtobufCFieldDescriptor *known =
            protobuf_c_message_descriptor_get_field(type, field.number);
        if (!known || known->type < PROTOBUF_C_TYPE_STRING)
            continue;

        if (!field.is_delimited)
            return fail(scan->err, ST_INVALID, "%s.%s holds a number, which is the wrong type",
                        type->name, known->name);
        if (known->type == PROTOBUF_C_TYPE_STRING && !is_c_string(field.value))
            return fail(scan->err, ST_INVALID, "%s.%s is not UTF-8, or holds a NUL", type->name,
                        known->name);
        if (known->type == PROTOBUF_C_TYPE_MESSAGE)
            TRY(scan_message(scan, known->descriptor, field.value, depth + 1));
    }

    if (rest.length > 0)
        return fail(scan->err, ST_INVALID, "malformed protobuf: %s has a broken field at byte %td",
                    type->name, rest.bytes - scan->start);
    return ST_OK;
}

enum status protobuf_scan(const ProtobufCMessageDescriptor *type, struct text message,
                          size_t max_fields, struct error *err)
{
    struct scan scan = {message.bytes, .max_fields = max_fields, .err = err};
    return scan_message(&scan, type, message, 1);
}

/* Unpacking. */

struct budget {
    struct arena *arena;
    size_t left_bytes;
    bool is_spent, has_arena_failed;
};

static void *spend(void *context, size_t size_bytes)
{
    struct budget *budget = context;
    if (size_bytes > budget->left_bytes) {
        budget->is_spent = true;
        return NULL;
    }

    budget->left_bytes -= size_bytes;
    void *memory = arena_alloc(budget->arena, size_bytes);
    budget->has_arena_failed |= !memory;
    return memory;
}

static void leave_to_arena(void *context, void *memory)
{
    (void)context, (void)memory;
}

enum status protobuf_unpack(const ProtobufCMessageDescriptor *type, struct text message,
                            struct arena *arena, void **out, struct error *err)
{
    /* A list of one-letter texts grows the most of any real message, about 30-fold. A field that is
     * given again and again is merged each time, and would grow with its count squared. */
    struct budget budget = {arena, .left_bytes = 16 * KIB + 64 * message.length};
    ProtobufCAllocator allocator = {spend, leave_to_arena, &budget};

    *out =
        protobuf_c_message_unpack(type, &allocator, message.length, (const uint8_t *)message.bytes);
    if (*out)
        return ST_OK;
    if (budget.has_arena_failed)
        return arena_fail(arena, err);
    return fail(err, ST_INVALID, "malformed protobuf: %s has %s", type->name,
                budget.is_spent ? "far too many fields for its size" : "a field of the wrong type");
}

/* Writing. */

void protobuf_write(struct buffer *buffer, const ProtobufCMessage *message)
{
    char *room = buffer_reserve(buffer, protobuf_c_message_get_packed_size(message));
    if (room)
        buffer_commit(buffer, protobuf_c_message_pack(message, (uint8_t *)room));
}

static size_t format_varint(uint8_t *out, uint64_t value)
{
    size_t length = 0;
    for (; value >= 0x80; value >>= 7)
        out[length++] = (uint8_t)(value | 0x80);
    out[length] = (uint8_t)value;
    return length + 1;
}

static size_t format_header(uint8_t *out, uint32_t number, size_t value_bytes)
{
    size_t tag_bytes = format_varint(out, (uint64_t)number << 3 | WIRE_LENGTH);
    return tag_bytes + format_varint(out + tag_bytes, value_bytes);
}

void protobuf_write_header(struct buffer *buffer, uint32_t number, size_t value_bytes)
{
    uint8_t header[2 * VARINT_MAX_BYTES];
    buffer_append(buffer, header, format_header(header, number, value_bytes));
}

size_t protobuf_header_bytes(uint32_t number, size_t value_bytes)
{
    uint8_t header[2 * VARINT_MAX_BYTES];
    return format_header(header, number, value_bytes);
}

void protobuf_mend_string(char *text)
{
    for (const char *end = text + strlen(text); text < end; text += utf8_valid_width(text, end))
        if (utf8_valid_width(text, end) == 0)
            *text = '?';
}

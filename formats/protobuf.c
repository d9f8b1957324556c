#include "formats/protobuf.h"

#include <stdalign.h>

#include "base/macros.h"
#include "base/utf8.h"

/* Scanning. */

bool protobuf_take_field(struct text *rest, struct protobuf_field *out)
{
    struct error ignored;
    struct protobuf_scanner scanner = {.window = *rest, .err = &ignored};
    struct protobuf_head head;
    if (rest->length == 0 || protobuf_read_head(&scanner, rest->length, &head) != ST_OK)
        return false;

    *out = (struct protobuf_field){
        head.number, head.wire_type == WIRE_LENGTH, {rest->bytes + scanner.at, head.size_bytes}};
    size_t taken_bytes = scanner.at + head.size_bytes;
    *rest = (struct text){rest->bytes + taken_bytes, rest->length - taken_bytes};
    return true;
}

static bool is_c_string(struct text text)
{
    return utf8_valid_length(text.bytes, text.length) == text.length &&
           !memchr(text.bytes, '\0', text.length);
}

static enum status check_field(struct protobuf_scanner *scanner, const struct protobuf_head *head)
{
    const ProtobufCFieldDescriptor *field = head->field;
    if (field->type < PROTOBUF_C_TYPE_STRING)
        return ST_OK;
    if (head->wire_type != WIRE_LENGTH)
        return fail(scanner->err, ST_INVALID, "%s.%s holds a number, which is the wrong type",
                    head->parent->name, field->name);

    struct text value = {scanner->window.bytes + scanner->at, head->size_bytes};
    if (field->type == PROTOBUF_C_TYPE_STRING && !is_c_string(value))
        return fail(scanner->err, ST_INVALID, "%s.%s is not UTF-8, or holds a NUL",
                    head->parent->name, field->name);
    return field->type == PROTOBUF_C_TYPE_MESSAGE ? protobuf_scan_inside(scanner, head) : ST_OK;
}

enum status protobuf_scan(const ProtobufCMessageDescriptor *type, struct text message,
                          size_t max_fields, struct error *err)
{
    /* The message itself counts towards the depth. */
    struct protobuf_scanner scanner = {
        .window = message, .visit = check_field, .max_fields = max_fields, .err = err, .depth = 1};
    return protobuf_scan_fields(&scanner, type, message.length);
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
    size_bytes = ROUND_UP(size_bytes, alignof(max_align_t)); /* as the arena does */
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

enum status protobuf_unpack_within(const ProtobufCMessageDescriptor *type, struct text message,
                                   size_t budget_bytes, struct arena *arena, void **out,
                                   struct error *err)
{
    struct budget budget = {arena, .left_bytes = budget_bytes};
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

enum status protobuf_unpack(const ProtobufCMessageDescriptor *type, struct text message,
                            struct arena *arena, void **out, struct error *err)
{
    /* A list of one-letter texts grows the most of any real message, about 35-fold. A field that is
     * given again and again is merged each time, and would grow with its count squared. */
    return protobuf_unpack_within(type, message, 16 * KIB + 64 * message.length, arena, out, err);
}

/* Writing. */

void protobuf_write(struct buffer *buffer, const ProtobufCMessage *message)
{
    char *room = buffer_reserve(buffer, protobuf_c_message_get_packed_size(message));
    if (room)
        buffer_commit(buffer, protobuf_c_message_pack(message, (uint8_t *)room));
}

size_t protobuf_format_varint(uint8_t *out, uint64_t value)
{
    size_t length = 0;
    for (; value >= 0x80; value >>= 7)
        out[length++] = (uint8_t)(value | 0x80);
    out[length] = (uint8_t)value;
    return length + 1;
}

static size_t format_header(uint8_t *out, uint32_t number, size_t value_bytes)
{
    size_t tag_bytes = protobuf_format_varint(out, (uint64_t)number << 3 | WIRE_LENGTH);
    return tag_bytes + protobuf_format_varint(out + tag_bytes, value_bytes);
}

void protobuf_write_header(struct buffer *buffer, uint32_t number, size_t value_bytes)
{
    uint8_t header[2 * PROTOBUF_MAX_VARINT_BYTES];
    buffer_append(buffer, header, format_header(header, number, value_bytes));
}

size_t protobuf_header_bytes(uint32_t number, size_t value_bytes)
{
    uint8_t header[2 * PROTOBUF_MAX_VARINT_BYTES];
    return format_header(header, number, value_bytes);
}

void protobuf_mend_string(char *text)
{
    for (const char *end = text + strlen(text); text < end; text += utf8_valid_width(text, end))
        if (utf8_valid_width(text, end) == 0)
            *text = '?';
}

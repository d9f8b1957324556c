#include "formats/json/message.h"

#include <inttypes.h>

#include "formats/json/writer.h"
#include "formats/pbtxt.h"

static const void *member_at(const ProtobufCMessage *message, unsigned offset)
{
    return (const char *)message + offset;
}

static void write_element(struct buffer *buffer, const ProtobufCFieldDescriptor *field,
                          const void *array, size_t index)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
        json_write_message(buffer, ((const ProtobufCMessage *const *)array)[index]);
        break;
    case PROTOBUF_C_TYPE_STRING:
        json_write_string(buffer, ((const char *const *)array)[index]);
        break;
    case PROTOBUF_C_TYPE_ENUM:
        json_write_string(buffer, protobuf_c_enum_descriptor_get_value(field->descriptor,
                                                                       ((const int *)array)[index])
                                      ->name);
        break;
    case PROTOBUF_C_TYPE_BOOL:
        buffer_append_text(buffer, ((const protobuf_c_boolean *)array)[index] ? "true" : "false");
        break;
    case PROTOBUF_C_TYPE_INT32:
        buffer_printf(buffer, "%" PRId32, ((const int32_t *)array)[index]);
        break;
    case PROTOBUF_C_TYPE_INT64:
        buffer_printf(buffer, "%" PRId64, ((const int64_t *)array)[index]);
        break;
    case PROTOBUF_C_TYPE_UINT32:
        buffer_append_decimal(buffer, ((const uint32_t *)array)[index]);
        break;
    default:
        buffer_append_decimal(buffer, ((const uint64_t *)array)[index]);
    }
}

/* A key that is a number goes in quotes too. */
static void write_map_entry(struct buffer *buffer, const ProtobufCMessage *entry)
{
    const ProtobufCFieldDescriptor *key = entry->descriptor->fields, *value = key + 1;
    const char *quote = key->type == PROTOBUF_C_TYPE_STRING ? "" : "\"";
    buffer_append_text(buffer, quote);
    write_element(buffer, key, member_at(entry, key->offset), 0);
    buffer_printf(buffer, "%s:", quote);
    write_element(buffer, value, member_at(entry, value->offset), 0);
}

static void write_repeated(struct buffer *buffer, const ProtobufCMessage *message,
                           const ProtobufCFieldDescriptor *field)
{
    size_t count = *(const size_t *)member_at(message, field->quantifier_offset);
    const void *array;
    memcpy(&array, member_at(message, field->offset), sizeof array);

    bool is_map = pbtxt_is_map(field);
    buffer_append_text(buffer, is_map ? "{" : "[");
    for (size_t i = 0; i < count; i++) {
        buffer_append_text(buffer, i > 0 ? "," : "");
        if (is_map)
            write_map_entry(buffer, ((const ProtobufCMessage *const *)array)[i]);
        else
            write_element(buffer, field, array, i);
    }
    buffer_append_text(buffer, is_map ? "}" : "]");
}

static bool is_present(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field)
{
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        return *(const uint32_t *)member_at(message, field->quantifier_offset) == field->id;
    return field->label == PROTOBUF_C_LABEL_REPEATED || field->type != PROTOBUF_C_TYPE_MESSAGE ||
           *(const void *const *)member_at(message, field->offset);
}

void json_write_message(struct buffer *buffer, const ProtobufCMessage *message)
{
    const char *separator = "";
    buffer_append_text(buffer, "{");

    for (size_t i = 0; message && i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        if (!is_present(message, field))
            continue;

        buffer_printf(buffer, "%s\"%s\":", separator, field->name);
        separator = ",";
        if (field->label == PROTOBUF_C_LABEL_REPEATED)
            write_repeated(buffer, message, field);
        else
            write_element(buffer, field, member_at(message, field->offset), 0);
    }
    buffer_append_text(buffer, "}");
}

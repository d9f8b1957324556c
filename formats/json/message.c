#include "formats/json/message.h"

#include <string.h>

#include "formats/number.h"
#include "formats/pbtxt.h"

static const void *member_at(const ProtobufCMessage *message, unsigned offset)
{
    return (const char *)message + offset;
}

static void write_element(struct json_writer *json, const char *key,
                          const ProtobufCFieldDescriptor *field, const void *array, size_t index)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
        json_write_message(json, key, ((const ProtobufCMessage *const *)array)[index]);
        break;
    case PROTOBUF_C_TYPE_STRING:
        json_write_string(json, key, ((const char *const *)array)[index]);
        break;
    case PROTOBUF_C_TYPE_ENUM: {
        int value = ((const int *)array)[index];
        json_write_string(json, key,
                          protobuf_c_enum_descriptor_get_value(field->descriptor, value)->name);
        break;
    }
    case PROTOBUF_C_TYPE_BOOL:
        json_write_bool(json, key, ((const protobuf_c_boolean *)array)[index]);
        break;
    case PROTOBUF_C_TYPE_FLOAT:
        json_write_float(json, key, ((const float *)array)[index]);
        break;
    case PROTOBUF_C_TYPE_INT32:
        json_write_signed(json, key, ((const int32_t *)array)[index]);
        break;
    case PROTOBUF_C_TYPE_INT64:
        json_write_signed(json, key, ((const int64_t *)array)[index]);
        break;
    case PROTOBUF_C_TYPE_UINT32:
        json_write_unsigned(json, key, ((const uint32_t *)array)[index]);
        break;
    default:
        json_write_unsigned(json, key, ((const uint64_t *)array)[index]);
    }
}

static void write_map_entry(struct json_writer *json, const ProtobufCMessage *entry)
{
    const ProtobufCFieldDescriptor *key = entry->descriptor->fields, *value = key + 1;
    const void *key_member = member_at(entry, key->offset);

    char digits[NUMBER_MAX_BYTES + 1] = "";
    const char *name = digits;
    if (key->type == PROTOBUF_C_TYPE_STRING)
        name = *(const char *const *)key_member;
    else
        number_format_unsigned(digits, *(const uint64_t *)key_member);
    write_element(json, name, value, member_at(entry, value->offset), 0);
}

static void write_repeated(struct json_writer *json, const ProtobufCMessage *message,
                           const ProtobufCFieldDescriptor *field)
{
    size_t count = *(const size_t *)member_at(message, field->quantifier_offset);
    const void *array;
    memcpy(&array, member_at(message, field->offset), sizeof array);

    if (pbtxt_is_map(field)) {
        json_begin_object(json, field->name);
        for (size_t i = 0; i < count; i++)
            write_map_entry(json, ((const ProtobufCMessage *const *)array)[i]);
        json_end_object(json);
    } else {
        json_begin_array(json, field->name);
        for (size_t i = 0; i < count; i++)
            write_element(json, NULL, field, array, i);
        json_end_array(json);
    }
}

static bool is_present(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field)
{
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        return *(const uint32_t *)member_at(message, field->quantifier_offset) == field->id;
    return field->label == PROTOBUF_C_LABEL_REPEATED || field->type != PROTOBUF_C_TYPE_MESSAGE ||
           *(const void *const *)member_at(message, field->offset);
}

void json_write_message(struct json_writer *json, const char *key, const ProtobufCMessage *message)
{
    json_begin_object(json, key);
    for (size_t i = 0; message && i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        if (!is_present(message, field))
            continue;

        if (field->label == PROTOBUF_C_LABEL_REPEATED)
            write_repeated(json, message, field);
        else
            write_element(json, field->name, field, member_at(message, field->offset), 0);
    }
    json_end_object(json);
}

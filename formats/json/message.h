/* message.h: a protobuf message as Triton writes it in JSON: fields by their own names, enums by
 * name, and 64-bit integers as numbers. An absent message is left out, and nothing else is. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "formats/json/writer.h"

/* For messages with no floats and no bytes, whose maps have strings or uint64 as keys. */
void json_write_message(struct json_writer *json, const char *key, const ProtobufCMessage *message);

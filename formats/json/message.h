/* message.h: a protobuf message as Triton writes it in JSON: fields by their own names, enums by
 * name, and 64-bit integers as numbers. An absent message is left out, and nothing else is. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "base/buffer.h"

/* For messages with no floats and no bytes. */
void json_write_message(struct buffer *buffer, const ProtobufCMessage *message);

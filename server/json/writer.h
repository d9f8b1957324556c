/* writer.h: JSON values, appended to a buffer. The caller writes the punctuation between them. */
#pragma once

#include "base/dtype.h"
#include "server/buffer.h"

/* Quoted and escaped. A byte that is not part of valid UTF-8 becomes U+FFFD. */
void json_write_string(struct buffer *buffer, const char *text);

/* A flat array. Values that are not finite come out as bare NaN, Infinity and -Infinity. */
void json_write_elements(struct buffer *buffer, const void *array, enum dtype dtype, int64_t count);

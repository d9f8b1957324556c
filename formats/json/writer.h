/* writer.h: JSON values, appended to a buffer. The caller writes the punctuation between them. */
#pragma once

#include "base/buffer.h"
#include "base/dtype.h"
#include "base/text.h"

/* Quoted and escaped. A byte that is not part of valid UTF-8 becomes U+FFFD. */
void json_write_string(struct buffer *buffer, const char *text);
void json_write_text(struct buffer *buffer, struct text text);

/* Quoted, and padded with '='. */
void json_write_base64(struct buffer *buffer, const void *bytes, size_t size_bytes);

/* A flat array. Values that are not finite come out as bare NaN, Infinity and -Infinity. */
void json_write_elements(struct buffer *buffer, const void *array, enum dtype dtype, int64_t count);

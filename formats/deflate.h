/* deflate.h: compresses a reply for a client that asks. Any thread may call these functions. */
#pragma once

#include "base/buffer.h"

/* "gzip" or "deflate", whichever an Accept-Encoding prefers; NULL if it takes neither, or is NULL.
 */
const char *encoding_choose(const char *accepted);

/* Replaces the buffer's bytes. A failure sticks to the buffer. */
void deflate_buffer(struct buffer *buffer, const char *encoding);

/* inflate.h: undoes gzip and deflate. It takes milliseconds, so keep it off the loop. */
#pragma once

#include "base/arena.h"
#include "base/text.h"

/* `encoding` is "gzip", or "deflate" for zlib's format; others are ST_UNSUPPORTED. Whatever would
 * inflate past the limit is refused before anything is allocated for it. The result has a
 * NUL after it. */
MUST_CHECK enum status inflate_body(const char *encoding, struct text compressed,
                                    size_t limit_bytes, struct arena *arena, struct text *out,
                                    struct error *err);

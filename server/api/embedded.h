/* embedded.h: files of the source tree that the build compresses and copies into the program. */
#pragma once

#include "formats/inflate.h"

/* `embed_files` in server/module.am writes these, as the rows of a table. */
struct embedded_file {
    const char *name; /* without its folder */
    size_t size_bytes;
    const unsigned char *gzip;
    size_t gzip_bytes;
};

/* The text has a NUL after it. A file of up to about 12 KB is quick enough for the loop. */
MUST_CHECK static inline enum status embedded_read(const struct embedded_file *file,
                                                   struct arena *arena, struct text *out,
                                                   struct error *err)
{
    struct text compressed = {(const char *)file->gzip, file->gzip_bytes};
    return inflate_body("gzip", compressed, file->size_bytes, arena, out, err);
}

/* embedded.h: files of the source tree that the build copies into the program. */
#pragma once

#include <stddef.h>

/* `embed_files` in server/module.am writes these, as the rows of a table. */
struct embedded_file {
    const char *name;           /* without its folder */
    const unsigned char *bytes; /* with a NUL after them */
    size_t size_bytes;
};

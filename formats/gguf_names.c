/* gguf_names.c: what the name of a GGUF file says. */
#include "formats/gguf.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#define DIGITS "[0-9][0-9][0-9][0-9][0-9]"

bool gguf_is_path(const char *path)
{
    return fnmatch("*.gguf", path, FNM_CASEFOLD) == 0;
}

bool gguf_is_model(const char *name)
{
    struct gguf_part part = gguf_part_of(name);
    return gguf_is_path(name) && part.number == 1 && part.count > 0 &&
           fnmatch("@(*mmproj*|imatrix*)", name, FNM_EXTMATCH | FNM_CASEFOLD) != 0;
}

struct gguf_part gguf_part_of(const char *path)
{
    size_t length = strlen(path);
    if (fnmatch("*-" DIGITS "-of-" DIGITS ".gguf", path, 0) != 0)
        return (struct gguf_part){length - (gguf_is_path(path) ? strlen(".gguf") : 0), 1, 1};

    size_t stem_length = length - strlen("-00001-of-00002.gguf");
    return (struct gguf_part){
        stem_length,
        (unsigned)strtoul(path + stem_length + strlen("-"), NULL, 10),
        (unsigned)strtoul(path + stem_length + strlen("-00001-of-"), NULL, 10),
    };
}

void gguf_part_path(char *path, size_t size_bytes, const char *first, struct gguf_part part)
{
    if (part.number == 1)
        snprintf(path, size_bytes, "%s", first);
    else
        snprintf(path, size_bytes, "%.*s-%05u-of-%05u.gguf", (int)part.stem_length, first,
                 part.number, part.count);
}

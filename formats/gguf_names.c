/* gguf_names.c: what the name of a GGUF file says. */
#include "formats/gguf.h"

#include <fnmatch.h>
#include <stdlib.h>

#define DIGITS "[0-9][0-9][0-9][0-9][0-9]"

bool gguf_is_path(const char *path)
{
    return fnmatch("*.gguf", path, FNM_CASEFOLD) == 0;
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

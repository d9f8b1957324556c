/* file.h: reads a JSON file as Python programs write it.
 *
 * A UTF-8 byte order mark is skipped. The bare words NaN, Infinity and -Infinity read as null,
 * since jansson has no such numbers. An integer beyond 64 bits reads as a real. A string may hold
 * NULs; an object's key may not. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/status.h"

/* The caller releases `*root`, an object or an array, with json_decref(). ST_NOT_FOUND if there is
 * no such file. A syntax error is ST_INVALID, and names the file, the line and the column. */
MUST_CHECK enum status json_file_read(const char *path, json_t **root, struct error *err);

/* As json_loadb(), but with the bare words and the huge integers. */
json_t *json_text_parse(const char *text, size_t length, size_t flags, json_error_t *problem);

/* Whether that is why a parse has failed. jansson leaves the message empty for some allocations. */
static inline bool json_ran_out_of_memory(const json_error_t *problem)
{
    return problem->text[0] == '\0' || json_error_code(problem) == json_error_out_of_memory;
}

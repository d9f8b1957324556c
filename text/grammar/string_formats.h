/* string_formats.h: the values of the keyword `format`. */
#pragma once

#include <stdint.h>

#include "base/text.h"

struct string_format {
    const char *name;
    const char *pattern; /* of a part of what is valid, or all; NULL if every string is */
    uint32_t max_length; /* or 0 */
};

/* NULL if it is unknown. */
const struct string_format *string_format_find(struct text name);

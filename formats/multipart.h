/* multipart.h: reads the parts of a multipart/form-data body (RFC 7578), with no copy. */
#pragma once

#include "base/status.h"
#include "base/text.h"

#define MAX_BOUNDARY_BYTES 70

struct multipart_reader {
    char delimiter[MAX_BOUNDARY_BYTES + sizeof "\r\n--"]; /* a line break, dashes, the boundary */
    struct text rest;                                     /* what follows the last delimiter */
};

/* Both lie in the body. */
struct form_part {
    struct text name, content;
};

/* `content_type` is the header's value, or NULL. Refuses any other type. */
MUST_CHECK enum status multipart_begin(struct multipart_reader *reader, const char *content_type,
                                       struct text body, struct error *err);

/* After the last part, the name's `bytes` is NULL. */
MUST_CHECK enum status multipart_next(struct multipart_reader *reader, struct form_part *part,
                                      struct error *err);

/* base64.h: files that come inside a text. */
#pragma once

#include "base/arena.h"
#include "base/text.h"

/* Decodes into the arena. Line breaks are passed over. */
MUST_CHECK enum status base64_decode(struct text text, struct arena *arena, struct text *out,
                                     struct error *err);

/* The same, and also the data of a URL such as "data:image/png;base64,...". Any other URL is
 * refused, with a message that says that none is fetched. */
MUST_CHECK enum status base64_decode_file(struct text text, struct arena *arena, struct text *out,
                                          struct error *err);

/* responses.h: OpenAI's responses, with no state: each request brings its whole conversation. */
#pragma once

#include "server/api/generation/openai.h"

/* From responses_request.c, for responses.c, which words the reply. */
extern const struct request_field responses_fields[];

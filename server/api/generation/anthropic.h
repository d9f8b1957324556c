/* anthropic.h: Anthropic's messages. */
#pragma once

#include "server/api/generation/call.h"

/* From anthropic_request.c, for anthropic.c, which words the reply. */
extern const struct request_field anthropic_fields[];
MUST_CHECK enum status anthropic_prepare(struct generation_call *call, struct error *err);

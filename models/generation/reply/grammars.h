/* grammars.h: the grammars of a request's content and of its tool calls. */
#pragma once

#include "models/generation/reply/rules.h"

/* Sets the rules' grammars, where they need any. Those that are set must be released, even if it
 * fails. Requests share a grammar only if they have the same salt. */
MUST_CHECK enum status grammars_acquire(struct reply_rules *rules, struct text salt,
                                        struct error *err);

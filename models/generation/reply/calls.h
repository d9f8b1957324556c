/* calls.h: reads tool calls from the text between their markers. */
#pragma once

#include "models/generation/reply/rules.h"

/* In the rules' arena. */
struct call_list {
    struct reply_segment *items;
    size_t count;
};

/* The body needs a NUL somewhere after it. The list is empty unless all of the body is calls to
 * tools that were offered. It fails only for want of memory. */
MUST_CHECK enum status calls_parse(const struct reply_rules *rules, struct text body,
                                   struct call_list *out, struct error *err);

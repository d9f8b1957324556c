/* work.h: one call of a kernel on strings.
 *
 * No shape tells how long its strings are, so the scheduler cannot know how long it takes. It
 * counts its work instead, and now and then gives way, or stops if it is no longer wanted. */
#pragma once

#include "base/string_store.h"
#include "base/text.h"
#include "kernels/kernel.h"

struct string_work {
    const struct launch *launch;
    const struct call *call;
    size_t unreported_bytes;
    struct re2_search *search; /* made on first use */
    struct error err;
};

/* Computes each call in turn. A failure becomes that call's fault. */
enum status work_on_calls(const struct launch *launch,
                          enum status (*compute)(struct string_work *work));

/* Counts work like that of reading so many bytes. ST_CANCELLED if nobody wants the call. */
MUST_CHECK enum status work_report(struct string_work *work, size_t size_bytes);

/* Room for bytes that last as long as the request, aligned for any type. */
MUST_CHECK enum status work_take(struct string_work *work, size_t size_bytes, void **out);

MUST_CHECK enum status work_require_utf8(struct string_work *work, struct text text);

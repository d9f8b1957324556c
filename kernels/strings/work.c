#include "kernels/strings/work.h"

#include <stdio.h>

#include "base/macros.h"
#include "base/utf8.h"
#include "kernels/strings/re2.h"

/* A few milliseconds of matching a pattern, and far less of anything else. */
#define BYTES_PER_REPORT (128 * KIB)

enum status work_on_calls(const struct launch *launch,
                          enum status (*compute)(struct string_work *work))
{
    for (size_t i = 0; i < launch->count; i++) {
        struct string_work work = {.launch = launch, .call = &launch->calls[i]};
        enum status status = compute(&work);
        re2_search_destroy(work.search);
        if (status == ST_OK)
            continue;

        struct fault *fault = work.call->fault;
        *fault = (struct fault){.raised = true, .status = (int32_t)status};
        snprintf(fault->reason, sizeof fault->reason, "%.*s", (int)sizeof fault->reason - 1,
                 work.err.text);
    }
    return ST_OK;
}

enum status work_report(struct string_work *work, size_t size_bytes)
{
    work->unreported_bytes += size_bytes;
    if (work->unreported_bytes < BYTES_PER_REPORT)
        return ST_OK;
    work->unreported_bytes = 0;

    const struct launch *launch = work->launch;
    if (launch->yield && launch->yield->is_due(launch->yield))
        launch->yield->give_way(launch->yield);
    if (launch->is_abandoned && launch->is_abandoned(launch, (size_t)(work->call - launch->calls)))
        return fail(&work->err, ST_CANCELLED, "the request was cancelled");
    return ST_OK;
}

enum status work_take(struct string_work *work, size_t size_bytes, void **out)
{
    return string_store_take(work->call->strings, size_bytes, out, &work->err);
}

enum status work_require_utf8(struct string_work *work, struct text text)
{
    size_t valid = utf8_valid_length(text.bytes, text.length);
    if (valid < text.length)
        return fail(&work->err, ST_INVALID, "a string is not valid UTF-8 at byte %zu", valid);
    return ST_OK;
}

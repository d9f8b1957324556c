#include "server/net/limits.h"

#include <inttypes.h>

enum status limits_check_body(const struct net_limits *limits, uint64_t size_bytes, bool is_partial,
                              struct error *err)
{
    if (size_bytes <= limits->max_body_bytes)
        return ST_OK;
    return fail(err, ST_TOO_LARGE,
                "the body has %s%" PRIu64 " bytes, over the limit of %zu (--max-body-bytes)",
                is_partial ? "at least " : "", size_bytes, limits->max_body_bytes);
}

void limits_word_large_head(const struct net_limits *limits, struct error *err)
{
    error_set(err,
              "the request line and headers are over the limit of %zu bytes (--max-header-bytes)",
              limits->max_header_bytes);
}

void limits_word_slow_head(const struct net_limits *limits, struct error *err)
{
    error_set(err, "the headers took longer than the limit of %zu ms (--header-timeout)",
              limits->header_timeout_ms);
}

void limits_word_slow_body(const struct net_limits *limits, size_t size_bytes, struct error *err)
{
    error_set(err, "the body stalled after %zu bytes, for over %zu ms (--body-timeout)", size_bytes,
              limits->body_timeout_ms);
}

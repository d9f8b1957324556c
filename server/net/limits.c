#include "server/net/limits.h"

#include <inttypes.h>

static enum status check_size(uint64_t size_bytes, bool is_partial, size_t limit_bytes,
                              const char *flag, struct error *err)
{
    if (size_bytes <= limit_bytes)
        return ST_OK;
    return fail(err, ST_TOO_LARGE, "the body has %s%" PRIu64 " bytes, over the limit of %zu (%s)",
                is_partial ? "at least " : "", size_bytes, limit_bytes, flag);
}

enum status limits_check_body(const struct net_limits *limits, uint64_t size_bytes, bool is_partial,
                              struct error *err)
{
    return check_size(size_bytes, is_partial, limits->max_body_bytes, "--max-body-bytes", err);
}

enum status limits_check_upload(const struct net_limits *limits, uint64_t size_bytes,
                                bool is_partial, struct error *err)
{
    return check_size(size_bytes, is_partial, limits->max_upload_bytes, "--max-upload-bytes", err);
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

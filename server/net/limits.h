/* limits.h: what a client may ask of a connection, and the words for going past that, which are the
 * same in every protocol. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

struct net_limits {
    size_t max_connections;
    size_t max_header_bytes;
    size_t max_body_bytes;
    size_t max_upload_bytes; /* of a body that goes to disk */
    size_t header_timeout_ms;
    size_t body_timeout_ms;
    size_t send_timeout_ms;
    size_t idle_timeout_ms;
};

/* `is_partial` says that more of the body may follow. */
MUST_CHECK enum status limits_check_body(const struct net_limits *limits, uint64_t size_bytes,
                                         bool is_partial, struct error *err);
MUST_CHECK enum status limits_check_upload(const struct net_limits *limits, uint64_t size_bytes,
                                           bool is_partial, struct error *err);

void limits_word_large_head(const struct net_limits *limits, struct error *err);
void limits_word_slow_head(const struct net_limits *limits, struct error *err);
void limits_word_slow_body(const struct net_limits *limits, size_t size_bytes, struct error *err);

/* body.h: takes in the body of a plain request, over either version of HTTP: into the exchange's
 * arena, into its spool, or nowhere. In the last two cases the gathering only counts. */
#pragma once

#include "server/net/byte_buffer.h"
#include "server/net/exchange.h"
#include "server/net/limits.h"

/* A body of known length is reserved whole: better to refuse some now than all halfway. */
MUST_CHECK enum status body_expect(struct byte_buffer *body, struct exchange *exchange,
                                   const struct net_limits *limits, uint64_t size_bytes,
                                   struct error *err);

MUST_CHECK enum status body_take(struct byte_buffer *body, struct exchange *exchange,
                                 const struct net_limits *limits, const char *bytes,
                                 size_t size_bytes, struct error *err);

/* Whether the client should be held up until the spool has made progress. */
bool body_is_congested(const struct exchange *exchange);

/* Gives the whole body to the exchange, and stops watching its spool. */
void body_publish(const struct byte_buffer *body, struct exchange *exchange);

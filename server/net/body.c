#include "server/net/body.h"

#include "server/net/spool.h"

static enum status check_size(const struct exchange *exchange, const struct net_limits *limits,
                              uint64_t size_bytes, bool is_partial, struct error *err)
{
    return (exchange->spool ? limits_check_upload : limits_check_body)(limits, size_bytes,
                                                                       is_partial, err);
}

enum status body_expect(struct byte_buffer *body, struct exchange *exchange,
                        const struct net_limits *limits, uint64_t size_bytes, struct error *err)
{
    TRY(check_size(exchange, limits, size_bytes, false, err));
    if (size_bytes == 0 || exchange->spool || exchange->drops_body)
        return ST_OK;
    return byte_buffer_reserve(body, &exchange->arena, (size_t)size_bytes, err);
}

enum status body_take(struct byte_buffer *body, struct exchange *exchange,
                      const struct net_limits *limits, const char *bytes, size_t size_bytes,
                      struct error *err)
{
    TRY(check_size(exchange, limits, body->size_bytes + size_bytes, true, err));
    if (size_bytes == 0)
        return ST_OK;
    if (!exchange->spool && !exchange->drops_body)
        return byte_buffer_append(body, &exchange->arena, bytes, size_bytes, limits->max_body_bytes,
                                  err);

    body->size_bytes += size_bytes;
    return exchange->spool ? spool_append(exchange->spool, bytes, size_bytes, err) : ST_OK;
}

bool body_is_congested(const struct exchange *exchange)
{
    return exchange->spool && spool_is_behind(exchange->spool);
}

void body_publish(const struct byte_buffer *body, struct exchange *exchange)
{
    if (exchange->spool)
        spool_watch(exchange->spool, NULL, NULL);
    if (!body->bytes)
        return;

    exchange->body = body->bytes;
    exchange->body_bytes = body->size_bytes;
    exchange->body[exchange->body_bytes] = '\0';
}

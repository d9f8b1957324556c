#include "server/api/reply.h"

#include "base/log.h"
#include "server/json/writer.h"

static struct reply make_reply(int status, const struct buffer *body)
{
    struct reply reply = {status, {{"Content-Type", "application/json"}}, body};
    if (status == CODE_UNAVAILABLE)
        reply.headers[1] = (struct header){"Retry-After", "1"};
    return reply;
}

static struct buffer error_body(struct exchange *exchange, const char *message)
{
    log_debug("refused %s %s: %s", exchange->method, exchange->path, message);

    struct buffer body = {.arena = &exchange->spare};
    buffer_append_text(&body, "{\"error\":");
    json_write_string(&body, message);
    buffer_append_text(&body, "}");
    return body;
}

void reply_json(struct exchange *exchange, int status, const struct buffer *body)
{
    struct reply reply = make_reply(status, body);
    exchange_reply(exchange, &reply);
}

void reply_json_text(struct exchange *exchange, int status, const char *body)
{
    struct buffer copy = {.arena = &exchange->spare};
    buffer_append_text(&copy, body);
    reply_json(exchange, status, &copy);
}

void reply_error(struct exchange *exchange, int status, const char *message)
{
    struct buffer body = error_body(exchange, message);
    reply_json(exchange, status, &body);
}

void reply_wrong_method(struct exchange *exchange, const char *allowed)
{
    struct error err;
    error_set(&err, "%.200s takes %s, not %s", exchange->path, allowed, exchange->method);

    struct buffer body = error_body(exchange, err.text);
    struct reply reply = make_reply(CODE_WRONG_METHOD, &body);
    reply.headers[1] = (struct header){"Allow", allowed};
    exchange_reply(exchange, &reply);
}

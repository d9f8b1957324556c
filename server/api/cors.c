#include "server/api/cors.h"

/* Chromium keeps the answer to a preflight for no longer. */
#define MAX_AGE_SECONDS "7200"

void cors_add_headers(const struct access_policy *policy, const struct exchange *exchange,
                      struct reply *reply)
{
    /* Also with no Origin, or a cache would hand that reply to a page. */
    reply_add_header(reply, "Vary", "Origin");

    const char *origin = exchange_header(exchange, "Origin");
    if (origin && access_allows_origin(policy, origin)) {
        reply_add_header(reply, "Access-Control-Allow-Origin", origin);
        reply_add_header(reply, "Access-Control-Expose-Headers", "*");
    }
}

bool cors_is_preflight(const struct exchange *exchange)
{
    return strcmp(exchange->method, "OPTIONS") == 0 && exchange_header(exchange, "Origin") &&
           exchange_header(exchange, "Access-Control-Request-Method");
}

void cors_answer_preflight(const struct access_policy *policy, struct exchange *exchange,
                           const char *methods, error_writer *write_error)
{
    const char *origin = exchange_header(exchange, "Origin");
    if (!access_allows_origin(policy, origin)) {
        struct error err;
        error_set(&err, "pages of '%.100s' may not call this server; name it with --allow-origin",
                  origin);
        reply_refusal(exchange, write_error,
                      (struct refusal){.status = CODE_FORBIDDEN, .message = err.text});
        return;
    }

    struct buffer body = {.arena = &exchange->spare};
    struct reply reply = {CODE_OK, {{"Access-Control-Allow-Methods", methods}}, .body = &body};
    reply_add_header(&reply, "Access-Control-Max-Age", MAX_AGE_SECONDS);

    /* Stock clients add headers of their own, and "*" would not cover Authorization. */
    const char *headers = exchange_header(exchange, "Access-Control-Request-Headers");
    if (headers)
        reply_add_header(&reply, "Access-Control-Allow-Headers", headers);
    exchange_reply(exchange, &reply);
}

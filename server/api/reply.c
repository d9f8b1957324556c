#include "server/api/reply.h"

#include <assert.h>

#include "formats/json/writer.h"
#include "formats/number.h"
#include "server/dispatch/inference.h"

void reply_add_header(struct reply *reply, const char *name, const char *value)
{
    size_t count = 0;
    while (count < REPLY_MAX_HEADERS && reply->headers[count].name)
        count++;

    assert(count < REPLY_MAX_HEADERS);
    reply->headers[count] = (struct header){name, value};
}

struct reply reply_make_json(int status, const struct buffer *body)
{
    struct reply reply = {status, {{"Content-Type", "application/json"}}, .body = body};
    if (status == CODE_UNAVAILABLE || status == CODE_TOO_MANY_REQUESTS)
        reply_add_header(&reply, "Retry-After", "1");
    if (status == CODE_UNAUTHORIZED)
        reply_add_header(&reply, "WWW-Authenticate", "Bearer");
    return reply;
}

void reply_json(struct exchange *exchange, int status, const struct buffer *body)
{
    struct reply reply = reply_make_json(status, body);
    exchange_reply(exchange, &reply);
}

void reply_results(struct exchange *exchange, struct reply reply, const struct inference *inference)
{
    char count[NUMBER_MAX_BYTES + 1];
    if (inference->binding.usage.input_tokens > 0) {
        count[number_format_unsigned(count, inference->binding.usage.truncated_inputs)] = '\0';
        reply_add_header(&reply, "Tensord-Truncated-Inputs", count);
    }
    if (inference->reply_encoding)
        reply_add_header(&reply, "Content-Encoding", inference->reply_encoding);
    exchange_reply(exchange, &reply);
}

void reply_model_json(struct exchange *exchange, const struct buffer *body,
                      const struct inference *inference)
{
    struct reply reply = reply_make_json(CODE_OK, body);
    if (inference->served)
        reply_add_header(&reply, "Tensord-Model-Fingerprint",
                         inference->served->model->fingerprint);
    reply_results(exchange, reply, inference);
}

static int write_plain_error(struct buffer *body, const struct refusal *refusal)
{
    struct json_writer json = {.buffer = body};
    json_begin_object(&json, NULL);
    json_write_string(&json, "error", refusal->message);
    json_end_object(&json);
    return refusal->status;
}

static void refuse(struct exchange *exchange, error_writer *write, const struct refusal *refusal,
                   const char *allowed)
{
    struct buffer body = {.arena = &exchange->spare};
    int status = (write ? write : write_plain_error)(&body, refusal);
    struct reply reply = reply_make_json(status, &body);
    if (allowed)
        reply_add_header(&reply, "Allow", allowed);
    exchange_reply(exchange, &reply);
}

void reply_refusal(struct exchange *exchange, error_writer *write, struct refusal refusal)
{
    refuse(exchange, write, &refusal, NULL);
}

void reply_error(struct exchange *exchange, int status, const char *message)
{
    reply_refusal(exchange, NULL, (struct refusal){.status = status, .message = message});
}

void reply_wrong_method(struct exchange *exchange, error_writer *write, const char *allowed)
{
    struct error err;
    error_set(&err, "%.200s takes %s, not %s", exchange->path, allowed, exchange->method);
    refuse(exchange, write, &(struct refusal){.status = CODE_WRONG_METHOD, .message = err.text},
           allowed);
}

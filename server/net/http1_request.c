/* http1_request.c: turns a connection's bytes into an exchange.
 *
 * llhttp's callbacks only gather bytes. The parser pauses after the head and after the body, and
 * every decision is made out here, where the message is free to end. */
#include <strings.h>

#include "server/net/body.h"
#include "server/net/http2.h"
#include "server/net/message.h"
#include "server/net/spool.h"

/* An ordinary head fits in this, which is not charged to the quota. */
#define FREE_HEAD_BYTES (2 * KIB)

/* Not a refusal: the bytes are HTTP/2's preface. */
#define SWITCH_TO_HTTP2 101

static const struct net_limits *limits_of(const struct message *message)
{
    return &message->connection->net->limits;
}

/* The parser's callbacks. */

static int on_head_text(llhttp_t *parser, const char *bytes, size_t size_bytes)
{
    struct message *message = parser->data;
    bool is_trailer = message->connection->phase != PHASE_HEAD;
    if (is_trailer)
        return 0;

    message->status =
        byte_buffer_append(&message->head, &message->exchange.arena, bytes, size_bytes,
                           limits_of(message)->max_header_bytes, message->err);
    return message->status == ST_OK ? 0 : -1;
}

static int on_head_text_end(llhttp_t *parser)
{
    struct message *message = parser->data;
    struct byte_buffer *head = &message->head;
    while (head->size_bytes > 0 &&
           (head->bytes[head->size_bytes - 1] == ' ' || head->bytes[head->size_bytes - 1] == '\t'))
        head->size_bytes--;
    return on_head_text(parser, "", 1);
}

static int on_body(llhttp_t *parser, const char *bytes, size_t size_bytes)
{
    struct message *message = parser->data;
    if (byte_buffer_makes_headway(&message->body, size_bytes))
        connection_enter(message->connection, PHASE_BODY);

    message->status = body_take(&message->body, &message->exchange, limits_of(message), bytes,
                                size_bytes, message->err);
    return message->status == ST_OK ? 0 : -1;
}

static int on_part_end(llhttp_t *parser)
{
    (void)parser;
    return HPE_PAUSED;
}

static const llhttp_settings_t callbacks = {
    .on_url = on_head_text,
    .on_url_complete = on_head_text_end,
    .on_header_field = on_head_text,
    .on_header_field_complete = on_head_text_end,
    .on_header_value = on_head_text,
    .on_header_value_complete = on_head_text_end,
    .on_headers_complete = on_part_end,
    .on_body = on_body,
    .on_message_complete = on_part_end,
};

/* The life of a message. */

/* Closes the connection if memory is short. */
static struct message *begin(struct connection *connection)
{
    struct arena spare = {0};
    struct message *message = arena_alloc(&spare, sizeof *message + FREE_HEAD_BYTES + 1);
    if (!message) {
        connection_close(connection);
        return NULL;
    }

    *message = (struct message){
        .exchange = {.arena = {.quota = connection->net->quota},
                     .spare = spare,
                     .method = "",
                     .path = "",
                     .query = "",
                     .caller = {"", connection->is_on_admin_listener,
                                connection->is_on_loopback_listener},
                     .body = "",
                     .send = message_send},
        .connection = connection,
        .head = {.bytes = (char *)(message + 1), .capacity = FREE_HEAD_BYTES},
        .sequel = SEQUEL_LINGER,
    };
    llhttp_init(&message->parser, HTTP_REQUEST, &callbacks);
    message->parser.data = message;

    connection->message = message;
    connection_enter(connection, PHASE_HEAD);
    return message;
}

static const struct handler *hand_over(struct message *message)
{
    message->is_with_handler = true;
    connection_enter(message->connection, PHASE_HANDLING);
    return &message->connection->net->handler;
}

/* The rest of the request stays unread, so this is the connection's last. */
static void refuse(struct message *message, int status, const struct error *err)
{
    message->sequel = SEQUEL_LINGER;
    const struct handler *handler = hand_over(message);
    handler->refuse(handler->context, &message->exchange, status, err->text);
}

static void serve(struct message *message)
{
    body_publish(&message->body, &message->exchange);
    const struct handler *handler = hand_over(message);
    handler->serve(handler->context, &message->exchange);
}

static void on_spooled(void *context)
{
    struct message *message = context;
    if (message->connection->phase == PHASE_BODY && !body_is_congested(&message->exchange))
        connection_resume(message->connection);
}

/* The steps of reading. Each returns 0, or the HTTP status of a refusal. */

/* Sets how much the parser took, and whether that ends the head or the body. */
static int parse(struct message *message, const char *bytes, size_t *size_bytes, bool *is_complete,
                 struct error *err)
{
    llhttp_t *parser = &message->parser;
    message->err = err;
    llhttp_errno_t result = llhttp_execute(parser, bytes, *size_bytes);
    message->err = NULL;

    *is_complete = result == HPE_PAUSED;
    if (*is_complete || result == HPE_PAUSED_H2_UPGRADE) {
        *size_bytes = (size_t)(llhttp_get_error_pos(parser) - bytes);
        llhttp_resume(parser);
    }

    if (result == HPE_OK || result == HPE_PAUSED)
        return 0;
    if (message->status != ST_OK)
        return status_http(message->status);
    if (result == HPE_PAUSED_H2_UPGRADE)
        return SWITCH_TO_HTTP2;
    return fail(err, CODE_BAD_REQUEST, "malformed HTTP: %s", llhttp_get_error_reason(parser));
}

/* Even when strict, llhttp joins folded lines and takes an empty name. A proxy in front may read
 * either otherwise. */
static bool has_nameless_line(struct message *message, const char *bytes, size_t size_bytes)
{
    const char *end = bytes + size_bytes;
    bool starts_line = message->last_head_byte == '\n';
    for (const char *at = bytes; at < end; starts_line = true) {
        if (starts_line && (*at == ' ' || *at == '\t' || *at == ':'))
            return true;
        const char *newline = memchr(at, '\n', (size_t)(end - at));
        at = newline ? newline + 1 : end;
    }

    if (size_bytes > 0)
        message->last_head_byte = end[-1];
    return false;
}

static void publish_head(struct message *message)
{
    struct exchange *exchange = &message->exchange;
    char *target = message->head.bytes;
    target[message->head.size_bytes] = '\0';

    exchange->method = llhttp_method_name(message->parser.method);
    exchange->caller.headers = target + strlen(target) + 1;
    exchange_set_target(exchange, target);
    message->sequel =
        llhttp_should_keep_alive(&message->parser) ? SEQUEL_NEXT_REQUEST : SEQUEL_CLOSE;
}

static enum status admit(struct message *message, struct error *err)
{
    const llhttp_t *parser = &message->parser;
    struct exchange *exchange = &message->exchange;
    bool is_chunked = parser->flags & F_TRANSFER_ENCODING;
    const char *coding = is_chunked ? exchange_header(exchange, "Transfer-Encoding") : NULL;
    if (is_chunked && (!coding || strcasecmp(coding, "chunked") != 0 || parser->http_minor == 0))
        return fail(err, ST_INVALID, "the only Transfer-Encoding is chunked, in HTTP/1.1");

    const struct handler *handler = &message->connection->net->handler;
    TRY(handler->admit(handler->context, exchange, err));
    if (exchange->spool)
        spool_watch(exchange->spool, on_spooled, message);
    return body_expect(&message->body, exchange, limits_of(message),
                       is_chunked ? 0 : parser->content_length, err);
}

static int accept_head(struct message *message, struct error *err)
{
    const llhttp_t *parser = &message->parser;
    if (parser->http_major != 1)
        return fail(err, CODE_BAD_REQUEST, "HTTP/%d.%d is not supported; use HTTP/1.1",
                    parser->http_major, parser->http_minor);
    publish_head(message);

    const char *expectation =
        parser->http_minor > 0 ? exchange_header(&message->exchange, "Expect") : NULL;
    if (expectation && strcasecmp(expectation, "100-continue") != 0)
        return fail(err, CODE_EXPECTATION_FAILED, "the only Expect is 100-continue");

    enum status status = admit(message, err);
    if (status != ST_OK)
        return status_http(status);

    static const char go_on[] = "HTTP/1.1 100 Continue\r\n\r\n";
    connection_enter(message->connection, PHASE_BODY);
    if (expectation)
        connection_send_ahead(message->connection, go_on, strlen(go_on));
    return 0;
}

static int read_head(struct message *message, const char *bytes, size_t *size_bytes,
                     struct error *err)
{
    size_t limit_bytes = limits_of(message)->max_header_bytes;
    *size_bytes = MIN(*size_bytes, limit_bytes - message->head_wire_bytes);

    bool is_complete;
    int refusal = parse(message, bytes, size_bytes, &is_complete, err);
    if (refusal)
        return refusal;
    if (has_nameless_line(message, bytes, *size_bytes))
        return fail(err, CODE_BAD_REQUEST, "malformed HTTP: a header is folded or has no name");
    if (is_complete)
        return accept_head(message, err);

    message->head_wire_bytes += *size_bytes;
    if (message->head_wire_bytes < limit_bytes)
        return 0;
    limits_word_large_head(limits_of(message), err);
    return CODE_HEADERS_TOO_LARGE;
}

static void switch_to_http2(struct connection *connection)
{
    connection->message->sequel = SEQUEL_NEXT_REQUEST;
    http1_sent(connection);
    if (connection->phase == PHASE_IDLE)
        http2_start(connection);
}

size_t http1_read(struct connection *connection, const char *bytes, size_t size_bytes)
{
    /* Some clients end a body with a line break of their own. It begins no request. */
    if (!connection->message && (*bytes == '\r' || *bytes == '\n'))
        return 1;

    struct message *message = connection->message ? connection->message : begin(connection);
    if (!message)
        return size_bytes;

    struct error err;
    int refusal = 0;
    size_t head_bytes = 0;
    if (connection->phase == PHASE_HEAD) {
        head_bytes = size_bytes;
        refusal = read_head(message, bytes, &head_bytes, &err);
    }

    /* Even with no bytes left, since the body may be empty. */
    bool is_complete = false;
    size_t body_bytes = 0;
    if (!refusal && connection->phase == PHASE_BODY) {
        body_bytes = size_bytes - head_bytes;
        refusal = parse(message, bytes + head_bytes, &body_bytes, &is_complete, &err);
    }

    if (refusal == SWITCH_TO_HTTP2)
        switch_to_http2(connection);
    else if (refusal)
        refuse(message, refusal, &err);
    else if (is_complete)
        serve(message);
    else if (body_is_congested(&message->exchange))
        connection_pause(connection);
    return head_bytes + body_bytes;
}

void http1_time_out(struct connection *connection)
{
    const struct net_limits *limits = &connection->net->limits;
    struct error err;
    if (connection->phase == PHASE_HEAD)
        limits_word_slow_head(limits, &err);
    else
        limits_word_slow_body(limits, connection->message->body.size_bytes, &err);
    refuse(connection->message, CODE_TIMEOUT, &err);
}

void http1_turn_away(struct connection *connection)
{
    struct message *message = begin(connection);
    if (!message)
        return;

    struct error err;
    error_set(&err, "the server has reached its limit of %zu connections (--max-connections)",
              connection->net->limits.max_connections);
    refuse(message, CODE_UNAVAILABLE, &err);
}

void http1_demand_tls(struct connection *connection)
{
    struct message *message = begin(connection);
    if (!message)
        return;

    struct error err;
    error_set(&err, "this port speaks TLS; use https:// instead of http://");
    refuse(message, CODE_BAD_REQUEST, &err);
}

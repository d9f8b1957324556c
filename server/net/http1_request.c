/* http1_request.c: turns a connection's bytes into an exchange.
 *
 * llhttp's callbacks only gather bytes. The parser pauses after the head and after the body, and
 * every decision is made out here, where the message is free to end. */
#include <inttypes.h>
#include <strings.h>

#include "server/net/message.h"

/* An ordinary head fits in this, which is not charged to the quota. */
#define FREE_HEAD_BYTES (2 * KIB)

/* The body's time-out restarts after each stretch of this size, so a trickle does not count. */
#define BODY_STRETCH_BYTES (64 * KIB)

static const struct net_limits *limits_of(const struct message *message)
{
    return &message->connection->net->limits;
}

static enum status reserve(struct message *message, struct gathering *gathering, size_t capacity,
                           struct error *err)
{
    char *bytes = arena_alloc(&message->exchange.arena, capacity + 1);
    if (!bytes)
        return arena_fail(&message->exchange.arena, err);

    if (gathering->size_bytes > 0)
        memcpy(bytes, gathering->bytes, gathering->size_bytes);
    gathering->bytes = bytes;
    gathering->capacity = capacity;
    return ST_OK;
}

/* Returns what a parser callback should. The caller keeps the total within `limit_bytes`. */
static int gather(struct message *message, struct gathering *gathering, const char *bytes,
                  size_t size_bytes, size_t limit_bytes)
{
    size_t total_bytes = gathering->size_bytes + size_bytes;
    if (total_bytes > gathering->capacity) {
        size_t capacity = MAX(total_bytes, MIN(2 * total_bytes, limit_bytes));
        message->status = reserve(message, gathering, capacity, message->err);
        if (message->status != ST_OK)
            return -1;
    }

    memcpy(gathering->bytes + gathering->size_bytes, bytes, size_bytes);
    gathering->size_bytes = total_bytes;
    return 0;
}

static enum status fail_body_size(const struct message *message, uint64_t size_bytes,
                                  const char *qualifier, struct error *err)
{
    return fail(err, ST_TOO_LARGE,
                "the body has %s%" PRIu64 " bytes, over the limit of %zu (--max-body-bytes)",
                qualifier, size_bytes, limits_of(message)->max_body_bytes);
}

/* The parser's callbacks. */

static int on_head_text(llhttp_t *parser, const char *bytes, size_t size_bytes)
{
    struct message *message = parser->data;
    bool is_trailer = message->connection->phase != PHASE_HEAD;
    if (is_trailer)
        return 0;
    return gather(message, &message->head, bytes, size_bytes, limits_of(message)->max_header_bytes);
}

static int on_head_text_end(llhttp_t *parser)
{
    struct message *message = parser->data;
    struct gathering *head = &message->head;
    while (head->size_bytes > 0 &&
           (head->bytes[head->size_bytes - 1] == ' ' || head->bytes[head->size_bytes - 1] == '\t'))
        head->size_bytes--;
    return on_head_text(parser, "", 1);
}

static int on_body(llhttp_t *parser, const char *bytes, size_t size_bytes)
{
    struct message *message = parser->data;
    size_t before = message->body.size_bytes;
    size_t limit_bytes = limits_of(message)->max_body_bytes;
    if (size_bytes > limit_bytes - before) {
        message->status = fail_body_size(message, before + size_bytes, "at least ", message->err);
        return -1;
    }

    if ((before + size_bytes) / BODY_STRETCH_BYTES != before / BODY_STRETCH_BYTES)
        connection_enter(message->connection, PHASE_BODY);
    return size_bytes > 0 ? gather(message, &message->body, bytes, size_bytes, limit_bytes) : 0;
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
                     .headers = "",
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
    struct exchange *exchange = &message->exchange;
    if (message->body.bytes) {
        exchange->body = message->body.bytes;
        exchange->body_bytes = message->body.size_bytes;
        exchange->body[exchange->body_bytes] = '\0';
    }

    const struct handler *handler = hand_over(message);
    handler->serve(handler->context, exchange);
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
    if (*is_complete) {
        *size_bytes = (size_t)(llhttp_get_error_pos(parser) - bytes);
        llhttp_resume(parser);
    }

    if (result == HPE_OK || result == HPE_PAUSED)
        return 0;
    if (message->status != ST_OK)
        return status_http(message->status);
    if (result == HPE_PAUSED_H2_UPGRADE)
        return fail(err, CODE_BAD_REQUEST, "HTTP/2 is not supported; use HTTP/1.1");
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

/* Also from the absolute form, "http://host/path?query". */
static const char *path_of(char *target)
{
    target[strcspn(target, "?#")] = '\0';

    const char *scheme_end = *target == '/' ? NULL : strstr(target, "://");
    if (!scheme_end)
        return target;
    const char *path = strchr(scheme_end + 3, '/');
    return path ? path : "/";
}

static void publish_head(struct message *message)
{
    struct exchange *exchange = &message->exchange;
    char *target = message->head.bytes;
    target[message->head.size_bytes] = '\0';

    exchange->method = llhttp_method_name(message->parser.method);
    exchange->headers = target + strlen(target) + 1;
    exchange->path = path_of(target);
    message->sequel =
        llhttp_should_keep_alive(&message->parser) ? SEQUEL_NEXT_REQUEST : SEQUEL_CLOSE;
}

/* A body of known length is reserved whole: better to refuse some now than all halfway. */
static enum status admit_body(struct message *message, struct error *err)
{
    const llhttp_t *parser = &message->parser;
    if (parser->flags & F_TRANSFER_ENCODING) {
        const char *coding = exchange_header(&message->exchange, "Transfer-Encoding");
        if (!coding || strcasecmp(coding, "chunked") != 0 || parser->http_minor == 0)
            return fail(err, ST_INVALID, "the only Transfer-Encoding is chunked, in HTTP/1.1");
        return ST_OK;
    }

    if (parser->content_length > limits_of(message)->max_body_bytes)
        return fail_body_size(message, parser->content_length, "", err);
    if (parser->content_length == 0)
        return ST_OK;
    return reserve(message, &message->body, (size_t)parser->content_length, err);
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

    enum status status = admit_body(message, err);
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
    return fail(err, CODE_HEADERS_TOO_LARGE,
                "the request line and headers are over the limit of %zu bytes (--max-header-bytes)",
                limit_bytes);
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

    if (refusal)
        refuse(message, refusal, &err);
    else if (is_complete)
        serve(message);
    return head_bytes + body_bytes;
}

void http1_time_out(struct connection *connection)
{
    const struct net_limits *limits = &connection->net->limits;
    struct error err;
    if (connection->phase == PHASE_HEAD)
        error_set(&err, "the headers took longer than the limit of %zu ms (--header-timeout)",
                  limits->header_timeout_ms);
    else
        error_set(&err, "the body stalled after %zu bytes, for over %zu ms (--body-timeout)",
                  connection->message->body.size_bytes, limits->body_timeout_ms);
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

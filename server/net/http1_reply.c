/* http1_reply.c: writes an exchange's reply, and ends the exchange. */
#include "server/net/message.h"

/* Every reply starts like this, whatever its status. */
#define REPLY_START "HTTP/1.1 "

static const char *reason_phrase(int status)
{
    static const struct {
        int status;
        const char *phrase;
    } phrases[] = {
        {200, "OK"},
        {308, "Permanent Redirect"},
        {400, "Bad Request"},
        {401, "Unauthorized"},
        {403, "Forbidden"},
        {404, "Not Found"},
        {405, "Method Not Allowed"},
        {408, "Request Timeout"},
        {413, "Content Too Large"},
        {415, "Unsupported Media Type"},
        {417, "Expectation Failed"},
        {422, "Unprocessable Content"},
        {429, "Too Many Requests"},
        {431, "Request Header Fields Too Large"},
        {500, "Internal Server Error"},
        {503, "Service Unavailable"},
    };
    for (size_t i = 0; i < COUNT_OF(phrases); i++)
        if (phrases[i].status == status)
            return phrases[i].phrase;
    return "";
}

static void write_head(struct buffer *head, const struct message *message,
                       const struct reply *reply)
{
    buffer_append_text(head, &REPLY_START[message->is_probed]);
    buffer_append_decimal(head, (uint64_t)reply->status);
    buffer_append_text(head, " ");
    buffer_append_text(head, reason_phrase(reply->status));

    for (size_t i = 0; i < REPLY_MAX_HEADERS && reply->headers[i].name; i++) {
        buffer_append_text(head, "\r\n");
        buffer_append_text(head, reply->headers[i].name);
        buffer_append_text(head, ": ");
        buffer_append_text(head, reply->headers[i].value);
    }

    if (!reply->has_more) {
        buffer_append_text(head, "\r\nContent-Length: ");
        buffer_append_decimal(head, reply->body->size_bytes);
    } else if (message->is_chunked) {
        buffer_append_text(head, "\r\nTransfer-Encoding: chunked");
    }
    if (message->sequel != SEQUEL_NEXT_REQUEST)
        buffer_append_text(head, "\r\nConnection: close");
    else if (message->parser.http_minor == 0)
        buffer_append_text(head, "\r\nConnection: keep-alive");
    buffer_append_text(head, "\r\n\r\n");
}

static size_t list_pieces(uv_buf_t *parts, const struct buffer *buffer)
{
    size_t count = 0;
    for (const struct buffer_piece *piece = buffer->first; piece; piece = piece->next)
        if (piece->size_bytes > 0)
            parts[count++] = (uv_buf_t){.base = (char *)piece->bytes, .len = piece->size_bytes};
    return count;
}

/* Returns false if it could not begin to. */
static bool send_reply(struct message *message, const struct reply *reply)
{
    struct exchange *exchange = &message->exchange;
    struct buffer head = {.arena = reply->has_more ? &message->framing : &exchange->spare};
    if (!message->has_sent_head) {
        message->is_chunked = reply->has_more && message->parser.http_minor > 0;
        write_head(&head, message, reply);
        message->has_sent_head = true;
    }
    if (message->is_chunked)
        buffer_printf(&head, "%zx\r\n", reply->body->size_bytes);

    size_t most_parts = head.piece_count + reply->body->piece_count + 1;
    uv_buf_t *parts = arena_alloc(head.arena, most_parts * sizeof *parts);
    if (!parts || head.has_failed || reply->body->has_failed)
        return false;

    size_t part_count = list_pieces(parts, &head);
    if (strcmp(exchange->method, "HEAD") != 0)
        part_count += list_pieces(parts + part_count, reply->body);
    if (message->is_chunked) {
        const char *end = reply->has_more ? "\r\n" : "\r\n0\r\n\r\n";
        parts[part_count++] = (uv_buf_t){.base = (char *)end, .len = strlen(end)};
    }
    connection_send(message->connection, &message->write, parts, part_count);
    return true;
}

void message_send(struct exchange *exchange, const struct reply *reply)
{
    struct message *message = CONTAINER_OF(exchange, struct message, exchange);
    struct connection *connection = message->connection;
    message->is_with_handler = reply->has_more;

    /* HTTP/1.0 has no chunks, so only closing can end a reply whose length is not known. */
    bool is_last = connection->net->is_draining || connection->has_lost_input ||
                   (reply->has_more && message->parser.http_minor == 0);
    if (is_last && message->sequel == SEQUEL_NEXT_REQUEST)
        message->sequel = SEQUEL_LINGER;

    if (!connection_is_open(connection) || !send_reply(message, reply)) {
        connection_close(connection);
        http1_sent(connection);
    }
}

void http1_probe(struct connection *connection)
{
    struct message *message = connection->message;
    if (!message->is_probed && !message->has_sent_head)
        message->is_probed = connection_send_ahead(connection, REPLY_START, 1);
}

void http1_sent(struct connection *connection)
{
    struct message *message = connection->message;
    if (message->is_with_handler) {
        arena_fini(&message->framing);
        if (connection_is_open(connection))
            connection_enter(connection, PHASE_HANDLING);
        message->exchange.on_sent(message->exchange.callback_context);
        return;
    }
    connection->message = NULL;

    /* Input may have been lost while the reply was on its way. */
    enum sequel sequel = connection->has_lost_input ? SEQUEL_LINGER : message->sequel;
    exchange_fini(&message->exchange);
    connection_continue(connection, sequel);
}

void http1_abandon(struct connection *connection)
{
    struct exchange *exchange = &connection->message->exchange;
    if (!connection->message->is_with_handler)
        http1_sent(connection);
    else if (exchange->on_cancel)
        exchange->on_cancel(exchange->callback_context);
}

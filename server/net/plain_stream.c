/* plain_stream.c: an HTTP/2 stream that carries one request and its reply. */
#include <stdlib.h>
#include <strings.h>

#include "formats/number.h"
#include "server/net/body.h"
#include "server/net/spool.h"
#include "server/net/stream.h"

static void refuse(struct http2_stream *stream, enum status status, int code,
                   const struct error *err)
{
    (void)status;
    struct error unused;
    if (!stream->arriving && stream_begin_turn(stream, &unused) != ST_OK) {
        stream_reset(stream, NGHTTP2_REFUSED_STREAM);
        return;
    }

    const struct handler *handler = &session_net(stream->session)->handler;
    stream->phase = STREAM_DONE;
    stream->arriving->body = (struct byte_buffer){0};
    handler->refuse(handler->context, stream_hand_over(stream), code, err->text);
}

/* Lets the client go on, unless the body's spool is behind. */
static void open_window(void *context)
{
    struct http2_stream *stream = context;
    struct stream_exchange *turn = stream->arriving;
    if (body_is_congested(&turn->exchange))
        return;

    stream_make_room(stream, turn->withheld_bytes);
    turn->withheld_bytes = 0;
}

static enum status admit(struct http2_stream *stream, struct error *err)
{
    TRY(stream_begin_turn(stream, err));

    struct stream_exchange *turn = stream->arriving;
    const struct handler *handler = &session_net(stream->session)->handler;
    TRY(handler->admit(handler->context, &turn->exchange, err));
    if (turn->exchange.spool)
        spool_watch(turn->exchange.spool, open_window, stream);

    /* nghttp2 checks that it is a number, and true. */
    const char *length = stream_header(stream, "content-length");
    return body_expect(&turn->body, &turn->exchange, stream_limits(stream),
                       length ? strtoull(length, NULL, 10) : 0, err);
}

static void begin(struct http2_stream *stream)
{
    struct error err;
    enum status status = admit(stream, &err);
    const char *expectation = stream_header(stream, "expect");

    if (status != ST_OK)
        stream_fail(stream, status, &err);
    else if (expectation && strcasecmp(expectation, "100-continue") == 0)
        stream_send_headers(stream, &(struct header){":status", "100"}, 1, false);
}

static void take(struct http2_stream *stream, const char *bytes, size_t size_bytes)
{
    struct stream_exchange *turn = stream->arriving;
    if (byte_buffer_makes_headway(&turn->body, size_bytes))
        stream->heard_ms = session_now_ms(stream->session);

    struct error err;
    enum status status =
        body_take(&turn->body, &turn->exchange, stream_limits(stream), bytes, size_bytes, &err);
    turn->withheld_bytes += size_bytes;
    if (status == ST_OK)
        open_window(stream);
    else
        stream_fail(stream, status, &err);
}

static void end(struct http2_stream *stream)
{
    const struct handler *handler = &session_net(stream->session)->handler;
    stream->phase = STREAM_DONE;
    handler->serve(handler->context, stream_hand_over(stream));
}

static void send_head(struct http2_stream *stream, const struct reply *reply, bool is_last)
{
    char code[NUMBER_MAX_BYTES + 1];
    char length[NUMBER_MAX_BYTES + 1];
    code[number_format_unsigned(code, (uint64_t)reply->status)] = '\0';
    length[number_format_unsigned(length, reply->body->size_bytes)] = '\0';

    struct header headers[REPLY_MAX_HEADERS + 2] = {{":status", code}, {"content-length", length}};
    size_t count = reply->has_more ? 1 : 2;
    for (size_t i = 0; i < REPLY_MAX_HEADERS && reply->headers[i].name; i++)
        headers[count++] = reply->headers[i];
    stream_send_headers(stream, headers, count, is_last);
}

static void answer(struct stream_exchange *turn, const struct reply *reply)
{
    const struct buffer *body = reply->body;
    if (body->has_failed) {
        stream_reset(turn->stream, NGHTTP2_INTERNAL_ERROR);
        return;
    }

    bool has_body = body->size_bytes > 0 && strcmp(turn->exchange.method, "HEAD") != 0;
    if (!turn->is_streamed)
        send_head(turn->stream, reply, !has_body);
    if (has_body) {
        turn->piece = *body->first;
        turn->unsent_bytes = body->size_bytes;
        stream_send_reply(turn, !reply->has_more);
    }
}

const struct stream_ops plain_stream_ops = {begin, take, end, refuse, answer, NULL, NULL};

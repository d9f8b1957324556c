/* grpc_stream.c: an HTTP/2 stream that carries a gRPC call: messages in, messages out, a status.
 *
 * A streaming call has several messages at the handler at once, so that they can share a batch.
 * Past a bound, input waits in a backlog and the client's window stays shut, so a client that does
 * not read is not served. */
#include <stdalign.h>
#include <stdlib.h>

#include "base/clock.h"
#include "formats/number.h"
#include "server/net/grpc_text.h"
#include "server/net/stream.h"

/* A call takes no further message while it has this many, or this much of them. */
#define MAX_TURNS 64
#define MAX_TURN_BODY_BYTES (16 * MIB)

/* Clients show another error in place of trailers that are over 8 KiB. */
#define STATUS_TEXT_BYTES (2 * KIB)

/* Writing. */

static const struct header opening_headers[] = {
    {":status", "200"},
    {"content-type", "application/grpc"},
    {"grpc-accept-encoding", "identity,deflate,gzip"},
};

/* The call's last frame, which is also its first if there has been no message. */
static void send_status(struct http2_stream *stream, enum status status, const char *text)
{
    struct header headers[COUNT_OF(opening_headers) + 2];
    size_t count = stream->grpc.has_sent_headers ? 0 : COUNT_OF(opening_headers);
    memcpy(headers, opening_headers, sizeof opening_headers);

    char code[NUMBER_MAX_BYTES + 1];
    code[number_format_unsigned(code, (uint64_t)status_grpc(status))] = '\0';
    headers[count++] = (struct header){"grpc-status", code};

    char encoded[STATUS_TEXT_BYTES];
    if (status != ST_OK) {
        grpc_encode_message(encoded, sizeof encoded, text ? text : "out of memory");
        headers[count++] = (struct header){"grpc-message", encoded};
    }
    stream_send_headers(stream, headers, count, true);

    stream->grpc.has_sent_status = true;
    stream->grpc.is_watching = false;
    stream->phase = STREAM_DONE;
    stream_drop_arriving(stream);
    stream_drop_turns(stream);
}

/* The first turn that has something to send, and need not wait for an earlier one. A reply of
 * several pieces neither waits nor is waited for, or it would hold up the call's other requests. */
static struct stream_exchange *find_ready_turn(const struct http2_stream *stream)
{
    bool is_in_order = true;
    for (struct stream_exchange *turn = stream->first; turn; turn = turn->next) {
        bool is_streamed = turn->is_streamed || turn->has_more;
        if (turn->state == TURN_ANSWERED && (is_in_order || is_streamed))
            return turn;
        is_in_order &= is_streamed;
    }
    return NULL;
}

/* Sends whatever is next, if that is ready. The status thus waits behind all of the data. */
static void advance(struct http2_stream *stream)
{
    struct grpc_state *call = &stream->grpc;
    if (stream->is_sending || call->has_sent_status)
        return;

    struct stream_exchange *turn = find_ready_turn(stream);
    if (!turn) {
        if (!stream->first && stream->phase == STREAM_DONE && !call->is_watching)
            send_status(stream, call->status, call->status_text);
    } else if (turn->failure != ST_OK) {
        send_status(stream, turn->failure, turn->failure_text);
    } else {
        if (!call->has_sent_headers)
            stream_send_headers(stream, opening_headers, COUNT_OF(opening_headers), false);
        call->has_sent_headers = true;
        stream_send_reply(turn, false);
    }
}

/* The messages that came before still get their replies. */
static void refuse(struct http2_stream *stream, enum status status, int code,
                   const struct error *err)
{
    (void)code;
    struct grpc_state *call = &stream->grpc;
    free(call->status_text);
    call->is_watching = false;
    call->status = status;
    call->status_text = strdup(err->text);

    stream->phase = STREAM_DONE;
    stream_drop_arriving(stream);
    advance(stream);
}

/* Ends the call, and cancels its work, if its deadline has passed. */
static bool expire(struct http2_stream *stream)
{
    struct grpc_state *call = &stream->grpc;
    if (call->deadline_ns == 0 || clock_now_ns() < call->deadline_ns)
        return false;

    struct error err;
    error_set(&err, "the deadline has passed (grpc-timeout %s)",
              stream_header(stream, "grpc-timeout"));
    call->deadline_ns = 0;
    stream_drop_turns(stream);
    stream_fail(stream, ST_EXPIRED, &err);
    return true;
}

static enum status frame_reply(struct stream_exchange *turn, const struct buffer *body,
                               struct error *err)
{
    TRY(buffer_status(body, err));
    if (body->size_bytes > UINT32_MAX)
        return fail(err, ST_TOO_LARGE, "the reply has %zu bytes, and a gRPC message holds 4 GiB",
                    body->size_bytes);

    for (int i = 1; i < GRPC_PREFIX_BYTES; i++)
        turn->prefix[i] = (char)(body->size_bytes >> 8 * (GRPC_PREFIX_BYTES - 1 - i));
    turn->piece = (struct buffer_piece){body->first, turn->prefix, GRPC_PREFIX_BYTES};
    turn->unsent_bytes = GRPC_PREFIX_BYTES + body->size_bytes;
    return ST_OK;
}

static void answer(struct stream_exchange *turn, const struct reply *reply)
{
    struct http2_stream *stream = turn->stream;
    struct error err;
    bool is_failure = reply->failure != ST_OK;
    turn->failure = is_failure ? reply->failure : frame_reply(turn, reply->body, &err);
    if (turn->failure != ST_OK)
        turn->failure_text =
            arena_strdup(&turn->exchange.spare, is_failure ? reply->failure_text : err.text);

    if (!expire(stream))
        advance(stream);
}

/* Reading. */

static enum status open_call(struct http2_stream *stream, struct error *err)
{
    struct grpc_state *call = &stream->grpc;
    const char *method = stream_header(stream, ":method");
    if (strcmp(method, "POST") != 0)
        return fail(err, ST_INVALID, "a gRPC call is a POST, not a %.20s", method);

    const char *timeout = stream_header(stream, "grpc-timeout");
    int64_t timeout_ns;
    if (timeout && !grpc_parse_timeout(timeout, &timeout_ns))
        return fail(err, ST_INVALID,
                    "grpc-timeout must be up to 8 digits and one of H M S m u n, not '%.40s'",
                    timeout);
    if (timeout)
        call->deadline_ns = clock_now_ns() + (uint64_t)timeout_ns;

    const struct handler *handler = &session_net(stream->session)->handler;
    TRY(handler->open_call(handler->context, stream_header(stream, ":path"), stream_caller(stream),
                           &call->terms, err));

    /* The one message of a unary call is due from the start, under the body's time-out. */
    return call->terms.kind == CALL_STREAMING ? ST_OK : stream_begin_turn(stream, err);
}

static void begin(struct http2_stream *stream)
{
    struct error err;
    enum status status = open_call(stream, &err);
    if (status != ST_OK)
        stream_fail(stream, status, &err);
}

static enum status fail_stopping(struct error *err)
{
    return fail(err, ST_UNAVAILABLE, "the server is stopping; open a new stream");
}

/* The message's first byte has come. */
static enum status begin_message(struct http2_stream *stream, struct error *err)
{
    if (stream->grpc.terms.kind != CALL_STREAMING)
        return stream->arriving->body.bytes
                   ? fail(err, ST_INVALID, "this RPC takes one message, and a second has come")
                   : ST_OK;
    if (session_net(stream->session)->is_draining)
        return fail_stopping(err);

    stream->heard_ms = session_now_ms(stream->session);
    return stream_begin_turn(stream, err);
}

/* Its prefix has come. A large tensor is the last field of its message, so aligning the message's
 * end aligns the tensor, which can then be used where it lies. */
static enum status reserve_message(struct http2_stream *stream, struct error *err)
{
    const uint8_t *prefix = stream->grpc.prefix;
    size_t size_bytes = 0;
    for (int i = 1; i < GRPC_PREFIX_BYTES; i++)
        size_bytes = size_bytes << 8 | prefix[i];

    if (prefix[0] > 1)
        return fail(err, ST_INVALID, "a message starts with a flag of 0 or 1, not %d", prefix[0]);
    if (stream->grpc.terms.takes_only_small_messages && size_bytes > SMALL_MESSAGE_BYTES)
        return fail(err, ST_TOO_LARGE, "the message has %zu bytes, and this RPC takes %zu",
                    size_bytes, SMALL_MESSAGE_BYTES);
    TRY(limits_check_body(stream_limits(stream), size_bytes, false, err));

    struct exchange *exchange = &stream->arriving->exchange;
    struct arena *arena = size_bytes <= SMALL_MESSAGE_BYTES ? &exchange->spare : &exchange->arena;
    size_t end = ROUND_UP(size_bytes, alignof(max_align_t));
    char *bytes = arena_alloc(arena, end + 1);
    if (!bytes)
        return arena_fail(arena, err);

    exchange->is_compressed = prefix[0];
    stream->arriving->body = (struct byte_buffer){bytes + end - size_bytes, 0, size_bytes};
    return ST_OK;
}

static void serve(struct http2_stream *stream)
{
    const struct handler *handler = &session_net(stream->session)->handler;
    stream->arriving->exchange.deadline_ns = stream->grpc.deadline_ns;
    stream->grpc.announcement_count = session_net(stream->session)->first->announcement_count;
    if (!expire(stream))
        handler->serve_message(handler->context, stream_hand_over(stream));
}

/* A watching call keeps its one message, for as long as it lasts. */
static enum status start_watching(struct http2_stream *stream, struct error *err)
{
    const struct byte_buffer *body = &stream->arriving->body;
    struct byte_buffer *kept = &stream->grpc.watched;
    TRY(byte_buffer_reserve(kept, &stream->arena, body->size_bytes, err));
    TRY(byte_buffer_append(kept, &stream->arena, body->bytes, body->size_bytes, body->size_bytes,
                           err));
    stream->grpc.is_watching = true;
    return ST_OK;
}

/* Takes input up to the end of a prefix or of a message, and adds how much to `used`. */
static enum status read_part(struct http2_stream *stream, const char *bytes, size_t size_bytes,
                             size_t *used, struct error *err)
{
    struct grpc_state *call = &stream->grpc;
    if (call->prefix_bytes == 0)
        TRY(begin_message(stream, err));

    struct byte_buffer *body = &stream->arriving->body;
    if (call->prefix_bytes < GRPC_PREFIX_BYTES) {
        size_bytes = MIN(size_bytes, GRPC_PREFIX_BYTES - call->prefix_bytes);
        memcpy(call->prefix + call->prefix_bytes, bytes, size_bytes);
        call->prefix_bytes += size_bytes;
        if (call->prefix_bytes == GRPC_PREFIX_BYTES)
            TRY(reserve_message(stream, err));
    } else {
        size_bytes = MIN(size_bytes, body->capacity - body->size_bytes);
        if (byte_buffer_makes_headway(body, size_bytes))
            stream->heard_ms = session_now_ms(stream->session);
        memcpy(body->bytes + body->size_bytes, bytes, size_bytes);
        body->size_bytes += size_bytes;
    }
    *used += size_bytes;

    if (call->prefix_bytes == GRPC_PREFIX_BYTES && body->size_bytes == body->capacity) {
        call->prefix_bytes = 0;
        if (call->terms.kind == CALL_STREAMING)
            serve(stream);
    }
    return ST_OK;
}

static bool takes_input(const struct http2_stream *stream)
{
    bool has_room = stream->turn_count < MAX_TURNS && stream->turn_body_bytes < MAX_TURN_BODY_BYTES;
    return stream->phase == STREAM_BODY && has_room;
}

/* Returns how many of the bytes it has taken. */
static size_t read_messages(struct http2_stream *stream, const char *bytes, size_t size_bytes)
{
    size_t used = 0;
    while (used < size_bytes && takes_input(stream)) {
        struct error err;
        enum status status = read_part(stream, bytes + used, size_bytes - used, &used, &err);
        if (status != ST_OK)
            stream_fail(stream, status, &err);
    }
    return used;
}

static void take(struct http2_stream *stream, const char *bytes, size_t size_bytes)
{
    struct grpc_state *call = &stream->grpc;
    size_t used = call->backlog.bytes ? 0 : read_messages(stream, bytes, size_bytes);
    stream_make_room(stream, used);
    if (used == size_bytes || stream->phase != STREAM_BODY)
        return;

    struct error err;
    enum status status = byte_buffer_append(&call->backlog, &call->backlog_arena, bytes + used,
                                            size_bytes - used, STREAM_WINDOW_BYTES, &err);
    if (status != ST_OK)
        stream_fail(stream, status, &err);
}

static void end(struct http2_stream *stream)
{
    const struct grpc_state *call = &stream->grpc;
    if (call->backlog.bytes)
        return;

    struct error err;
    if (call->prefix_bytes > 0 || (stream->arriving && !stream->arriving->body.bytes)) {
        error_set(&err, "the call ended %s a message", call->prefix_bytes ? "within" : "without");
        stream_fail(stream, ST_INVALID, &err);
        return;
    }

    bool is_watch = stream->arriving && call->terms.kind == CALL_WATCHING;
    enum status status = is_watch ? start_watching(stream, &err) : ST_OK;
    stream->phase = STREAM_DONE;
    if (status != ST_OK)
        stream_fail(stream, status, &err);
    else if (stream->arriving)
        serve(stream);
    else
        advance(stream);
}

static void replay_backlog(struct http2_stream *stream)
{
    struct grpc_state *call = &stream->grpc;
    size_t offset = call->backlog_offset;
    call->backlog_offset +=
        read_messages(stream, call->backlog.bytes + offset, call->backlog.size_bytes - offset);
    if (call->backlog_offset < call->backlog.size_bytes)
        return;

    stream_make_room(stream, call->backlog.size_bytes);
    arena_fini(&call->backlog_arena);
    call->backlog = (struct byte_buffer){0};
    call->backlog_offset = 0;
    if (stream->has_input_ended && stream->phase == STREAM_BODY)
        end(stream);
}

static void resume(struct http2_stream *stream)
{
    if (stream->grpc.backlog.bytes)
        replay_backlog(stream);
    advance(stream);
}

/* A call may rest between messages for as long as it likes, since clients do not reopen it. */

static void check_watch(struct http2_stream *stream)
{
    const struct net *net = session_net(stream->session);
    struct error err;
    if (stream->grpc.announcement_count == net->first->announcement_count) {
        if (net->is_draining)
            stream_fail(stream, fail_stopping(&err), &err);
    } else if (stream_begin_turn(stream, &err) == ST_OK) {
        stream->arriving->body = stream->grpc.watched;
        stream->arriving->exchange.is_compressed = stream->grpc.prefix[0];
        serve(stream);
    }
}

static void check(struct http2_stream *stream)
{
    if (expire(stream) || stream->arriving || stream->first)
        return;

    struct error err;
    if (stream->grpc.is_watching)
        check_watch(stream);
    else if (stream->phase == STREAM_BODY && session_net(stream->session)->is_draining)
        stream_fail(stream, fail_stopping(&err), &err);
}

const struct stream_ops grpc_stream_ops = {begin, take, end, refuse, answer, resume, check};

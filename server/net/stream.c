#include "server/net/stream.h"

#include <stdlib.h>
#include <strings.h>

#include "server/net/body.h"

/* About what each takes outside the quota's sight: a stream with nghttp2's record of it, and the
 * first block of a turn's spare arena. */
#define STREAM_UPKEEP_BYTES (2 * KIB)
#define TURN_UPKEEP_BYTES (8 * KIB)

/* How long a client may go on sending after an early reply. curl drops a reply that comes together
 * with a reset. */
#define LINGER_MS 500

#define MAX_SENT_HEADERS (REPLY_MAX_HEADERS + 2)

struct http2_stream *stream_create(struct session *session, int32_t id)
{
    struct http2_stream *stream = malloc(sizeof *stream);
    if (!stream || !session_hold(session, STREAM_UPKEEP_BYTES)) {
        free(stream);
        return NULL;
    }

    struct quota *quota = session_net(session)->quota;
    *stream = (struct http2_stream){
        .ops = &plain_stream_ops,
        .session = session,
        .next = session->streams,
        .id = id,
        .references = 1,
        .heard_ms = session_now_ms(session),
        .arena = {.quota = quota},
        .head = {.bytes = stream->inline_head, .capacity = INLINE_HEAD_BYTES},
        .grpc.backlog_arena = {.quota = quota},
    };
    if (stream->next)
        stream->next->previous = stream;
    session->streams = stream;
    return stream;
}

static void release(struct http2_stream *stream)
{
    if (--stream->references > 0)
        return;

    struct session *session = stream->session;
    *(stream->previous ? &stream->previous->next : &session->streams) = stream->next;
    if (stream->next)
        stream->next->previous = stream->previous;

    arena_fini(&stream->arena);
    arena_fini(&stream->grpc.backlog_arena);
    free(stream->grpc.status_text);
    free(stream);

    session_release(session, STREAM_UPKEEP_BYTES);
    if (session->connection->phase == PHASE_MULTIPLEXING)
        connection_enter(session->connection, PHASE_MULTIPLEXING);
    else
        session_wake(session);
}

/* Turns. */

/* The caller sees to the turn's reference to its stream. */
static void free_turn(struct stream_exchange *turn)
{
    session_release(turn->stream->session, TURN_UPKEEP_BYTES);
    exchange_fini(&turn->exchange);
}

static void give_back_piece(struct stream_exchange *turn)
{
    turn->has_more = false;
    turn->exchange.on_sent(turn->exchange.callback_context);
}

/* While the stream still holds its own reference. */
static void drop_turn(struct stream_exchange *turn)
{
    if (turn->state != TURN_HANDLING && !turn->has_more) {
        turn->stream->references--;
        free_turn(turn);
        return;
    }

    turn->state = TURN_ABANDONED;
    if (turn->has_more)
        give_back_piece(turn);
    if (turn->exchange.on_cancel)
        turn->exchange.on_cancel(turn->exchange.callback_context);
}

static void on_reply(struct exchange *exchange, const struct reply *reply)
{
    struct stream_exchange *turn = CONTAINER_OF(exchange, struct stream_exchange, exchange);
    struct http2_stream *stream = turn->stream;
    if (turn->state != TURN_ABANDONED) {
        turn->state = TURN_ANSWERED;
        turn->has_more = reply->has_more;
        stream->ops->answer(turn, reply);
    } else if (reply->has_more) {
        give_back_piece(turn);
    } else {
        free_turn(turn);
        release(stream);
    }
}

enum status stream_begin_turn(struct http2_stream *stream, struct error *err)
{
    struct quota *quota = session_net(stream->session)->quota;
    struct arena spare = {0};
    struct stream_exchange *turn = arena_alloc(&spare, sizeof *turn);
    const char *target = stream_header(stream, ":path");
    char *path = arena_strdup(&spare, target ? target : "");
    if (!turn || !path || !session_hold(stream->session, TURN_UPKEEP_BYTES)) {
        struct arena refused = {quota, .refused_bytes = turn && path ? TURN_UPKEEP_BYTES : 0};
        arena_fini(&spare);
        return arena_fail(&refused, err);
    }

    const char *method = stream_header(stream, ":method");
    *turn = (struct stream_exchange){
        .exchange = {.arena = {.quota = quota, .other_bytes = stream->arena.held_bytes},
                     .spare = spare,
                     .method = method ? method : "",
                     .caller = stream_caller(stream),
                     .body = "",
                     .send = on_reply},
        .stream = stream,
    };
    exchange_set_target(&turn->exchange, path);
    stream->references++;
    stream->arriving = turn;
    return ST_OK;
}

static void append_turn(struct http2_stream *stream, struct stream_exchange *turn)
{
    turn->next = NULL;
    *(stream->last ? &stream->last->next : &stream->first) = turn;
    stream->last = turn;
}

static void detach_turn(struct http2_stream *stream, const struct stream_exchange *turn)
{
    struct stream_exchange *previous = NULL;
    for (struct stream_exchange *at = stream->first; at != turn; at = at->next)
        previous = at;

    *(previous ? &previous->next : &stream->first) = turn->next;
    if (stream->last == turn)
        stream->last = previous;
}

struct exchange *stream_hand_over(struct http2_stream *stream)
{
    struct stream_exchange *turn = stream->arriving;
    struct exchange *exchange = &turn->exchange;
    body_publish(&turn->body, exchange);

    turn->state = TURN_HANDLING;
    stream->arriving = NULL;
    exchange->previous = stream->newest ? &stream->newest->exchange : NULL;
    stream->newest = turn;
    append_turn(stream, turn);
    stream->turn_count++;
    stream->turn_body_bytes += turn->body.size_bytes;
    return exchange;
}

static void remove_turn(struct http2_stream *stream, struct stream_exchange *turn)
{
    detach_turn(stream, turn);
    if (stream->newest == turn)
        stream->newest = NULL;
    stream->turn_count--;
    stream->turn_body_bytes -= turn->body.size_bytes;
    drop_turn(turn);
}

void stream_drop_arriving(struct http2_stream *stream)
{
    if (stream->arriving)
        drop_turn(stream->arriving);
    stream->arriving = NULL;
}

void stream_drop_turns(struct http2_stream *stream)
{
    for (struct stream_exchange *turn = stream->first, *next; turn; turn = next) {
        next = turn->next;
        if (turn == stream->first && stream->is_sending)
            turn->is_unwanted = true;
        else
            remove_turn(stream, turn);
    }
}

void stream_close(struct http2_stream *stream)
{
    stream->is_closed = true;
    stream->is_sending = false;
    stream_drop_arriving(stream);
    stream_drop_turns(stream);
    release(stream);
}

/* Reading. */

static bool is_grpc_type(const char *type)
{
    static const char grpc[] = "application/grpc";
    size_t length = strlen(grpc);
    return strncasecmp(type, grpc, length) == 0 && strchr("+;", type[length]);
}

static enum status gather_header(struct http2_stream *stream, struct text name, struct text value)
{
    struct byte_buffer *head = &stream->head;
    size_t limit_bytes = stream_limits(stream)->max_header_bytes;
    if (name.length + value.length + 2 > limit_bytes - head->size_bytes) {
        stream->is_head_too_large = true;
        return ST_TOO_LARGE;
    }

    struct error err;
    TRY(byte_buffer_append(head, &stream->arena, name.bytes, name.length + 1, limit_bytes, &err));
    return byte_buffer_append(head, &stream->arena, value.bytes, value.length + 1, limit_bytes,
                              &err);
}

void stream_take_header(struct http2_stream *stream, struct text name, struct text value)
{
    if (strcmp(name.bytes, "content-type") == 0 && is_grpc_type(value.bytes))
        stream->ops = &grpc_stream_ops;
    if (stream->head_status == ST_OK)
        stream->head_status = gather_header(stream, name, value);
}

static void refuse_head(struct http2_stream *stream, enum status status, int code,
                        const struct error *err)
{
    stream->head.bytes[0] = '\0';
    stream->ops->refuse(stream, status, code, err);
}

static void end_head(struct http2_stream *stream)
{
    struct error err;
    if (stream->is_head_too_large) {
        limits_word_large_head(stream_limits(stream), &err);
        refuse_head(stream, ST_TOO_LARGE, CODE_HEADERS_TOO_LARGE, &err);
    } else if (stream->head_status != ST_OK) {
        enum status status = arena_fail(&stream->arena, &err);
        refuse_head(stream, status, status_http(status), &err);
    } else {
        stream->head.bytes[stream->head.size_bytes] = '\0';
        stream->phase = STREAM_BODY;
        stream->heard_ms = session_now_ms(stream->session);
        stream->ops->begin(stream);
    }
}

void stream_frame_received(struct http2_stream *stream, bool is_last)
{
    stream->has_input_ended = is_last;
    if (stream->phase == STREAM_HEAD)
        end_head(stream);
    if (is_last && stream->phase == STREAM_BODY)
        stream->ops->end(stream);
}

void stream_make_room(struct http2_stream *stream, size_t size_bytes)
{
    struct session *session = stream->session;
    session_submitted(session,
                      nghttp2_session_consume_stream(session->framer, stream->id, size_bytes));
}

/* Writing. */

void stream_send_headers(struct http2_stream *stream, const struct header *headers, size_t count,
                         bool is_last)
{
    nghttp2_nv fields[MAX_SENT_HEADERS];
    for (size_t i = 0; i < count; i++)
        fields[i] = (nghttp2_nv){(uint8_t *)headers[i].name, (uint8_t *)headers[i].value,
                                 strlen(headers[i].name), strlen(headers[i].value), 0};

    struct session *session = stream->session;
    uint8_t flags = is_last ? NGHTTP2_FLAG_END_STREAM : NGHTTP2_FLAG_NONE;
    session_submitted(session, nghttp2_submit_headers(session->framer, flags, stream->id, NULL,
                                                      fields, count, NULL));
}

/* Only sizes the frame, which stream_copy_out() fills at once. */
static ssize_t on_frame_wanted(nghttp2_session *framer, int32_t id, uint8_t *buffer,
                               size_t room_bytes, uint32_t *flags, nghttp2_data_source *source,
                               void *session)
{
    (void)framer, (void)id, (void)buffer, (void)session;
    const struct http2_stream *stream = source->ptr;
    size_t unsent_bytes = stream->first->unsent_bytes;

    *flags = NGHTTP2_DATA_FLAG_NO_COPY | (unsent_bytes <= room_bytes ? NGHTTP2_DATA_FLAG_EOF : 0);
    return (ssize_t)MIN(unsent_bytes, room_bytes);
}

void stream_send_reply(struct stream_exchange *turn, bool is_last)
{
    struct http2_stream *stream = turn->stream;
    if (turn != stream->first) {
        detach_turn(stream, turn);
        turn->next = stream->first;
        stream->first = turn;
    }

    struct session *session = stream->session;
    turn->is_streamed |= turn->has_more;
    stream->is_sending = true;
    stream->sent_ms = session_now_ms(session);

    nghttp2_data_provider provider = {.source.ptr = stream, .read_callback = on_frame_wanted};
    uint8_t flags = is_last ? NGHTTP2_FLAG_END_STREAM : NGHTTP2_FLAG_NONE;
    session_submitted(session, nghttp2_submit_data(session->framer, flags, stream->id, &provider));
}

void stream_copy_out(struct http2_stream *stream, char *out, size_t size_bytes)
{
    struct buffer_piece *piece = &stream->first->piece;
    stream->first->unsent_bytes -= size_bytes;
    stream->sent_ms = session_now_ms(stream->session);

    while (size_bytes > 0) {
        while (piece->size_bytes == 0)
            *piece = *piece->next;

        size_t step_bytes = MIN(size_bytes, piece->size_bytes);
        out = mempcpy(out, piece->bytes, step_bytes);
        piece->bytes += step_bytes;
        piece->size_bytes -= step_bytes;
        size_bytes -= step_bytes;
    }
}

void stream_frame_sent(struct http2_stream *stream, bool is_last)
{
    stream->is_lingering = is_last && !stream->has_input_ended && stream->ops == &plain_stream_ops;
    if (is_last && !stream->has_input_ended && !stream->is_lingering)
        stream_reset(stream, NGHTTP2_NO_ERROR);
    if (!stream->is_sending || stream->first->unsent_bytes > 0)
        return;

    stream->is_sending = false;
    struct stream_exchange *turn = stream->first;
    if (turn->has_more && !turn->is_unwanted) {
        /* To the back, so that the long replies of one call take turns. */
        detach_turn(stream, turn);
        append_turn(stream, turn);
        turn->state = TURN_HANDLING;
        give_back_piece(turn);
    } else {
        remove_turn(stream, turn);
    }
    if (stream->ops->resume)
        stream->ops->resume(stream);
}

void stream_reset(struct http2_stream *stream, uint32_t code)
{
    struct session *session = stream->session;
    stream->phase = STREAM_DONE;
    session_submitted(
        session, nghttp2_submit_rst_stream(session->framer, NGHTTP2_FLAG_NONE, stream->id, code));
}

/* Time-outs. */

void stream_check(struct http2_stream *stream)
{
    const struct net_limits *limits = stream_limits(stream);
    uint64_t now_ms = session_now_ms(stream->session);
    uint64_t silence_ms = now_ms - stream->heard_ms;
    struct error err;

    if (stream->phase == STREAM_HEAD && silence_ms > limits->header_timeout_ms) {
        limits_word_slow_head(limits, &err);
        refuse_head(stream, ST_EXPIRED, CODE_TIMEOUT, &err);
    } else if (stream->phase == STREAM_BODY && stream->arriving &&
               silence_ms > limits->body_timeout_ms) {
        limits_word_slow_body(limits, stream->arriving->body.size_bytes, &err);
        stream->ops->refuse(stream, ST_EXPIRED, CODE_TIMEOUT, &err);
    } else if (stream->is_sending && now_ms - stream->sent_ms > limits->send_timeout_ms) {
        stream->sent_ms = now_ms;
        stream_reset(stream, NGHTTP2_CANCEL);
    } else if (stream->is_lingering && now_ms - stream->sent_ms > LINGER_MS) {
        stream->is_lingering = false;
        stream_reset(stream, NGHTTP2_NO_ERROR);
    } else if (stream->ops->check) {
        stream->ops->check(stream);
    }
}

/* stream.h: one HTTP/2 stream, and the exchanges that it carries, which are its turns.
 *
 * A plain request has one turn (plain_stream.c), and a gRPC call has one for each message that the
 * client sends (grpc_stream.c). Whole replies leave in the order of their turns. The pieces of a
 * longer one leave as they come, between those.
 *
 * A stream is freed once it has closed and the handler has answered all of its turns, so an open
 * one outlasts any call that is made on it. */
#pragma once

#include "base/text.h"
#include "server/net/byte_buffer.h"
#include "server/net/session.h"

/* An ordinary head fits in this, inside the stream. */
#define INLINE_HEAD_BYTES KIB

/* A flag that says whether the message is compressed, and its length as a big-endian u32. */
#define GRPC_PREFIX_BYTES 5

enum turn_state {
    TURN_ARRIVING,
    TURN_HANDLING,
    TURN_ABANDONED, /* the handler still has it, and its reply will be dropped */
    TURN_ANSWERED,  /* with `has_more`, it goes back to the handler once that piece has gone */
};

/* Lives in its own spare arena. */
struct stream_exchange {
    struct exchange exchange;
    struct http2_stream *stream;
    struct stream_exchange *next;
    enum turn_state state;
    struct byte_buffer body;
    size_t withheld_bytes; /* of the client's window, while the body's spool is behind */

    bool has_more;    /* after the piece that it was last answered with */
    bool is_streamed; /* its reply has several pieces */
    bool is_unwanted; /* it is dropped once the piece that is being sent has gone */

    /* What is left of that piece. */
    struct buffer_piece piece;
    size_t unsent_bytes;

    /* For gRPC: a failure that ends the call, or else the first piece of the reply. */
    enum status failure;
    const char *failure_text;
    char prefix[GRPC_PREFIX_BYTES];
};

enum stream_phase {
    STREAM_HEAD,
    STREAM_BODY,
    STREAM_DONE, /* any more input is dropped */
};

struct grpc_state {
    struct call_terms terms;
    uint64_t deadline_ns; /* 0 if there is none */

    uint8_t prefix[GRPC_PREFIX_BYTES]; /* of the message that is arriving */
    size_t prefix_bytes;

    /* Input that waits for earlier turns to end. The client's window reopens once it is empty. */
    struct arena backlog_arena;
    struct byte_buffer backlog;
    size_t backlog_offset;

    /* Of a watching call, once it has its message. */
    bool is_watching;
    struct byte_buffer watched;
    uint64_t announcement_count; /* the net's, when that was last served */

    bool has_sent_headers, has_sent_status;
    enum status status; /* what the call ends with, after its turns */
    char *status_text;  /* from malloc(), or NULL */
};

struct http2_stream {
    const struct stream_ops *ops;
    struct session *session;
    struct http2_stream *next, *previous;
    int32_t id;
    size_t references; /* one until it closes, and one for each turn */

    enum stream_phase phase;
    bool has_input_ended;
    bool is_sending;   /* nghttp2 is taking the first turn's reply */
    bool is_lingering; /* its reply has gone before its request has come */
    bool is_closed;
    uint64_t heard_ms, sent_ms; /* when each direction last made headway */

    struct arena arena;
    struct byte_buffer head; /* as a caller's `headers` */
    enum status head_status; /* a refusal, which waits until the kind of stream is known */
    bool is_head_too_large;

    struct stream_exchange *arriving;
    struct stream_exchange *first, *last; /* those that have been handed over */
    struct stream_exchange *newest;       /* may be NULL; not `last`, since sending reorders them */
    size_t turn_count, turn_body_bytes;

    struct grpc_state grpc;
    char inline_head[INLINE_HEAD_BYTES + 1];
};

struct stream_ops {
    /* In STREAM_BODY: it has begun, some of the body has come, and all of it has. */
    void (*begin)(struct http2_stream *stream);
    void (*take)(struct http2_stream *stream, const char *bytes, size_t size_bytes);
    void (*end)(struct http2_stream *stream);

    /* Answers with a failure, given in both protocols' terms, and takes no more input. */
    void (*refuse)(struct http2_stream *stream, enum status status, int code,
                   const struct error *err);

    /* A piece of the handler's reply to a turn that is still wanted. */
    void (*answer)(struct stream_exchange *turn, const struct reply *reply);

    /* Optional: a piece has been sent, and if it was the last, its turn is gone. */
    void (*resume)(struct http2_stream *stream);

    /* Optional: time-outs other than those of the head, a body and a reply. */
    void (*check)(struct http2_stream *stream);
};

extern const struct stream_ops plain_stream_ops, grpc_stream_ops;

/* For the session. */

/* NULL if memory is short. */
struct http2_stream *stream_create(struct session *session, int32_t id);

/* Each text has a NUL after it. */
void stream_take_header(struct http2_stream *stream, struct text name, struct text value);

/* A frame of headers or data is complete. */
void stream_frame_received(struct http2_stream *stream, bool is_last);
void stream_frame_sent(struct http2_stream *stream, bool is_last);

/* Moves the next bytes of the reply that is being sent. */
void stream_copy_out(struct http2_stream *stream, char *out, size_t size_bytes);

void stream_check(struct http2_stream *stream);

/* Cancels its turns. The stream may be gone afterwards. */
void stream_close(struct http2_stream *stream);

/* For the two kinds of stream. */

static inline const struct net_limits *stream_limits(const struct http2_stream *stream)
{
    return &session_net(stream->session)->limits;
}

static inline const char *stream_header(const struct http2_stream *stream, const char *name)
{
    return headers_find(stream->head.bytes, name);
}

static inline struct caller stream_caller(const struct http2_stream *stream)
{
    const struct connection *connection = stream->session->connection;
    return (struct caller){stream->head.bytes, connection->is_on_admin_listener,
                           connection->is_on_loopback_listener};
}

static inline void stream_fail(struct http2_stream *stream, enum status status,
                               const struct error *err)
{
    stream->ops->refuse(stream, status, status_http(status), err);
}

/* Sets `arriving`. */
MUST_CHECK enum status stream_begin_turn(struct http2_stream *stream, struct error *err);

/* Makes the arriving turn the handler's, and returns its exchange. */
struct exchange *stream_hand_over(struct http2_stream *stream);

/* Drops the arriving turn, and those that have been handed over but for the one being sent. */
void stream_drop_arriving(struct http2_stream *stream);
void stream_drop_turns(struct http2_stream *stream);

/* Lets the client send that much more. */
void stream_make_room(struct http2_stream *stream, size_t size_bytes);

void stream_send_headers(struct http2_stream *stream, const struct header *headers, size_t count,
                         bool is_last);

/* Sends the piece that the turn was answered with, and makes it the first turn meanwhile. */
void stream_send_reply(struct stream_exchange *turn, bool is_last);

void stream_reset(struct http2_stream *stream, uint32_t code);

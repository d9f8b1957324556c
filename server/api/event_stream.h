/* event_stream.h: sends the pieces of an inference's reply as server-sent events.
 *
 * The status goes with the first event. So a request that fails before it can get an ordinary
 * refusal, and one that fails later needs a last event with the error. Once a request is admitted,
 * a long silence is broken by a comment, so that no proxy or client takes it for dead. That too
 * begins the stream.
 *
 * Threads: a stream belongs to its loop. Any thread may word events. */
#pragma once

#include "formats/json/writer.h"
#include "server/dispatch/inference.h"
#include "server/net/exchange.h"

struct event_stream {
    struct exchange *exchange;
    uv_loop_t *loop;
    uint64_t keep_alive_ms;

    bool has_begun;
    enum {
        SENDING_NOTHING,
        SENDING_EVENTS,
        SENDING_KEEP_ALIVE,
    } sending;
    struct reply held; /* until a keep-alive has gone; it has no body if there is none */
    struct buffer keep_alive;

    /* The exchange's callbacks as they were. The stream passes on all but its keep-alives. */
    void (*on_sent)(void *context), (*on_cancel)(void *context);
    void *callback_context;

    uv_timer_t *timer; /* on the heap, since it closes after the exchange has ended */
};

struct event_stream event_stream_make(struct exchange *exchange, uv_loop_t *loop);

/* For an inference's `note_admitted`, which comes before any piece. */
void event_stream_expect(struct event_stream *stream);

/* Leaves the exchange to a reply of another kind, unless the stream has begun. */
MUST_CHECK bool event_stream_withdraw(struct event_stream *stream);

/* For its `send_piece`. The piece may be empty. */
void event_stream_send(struct event_stream *stream, const struct buffer *events);

/* For its `finish`. After the first event, the status reaches only the access log. */
void event_stream_end(struct event_stream *stream, int status, const struct buffer *events,
                      const struct inference *inference);

/* A piece of such a stream, for a reply that is no inference's. */
struct reply event_reply(int status, const struct buffer *events, bool has_more);

/* Begins an event that holds a JSON object. If it has a type, that is both the event's name and the
 * object's first member. */
struct json_writer event_begin(struct buffer *out, const char *type);
void event_end(struct json_writer *json);

#include "server/api/event_stream.h"

#include <stdlib.h>

#include "server/api/reply.h"

/* Well below the minute after which proxies usually give up. */
#define KEEP_ALIVE_MS 15000

struct event_stream event_stream_make(struct exchange *exchange, uv_loop_t *loop)
{
    return (struct event_stream){exchange, loop, .keep_alive_ms = KEEP_ALIVE_MS};
}

/* JSON escapes line breaks, so the data is one line. */
struct json_writer event_begin(struct buffer *out, const char *type)
{
    struct json_writer json = {.buffer = out};
    if (type)
        buffer_printf(out, "event: %s\n", type);
    buffer_append_text(out, "data: ");
    json_begin_object(&json, NULL);
    if (type)
        json_write_string(&json, "type", type);
    return json;
}

void event_end(struct json_writer *json)
{
    json_end_object(json);
    buffer_append_text(json->buffer, "\n\n");
}

/* The last header keeps nginx from gathering the events. */
struct reply event_reply(int status, const struct buffer *events, bool has_more)
{
    return (struct reply){
        status,
        {{"Content-Type", "text/event-stream; charset=utf-8"},
         {"Cache-Control", "no-cache"},
         {"X-Accel-Buffering", "no"}},
        .body = events,
        .has_more = has_more,
    };
}

static void free_timer(uv_handle_t *timer)
{
    free(timer);
}

static void close_timer(struct event_stream *stream)
{
    if (stream->timer)
        uv_close((uv_handle_t *)stream->timer, free_timer);
    stream->timer = NULL;
}

static void send_or_hold(struct event_stream *stream, struct reply reply)
{
    if (stream->sending == SENDING_KEEP_ALIVE) {
        stream->held = reply;
        return;
    }

    stream->held.body = NULL;
    stream->sending = SENDING_EVENTS;
    stream->has_begun = true;
    if (!reply.has_more)
        close_timer(stream);
    exchange_reply(stream->exchange, &reply);
}

static void on_timer(uv_timer_t *timer)
{
    struct event_stream *stream = timer->data;
    if (stream->held.body) {
        send_or_hold(stream, stream->held);
    } else if (stream->sending == SENDING_NOTHING) {
        struct reply reply = event_reply(CODE_OK, &stream->keep_alive, true);
        stream->sending = SENDING_KEEP_ALIVE;
        stream->has_begun = true;
        exchange_reply(stream->exchange, &reply);
    }
}

static void on_sent(void *context)
{
    struct event_stream *stream = context;
    if (stream->sending == SENDING_EVENTS)
        stream->on_sent(stream->callback_context);
    stream->sending = SENDING_NOTHING;
    if (stream->timer)
        uv_timer_start(stream->timer, on_timer, stream->held.body ? 0 : stream->keep_alive_ms, 0);
}

static void on_cancel(void *context)
{
    const struct event_stream *stream = context;
    stream->on_cancel(stream->callback_context);
}

/* If memory is short, the stream goes without keep-alives. */
void event_stream_expect(struct event_stream *stream)
{
    if (stream->on_sent)
        return; /* the model has several graphs, and this is not the first */

    struct exchange *exchange = stream->exchange;
    stream->on_sent = exchange->on_sent;
    stream->on_cancel = exchange->on_cancel;
    stream->callback_context = exchange->callback_context;

    exchange->on_sent = on_sent;
    exchange->on_cancel = on_cancel;
    exchange->callback_context = stream;

    /* With a blank line after it, some clients would parse an empty event, and fail. */
    stream->keep_alive.arena = &exchange->spare;
    buffer_append_text(&stream->keep_alive, ":\n");
    stream->timer = stream->keep_alive.has_failed ? NULL : malloc(sizeof *stream->timer);
    if (stream->timer) {
        uv_timer_init(stream->loop, stream->timer);
        stream->timer->data = stream;
        uv_timer_start(stream->timer, on_timer, stream->keep_alive_ms, 0);
    }
}

bool event_stream_withdraw(struct event_stream *stream)
{
    stream->exchange->on_cancel = NULL;
    if (!stream->has_begun)
        close_timer(stream);
    return !stream->has_begun;
}

void event_stream_send(struct event_stream *stream, const struct buffer *events)
{
    if (events->size_bytes == 0)
        stream->on_sent(stream->callback_context);
    else
        send_or_hold(stream, event_reply(CODE_OK, events, true));
}

void event_stream_end(struct event_stream *stream, int status, const struct buffer *events,
                      const struct inference *inference)
{
    if (event_stream_withdraw(stream))
        reply_results(stream->exchange, event_reply(status, events, false), inference);
    else
        send_or_hold(stream, event_reply(status, events, false));
}

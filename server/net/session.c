#include "server/net/session.h"

#include "config.h"

#include <stdlib.h>

#include "server/net/stream.h"
#include "server/net/transport.h"

#define MAX_STREAMS 1024
#define FREE_UPKEEP_BYTES (32 * KIB)

/* Each stream holds back its own input, so the connection's window only has to stay out of the way.
 */
#define CONNECTION_WINDOW_BYTES (16 * STREAM_WINDOW_BYTES)

/* A client that has this many frames waiting for it provokes them without reading. */
#define MAX_QUEUED_FRAMES (8 * MAX_STREAMS)

/* nghttp2 allows 33 a second, but each expired deadline is a reset, and a reset ends its work. */
#define MAX_RESETS_PER_SECOND 10000

/* We never send a larger frame than every client must accept. */
#define FRAME_HEADER_BYTES 9
#define FRAME_PAYLOAD_BYTES (16 * KIB)
#define STAGING_FULL_BYTES (WRITE_BUFFER_BYTES - 2 * FRAME_PAYLOAD_BYTES)

static size_t charged_part(size_t held_bytes)
{
    return held_bytes - MIN(held_bytes, FREE_UPKEEP_BYTES);
}

bool session_hold(struct session *session, size_t size_bytes)
{
    size_t before = session->held_bytes;
    if (!quota_take(session_net(session)->quota,
                    charged_part(before + size_bytes) - charged_part(before)))
        return false;
    session->held_bytes += size_bytes;
    return true;
}

void session_release(struct session *session, size_t size_bytes)
{
    size_t before = session->held_bytes;
    session->held_bytes -= size_bytes;
    quota_return(session_net(session)->quota,
                 charged_part(before) - charged_part(session->held_bytes));
}

/* Closing. */

/* nghttp2 is not run again after this. */
static void close_streams(struct session *session)
{
    for (struct http2_stream *stream = session->streams, *next; stream; stream = next) {
        next = stream->next;
        if (!stream->is_closed)
            stream_close(stream);
    }
}

static void destroy(struct session *session)
{
    struct connection *connection = session->connection;
    nghttp2_session_del(session->framer);
    free(session);

    connection->session = NULL;
    connection_continue(connection, SEQUEL_CLOSE);
}

void http2_abandon(struct connection *connection)
{
    close_streams(connection->session);
    session_wake(connection->session);
}

/* Writing. */

static char *stage(struct session *session, size_t size_bytes)
{
    char *place = session_net(session)->write_buffer + session->staged_bytes;
    session->staged_bytes += size_bytes;
    return place;
}

static int on_send_data(nghttp2_session *framer, nghttp2_frame *frame, const uint8_t *header,
                        size_t size_bytes, nghttp2_data_source *source, void *context)
{
    (void)framer, (void)frame;
    struct session *session = context;
    memcpy(stage(session, FRAME_HEADER_BYTES), header, FRAME_HEADER_BYTES);
    stream_copy_out(source->ptr, stage(session, size_bytes), size_bytes);
    return session->staged_bytes < STAGING_FULL_BYTES ? 0 : NGHTTP2_ERR_PAUSE;
}

/* Returns false if nghttp2 has failed. */
static bool stage_frames(struct session *session)
{
    session->staged_bytes = 0;
    while (session->staged_bytes < STAGING_FULL_BYTES) {
        const uint8_t *bytes;
        ssize_t length = nghttp2_session_mem_send(session->framer, &bytes);
        if (length <= 0)
            return length == 0;
        memcpy(stage(session, (size_t)length), bytes, (size_t)length);
    }
    return true;
}

static void on_written(uv_write_t *write, int result)
{
    struct session *session = CONTAINER_OF(write, struct session, write);
    free(session->unsent);
    session->unsent = NULL;
    if (result < 0)
        connection_close(session->connection);
    session_wake(session);
}

/* Returns false if the connection is of no more use. */
static bool write_staged(struct session *session)
{
    struct connection *connection = session->connection;
    uv_buf_t part = {.base = session_net(session)->write_buffer, .len = session->staged_bytes};

    /* An error here comes again. */
    int result = part.len > 0 ? transport_try_write(connection, &part, 1) : 0;
    size_t sent = (size_t)MAX(result, 0);
    if (sent == part.len && transport_unsent_bytes(connection) == 0)
        return true;

    uv_buf_t rest = {.base = malloc(MAX(part.len - sent, 1)), .len = part.len - sent};
    if (!rest.base)
        return false;
    memcpy(rest.base, part.base + sent, rest.len);
    if (transport_write(connection, &session->write, &rest, 1, on_written) < 0) {
        free(rest.base);
        return false;
    }

    session->unsent = rest.base;
    session->unsent_since_ms = session_now_ms(session);
    return true;
}

/* Writes one buffer at most, so that a long reply takes turns with the rest of the loop. Returns
 * whether there may be more. */
static bool flush(struct session *session)
{
    struct connection *connection = session->connection;
    if (connection->phase != PHASE_MULTIPLEXING || session->unsent)
        return false;

    if (!stage_frames(session) || !write_staged(session)) {
        connection_close(connection);
        return false;
    }
    if (session->unsent || session->staged_bytes >= STAGING_FULL_BYTES)
        return !session->unsent;

    if (!nghttp2_session_want_read(session->framer) &&
        !nghttp2_session_want_write(session->framer)) {
        close_streams(session);
        connection_continue(connection, SEQUEL_LINGER);
    }
    return false;
}

static void flush_all(uv_idle_t *handle)
{
    struct net *net = handle->data;
    struct session *next = net->awake_sessions;
    net->awake_sessions = NULL;
    uv_idle_stop(handle);

    while (next) {
        struct session *session = next;
        next = session->next_awake;

        bool has_more = flush(session);
        session->is_awake = false;
        if (has_more)
            session_wake(session);
        else if (session->connection->phase == PHASE_CLOSED && !session->streams)
            destroy(session);
    }
}

void session_wake(struct session *session)
{
    if (session->is_awake)
        return;

    struct net *net = session_net(session);
    session->is_awake = true;
    session->next_awake = net->awake_sessions;
    net->awake_sessions = session;
    uv_idle_start(&net->flush, flush_all);
}

void session_submitted(struct session *session, int result)
{
    if (nghttp2_is_fatal(result))
        connection_close(session->connection);
    session_wake(session);
}

/* nghttp2's callbacks. A frame has no stream of ours if that was refused. */

static int on_begin_headers(nghttp2_session *framer, const nghttp2_frame *frame, void *session)
{
    int32_t id = frame->hd.stream_id;
    if (frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;

    struct http2_stream *stream = stream_create(session, id);
    if (stream)
        nghttp2_session_set_stream_user_data(framer, id, stream);
    else
        session_submitted(session, nghttp2_submit_rst_stream(framer, NGHTTP2_FLAG_NONE, id,
                                                             NGHTTP2_REFUSED_STREAM));
    return 0;
}

static int on_header(nghttp2_session *framer, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags,
                     void *session)
{
    (void)flags, (void)session;
    struct http2_stream *stream = nghttp2_session_get_stream_user_data(framer, frame->hd.stream_id);
    if (stream && stream->phase == STREAM_HEAD)
        stream_take_header(stream, (struct text){(const char *)name, name_length},
                           (struct text){(const char *)value, value_length});
    return 0;
}

static int on_data(nghttp2_session *framer, uint8_t flags, int32_t id, const uint8_t *bytes,
                   size_t size_bytes, void *session)
{
    (void)flags;
    session_submitted(session, nghttp2_session_consume_connection(framer, size_bytes));

    struct http2_stream *stream = nghttp2_session_get_stream_user_data(framer, id);
    if (stream && stream->phase == STREAM_BODY && size_bytes > 0)
        stream->ops->take(stream, (const char *)bytes, size_bytes);
    return 0;
}

/* The stream whose request or reply this frame is part of, or NULL. */
static struct http2_stream *content_stream(nghttp2_session *framer, const nghttp2_frame *frame)
{
    if (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA)
        return NULL;
    return nghttp2_session_get_stream_user_data(framer, frame->hd.stream_id);
}

static int on_frame_received(nghttp2_session *framer, const nghttp2_frame *frame, void *session)
{
    (void)session;
    struct http2_stream *stream = content_stream(framer, frame);
    if (stream)
        stream_frame_received(stream, frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
    return 0;
}

static int on_frame_sent(nghttp2_session *framer, const nghttp2_frame *frame, void *session)
{
    (void)session;
    struct http2_stream *stream = content_stream(framer, frame);
    if (stream)
        stream_frame_sent(stream, frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
    return 0;
}

static int on_stream_close(nghttp2_session *framer, int32_t id, uint32_t code, void *session)
{
    (void)code, (void)session;
    struct http2_stream *stream = nghttp2_session_get_stream_user_data(framer, id);
    if (stream) {
        nghttp2_session_set_stream_user_data(framer, id, NULL);
        stream_close(stream);
    }
    return 0;
}

/* The connection's calls. */

static void set_callbacks(nghttp2_session_callbacks *callbacks)
{
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame_received);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    nghttp2_session_callbacks_set_send_data_callback(callbacks, on_send_data);
}

static void set_options(nghttp2_option *options, const struct net_limits *limits)
{
    nghttp2_option_set_no_recv_client_magic(options, true);
    nghttp2_option_set_no_auto_window_update(options, true);
    nghttp2_option_set_no_closed_streams(options, true);

    /* Replies have few headers, and a table of them would fill with request ids for as long as the
     * connection lasts. The client's table stays as it is, since not every client can shrink it. */
    nghttp2_option_set_max_deflate_dynamic_table_size(options, 0);
#ifdef HAVE_NGHTTP2_OPTION_SET_STREAM_RESET_RATE_LIMIT
    nghttp2_option_set_stream_reset_rate_limit(options, MAX_RESETS_PER_SECOND,
                                               MAX_RESETS_PER_SECOND);
#endif
#ifdef HAVE_NGHTTP2_OPTION_SET_MAX_CONTINUATIONS
    /* With some to spare, so that headers a little over the limit are told so. */
    nghttp2_option_set_max_continuations(options,
                                         limits->max_header_bytes / FRAME_PAYLOAD_BYTES + 8);
#else
    (void)limits;
#endif
}

static bool create_framer(struct session *session)
{
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = NULL;
    bool has_worked = false;
    if (nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&options) == 0) {
        set_callbacks(callbacks);
        set_options(options, &session_net(session)->limits);
        has_worked =
            nghttp2_session_server_new2(&session->framer, callbacks, session, options) == 0;
    }

    nghttp2_option_del(options);
    nghttp2_session_callbacks_del(callbacks);
    return has_worked;
}

void http2_start(struct connection *connection)
{
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MAX_STREAMS},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW_BYTES},
    };

    struct session *session = calloc(1, sizeof *session);
    if (session)
        session->connection = connection;
    if (!session || !create_framer(session)) {
        free(session);
        connection_close(connection);
        return;
    }

    /* A resting stream has no time-out, so only the kernel's probes find a peer that has died. */
    if (connection->socket.handle.type == UV_TCP)
        uv_tcp_keepalive(&connection->socket.tcp, true, KEEPALIVE_SECONDS);

    connection->session = session;
    connection_enter(connection, PHASE_MULTIPLEXING);
    session_submitted(session, nghttp2_submit_settings(session->framer, NGHTTP2_FLAG_NONE, settings,
                                                       COUNT_OF(settings)));
    session_submitted(session, nghttp2_session_set_local_window_size(
                                   session->framer, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW_BYTES));
}

size_t http2_read(struct connection *connection, const char *bytes, size_t size_bytes)
{
    struct session *session = connection->session;
    if (nghttp2_session_mem_recv(session->framer, (const uint8_t *)bytes, size_bytes) < 0 ||
        nghttp2_session_get_outbound_queue_size(session->framer) > MAX_QUEUED_FRAMES)
        connection_close(connection);
    session_wake(session);
    return size_bytes;
}

/* The streams that have begun are served to their end, and the client may retry the others. */
static void leave(struct session *session)
{
    int32_t last_id = nghttp2_session_get_last_proc_stream_id(session->framer);
    session->is_leaving = true;
    session_submitted(session, nghttp2_submit_goaway(session->framer, NGHTTP2_FLAG_NONE, last_id,
                                                     NGHTTP2_NO_ERROR, NULL, 0));
}

void http2_check(struct connection *connection)
{
    struct session *session = connection->session;
    const struct net *net = connection->net;
    uint64_t now_ms = session_now_ms(session);
    if (session->unsent && now_ms - session->unsent_since_ms > net->limits.send_timeout_ms) {
        connection_close(connection);
        return;
    }

    bool is_idle = !session->streams && now_ms - connection->since_ms > net->limits.idle_timeout_ms;
    if (!session->is_leaving && (is_idle || net->is_draining))
        leave(session);

    for (struct http2_stream *stream = session->streams; stream; stream = stream->next)
        if (!stream->is_closed)
            stream_check(stream);
}

#include "server/net/connection.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "server/net/http1.h"
#include "server/net/http2.h"
#include "server/net/transport.h"

/* A lingering client that stays silent for this long has nothing more on its way. */
#define LINGER_SILENCE_MS 2000

/* How long a drain waits for a client that has just connected or been answered. It may be about to
 * ask, and in HTTP/1 only a reply can tell it in time that the connection ends. */
#define NEXT_REQUEST_MS 1000

static void on_read(uv_stream_t *stream, ssize_t length, const uv_buf_t *buffer);

static bool takes_input(const struct connection *connection)
{
    return connection->phase < PHASE_HANDLING;
}

static int descriptor(const struct connection *connection)
{
    int fd = -1;
    uv_fileno(&connection->socket.handle, &fd);
    return fd;
}

/* Whether one of `events` holds, or the socket has broken. */
static bool socket_reports(const struct connection *connection, short events)
{
    return poll(&(struct pollfd){.fd = descriptor(connection), .events = events}, 1, 0) > 0;
}

void connection_enter(struct connection *connection, enum phase phase)
{
    connection->phase = phase;
    connection->since_ms = uv_now(connection->net->loop);
}

static bool has_waited(const struct connection *connection, size_t timeout_ms)
{
    return uv_now(connection->net->loop) - connection->since_ms > timeout_ms;
}

static void drop_tls(struct connection *connection)
{
    tls_destroy(connection->tls);
    connection->tls = NULL;
}

/* Closing. */

static void backlog_clear(struct connection *connection)
{
    quota_return(connection->net->quota, connection->backlog_bytes);
    free(connection->backlog);
    connection->backlog = NULL;
    connection->backlog_bytes = connection->backlog_offset = 0;
}

static void destroy(struct connection *connection)
{
    backlog_clear(connection);
    net_remove(connection->net, connection);
    free(connection);
}

static void on_closed(uv_handle_t *handle)
{
    struct connection *connection = handle->data;
    connection->phase = PHASE_CLOSED;
    drop_tls(connection);
    if (connection->message)
        http1_abandon(connection);
    else if (connection->session)
        http2_abandon(connection);
    else
        destroy(connection);
}

void connection_close(struct connection *connection)
{
    if (!connection_is_open(connection))
        return;
    connection->phase = PHASE_CLOSING;
    transport_say_goodbye(connection);
    uv_close(&connection->socket.handle, on_closed);
}

static bool is_in_the_way_of_a_drain(const struct connection *connection)
{
    return connection->net->is_draining && has_waited(connection, NEXT_REQUEST_MS) &&
           !socket_reports(connection, POLLIN);
}

void connection_drain(struct connection *connection)
{
    if (connection->phase == PHASE_MULTIPLEXING)
        http2_check(connection);
    else if (connection->phase == PHASE_IDLE && is_in_the_way_of_a_drain(connection))
        connection_close(connection);
}

/* Reading. */

static void on_allocate(uv_handle_t *handle, size_t suggested_bytes, uv_buf_t *buffer)
{
    (void)suggested_bytes;
    struct connection *connection = handle->data;
    *buffer = uv_buf_init(connection->net->read_buffer, READ_BUFFER_BYTES);
}

static void start_reading(struct connection *connection)
{
    connection->is_throttled = false;
    if (uv_read_start(&connection->socket.stream, on_allocate, on_read) < 0)
        connection_close(connection);
}

void connection_pause(struct connection *connection)
{
    connection->is_throttled = true;
    uv_read_stop(&connection->socket.stream);
}

void connection_resume(struct connection *connection)
{
    if (!connection->is_throttled || connection->has_ended)
        return;
    connection_enter(connection, connection->phase);
    start_reading(connection);
}

/* Reading goes on while the backlog is small, because that is how a client's leaving shows. */
static void backlog_append(struct connection *connection, const char *bytes, size_t size_bytes)
{
    struct quota *quota = connection->net->quota;
    if (connection->has_lost_input || !quota_take(quota, size_bytes)) {
        connection->has_lost_input = true;
        return;
    }

    char *backlog = realloc(connection->backlog, connection->backlog_bytes + size_bytes);
    if (!backlog) {
        quota_return(quota, size_bytes);
        connection->has_lost_input = true;
        return;
    }

    memcpy(backlog + connection->backlog_bytes, bytes, size_bytes);
    connection->backlog = backlog;
    connection->backlog_bytes += size_bytes;
    if (connection->backlog_bytes >= READ_BUFFER_BYTES)
        connection_pause(connection);
}

/* Returns how many of the bytes the protocol has taken. */
static size_t feed(struct connection *connection, const char *bytes, size_t size_bytes)
{
    size_t used = 0;
    connection->is_feeding = true;
    while (used < size_bytes && takes_input(connection))
        used += (connection->session ? http2_read : http1_read)(connection, bytes + used,
                                                                size_bytes - used);
    connection->is_feeding = false;
    return used;
}

/* A client that has left and one that has only shut down its sending side look the same, until
 * something is sent to them: the first answers with a reset. */
static void check_ended_client(struct connection *connection)
{
    if (connection->phase == PHASE_HANDLING) {
        http1_probe(connection);
        if (connection_is_open(connection) && socket_reports(connection, 0))
            connection_close(connection);
    } else if (connection->phase != PHASE_SENDING) {
        connection_close(connection);
    }
}

static void take_input(struct connection *connection, uv_buf_t input)
{
    size_t used = feed(connection, input.base, input.len);
    if (used < input.len && connection->phase < PHASE_LINGERING)
        backlog_append(connection, input.base + used, input.len - used);
}

/* The connection can carry HTTP from now on. */
static void welcome(struct connection *connection)
{
    connection_enter(connection, PHASE_IDLE);
    if (connection->is_excess)
        http1_turn_away(connection);
}

/* Nothing answers the end of a handshake in TLS 1.3, and a client with Nagle's algorithm holds its
 * request back until that is acknowledged. */
static void finish_handshake(struct connection *connection)
{
    setsockopt(descriptor(connection), IPPROTO_TCP, TCP_QUICKACK, &(int){true}, sizeof(int));
    welcome(connection);
}

static void take_encrypted(struct connection *connection, uv_buf_t input)
{
    struct net *net = connection->net;
    uv_buf_t plain = {.base = net->plain_buffer, .len = sizeof net->plain_buffer};
    bool is_shaking_hands = connection->phase == PHASE_HANDSHAKE;

    enum tls_input outcome = tls_read(connection->tls, input, &plain);
    if (outcome == TLS_ABSENT) {
        drop_tls(connection);
        http1_demand_tls(connection);
    } else if (outcome == TLS_BROKEN) {
        /* Lingering lets the alert arrive that says what was wrong with the handshake. */
        connection_continue(connection, is_shaking_hands ? SEQUEL_LINGER : SEQUEL_CLOSE);
    } else {
        if (is_shaking_hands && tls_is_established(connection->tls))
            finish_handshake(connection);
        take_input(connection, plain);

        /* No probe can tell whether it still wants a reply: it reads on for our close_notify. */
        if (outcome == TLS_ENDED)
            connection_close(connection);
    }
}

static void on_read(uv_stream_t *stream, ssize_t length, const uv_buf_t *buffer)
{
    struct connection *connection = stream->data;
    if (length == UV_EOF) {
        connection->has_ended = true;
        check_ended_client(connection);
        return;
    }
    if (length < 0) {
        connection_close(connection);
        return;
    }

    connection->heard_ms = uv_now(stream->loop);
    uv_buf_t input = {.base = buffer->base, .len = (size_t)length};
    if (connection->tls && connection->phase != PHASE_LINGERING)
        take_encrypted(connection, input);
    else
        take_input(connection, input);
}

static void replay_backlog(struct connection *connection)
{
    size_t offset = connection->backlog_offset;
    connection->backlog_offset +=
        feed(connection, connection->backlog + offset, connection->backlog_bytes - offset);
}

void connection_continue(struct connection *connection, enum sequel sequel)
{
    if (connection->phase == PHASE_CLOSED) {
        destroy(connection);
        return;
    }
    if (sequel == SEQUEL_CLOSE)
        connection_close(connection);
    if (!connection_is_open(connection))
        return;

    if (sequel == SEQUEL_LINGER) {
        transport_say_goodbye(connection);
        shutdown(descriptor(connection), SHUT_WR);
        connection_enter(connection, PHASE_LINGERING);
        connection->heard_ms = connection->since_ms;
    } else {
        connection_enter(connection, PHASE_IDLE);
    }
    if (connection->is_feeding)
        return;

    if (connection->backlog) {
        replay_backlog(connection);
        if (connection->backlog_offset == connection->backlog_bytes ||
            connection->phase == PHASE_LINGERING)
            backlog_clear(connection);
    }
    if (connection->has_ended)
        check_ended_client(connection);
    else if (connection->is_throttled && !connection->backlog && connection_is_open(connection))
        start_reading(connection);
}

/* Writing. */

bool connection_send_ahead(struct connection *connection, const char *bytes, size_t size_bytes)
{
    uv_buf_t part = {.base = (char *)bytes, .len = size_bytes};
    int sent = transport_try_write(connection, &part, 1);
    if (sent != (int)size_bytes && sent != UV_EAGAIN)
        connection_close(connection);
    return sent == (int)size_bytes;
}

static void on_written(uv_write_t *write, int result)
{
    struct connection *connection = write->data;
    if (result < 0)
        connection_close(connection);
    http1_sent(connection);
}

void connection_send(struct connection *connection, uv_write_t *write, uv_buf_t *parts,
                     size_t part_count)
{
    /* Most replies fit in the socket's buffer, and need no callback. An error here comes again. */
    int result = transport_try_write(connection, parts, part_count);
    size_t sent = (size_t)MAX(result, 0);
    for (; part_count > 0 && sent >= parts->len; parts++, part_count--)
        sent -= parts->len;

    if (part_count > 0) {
        parts->base += sent;
        parts->len -= sent;
    }
    if (part_count > 0 || transport_unsent_bytes(connection) > 0) {
        write->data = connection;
        if (transport_write(connection, write, parts, part_count, on_written) == 0) {
            connection_enter(connection, PHASE_SENDING);
            connection->unsent_bytes = transport_unsent_bytes(connection);
            return;
        }
        connection_close(connection);
    }
    http1_sent(connection);
}

/* Time-outs. */

static bool reader_has_stalled(struct connection *connection)
{
    size_t unsent_bytes = transport_unsent_bytes(connection);
    if (unsent_bytes < connection->unsent_bytes)
        connection_enter(connection, PHASE_SENDING);
    connection->unsent_bytes = unsent_bytes;
    return has_waited(connection, connection->net->limits.send_timeout_ms);
}

static bool should_close(struct connection *connection)
{
    const struct net *net = connection->net;
    switch (connection->phase) {
    case PHASE_HANDSHAKE:
        return is_in_the_way_of_a_drain(connection) ||
               has_waited(connection, net->limits.header_timeout_ms);
    case PHASE_IDLE:
        return is_in_the_way_of_a_drain(connection) ||
               has_waited(connection, net->limits.idle_timeout_ms);
    case PHASE_HANDLING:
        return (connection->has_ended || connection->is_throttled) && socket_reports(connection, 0);
    case PHASE_SENDING:
        return reader_has_stalled(connection);
    case PHASE_LINGERING:
        return uv_now(net->loop) - connection->heard_ms > LINGER_SILENCE_MS ||
               has_waited(connection, MAX(net->limits.body_timeout_ms, LINGER_SILENCE_MS));
    default:
        return false;
    }
}

void connection_check(struct connection *connection)
{
    const struct net_limits *limits = &connection->net->limits;
    if ((connection->phase == PHASE_HEAD && has_waited(connection, limits->header_timeout_ms)) ||
        (connection->phase == PHASE_BODY && has_waited(connection, limits->body_timeout_ms)))
        http1_time_out(connection);
    else if (connection->phase == PHASE_MULTIPLEXING)
        http2_check(connection);
    else if (should_close(connection))
        connection_close(connection);
}

/* Opening. */

static void await_handshake(struct connection *connection, SSL_CTX *context)
{
    /* One that is over the limit is told so in HTTP/1. */
    connection->tls = tls_create(context, &connection->socket.stream, connection->is_excess);
    connection_enter(connection, PHASE_HANDSHAKE);
    if (!connection->tls)
        connection_close(connection);
}

static struct connection *create(struct net *net, uv_handle_type type)
{
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection)
        return NULL;

    connection->net = net;
    socket_init(&connection->socket, net->loop, type, connection);
    connection_enter(connection, PHASE_IDLE);
    net_add(net, connection);
    return connection;
}

/* Once it has its socket. */
static void begin(struct connection *connection, SSL_CTX *context)
{
    if (connection->socket.handle.type == UV_TCP)
        uv_tcp_nodelay(&connection->socket.tcp, true);
    start_reading(connection);
    if (!connection_is_open(connection))
        return;

    if (context)
        await_handshake(connection, context);
    else
        welcome(connection);
}

bool connection_accept(struct net *net, union socket *listener, bool is_admin)
{
    struct connection *connection = create(net, listener->handle.type);
    if (!connection)
        return false;

    connection->is_on_admin_listener = is_admin;
    connection->is_on_loopback_listener = transport_is_on_loopback(listener);
    connection->is_excess = net_is_full(net);
    if (connection->is_excess)
        net->excess_count++;
    else
        net->connection_count++;

    if (uv_accept(&listener->stream, &connection->socket.stream) < 0)
        connection_close(connection);
    else
        begin(connection, transport_context(net, listener, is_admin));
    if (connection->is_excess && net->excess_count > MAX_EXCESS_CONNECTIONS)
        connection_close(connection);
    return true;
}

bool connection_adopt(struct net *net, uv_handle_type type, int fd, SSL_CTX *context,
                      bool is_on_loopback_listener)
{
    struct connection *connection = fd >= 0 ? create(net, type) : NULL;
    if (!connection)
        return false;

    connection->is_on_loopback_listener = is_on_loopback_listener;
    union socket *socket = &connection->socket;
    if ((type == UV_TCP ? uv_tcp_open(&socket->tcp, fd) : uv_pipe_open(&socket->pipe, fd)) == 0) {
        begin(connection, context);
    } else {
        close(fd);
        connection_close(connection);
    }
    return true;
}

#include "server/net/listener.h"

#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/log.h"
#include "server/net/handover.h"

#define UNIX_PREFIX "unix:"

/* The kernel lowers it to net.core.somaxconn. */
#define BACKLOG 65535

struct listener {
    union socket socket;
    struct net *net;
    struct listener *next;
    enum listener_kind kind;
    uv_timer_t retry;
};

static enum status check_uv(int result, struct error *err)
{
    return result < 0 ? fail(err, ST_INVALID, "%s", uv_strerror(result)) : ST_OK;
}

/* libuv accepts no more until the waiting connection has been taken, so a failure must retry. */
static void accept_waiting(uv_timer_t *retry)
{
    const uint64_t retry_ms = 100;
    struct listener *listener = CONTAINER_OF(retry, struct listener, retry);
    if (!handover_accept(listener->net, &listener->socket, listener->kind != LISTENER_ORDINARY))
        uv_timer_start(retry, accept_waiting, retry_ms, 0);
}

static void on_connection(uv_stream_t *stream, int result)
{
    struct listener *listener = stream->data;
    if (result < 0)
        log_warning("cannot accept a connection: %s", uv_strerror(result));
    else
        accept_waiting(&listener->retry);
}

static enum status start(struct listener *listener, struct error *err)
{
    return check_uv(uv_listen(&listener->socket.stream, BACKLOG, on_connection), err);
}

static const char *activity(const struct listener *listener)
{
    return listener->kind == LISTENER_ORDINARY ? "listening" : "admin listening";
}

/* Removes a socket that a killed process has left behind, and nothing else. */
static enum status clear_stale_socket(const char *path, struct error *err)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!*path || strlen(path) >= sizeof address.sun_path)
        return fail(err, ST_INVALID, "the path must have 1 to %zu bytes",
                    sizeof address.sun_path - 1);
    memcpy(address.sun_path, path, strlen(path));

    struct stat status;
    if (lstat(path, &status) != 0)
        return ST_OK;
    if (!S_ISSOCK(status.st_mode))
        return fail(err, ST_INVALID, "the file exists and is not a socket");

    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return check_uv(-errno, err);
    bool is_stale =
        connect(probe, (struct sockaddr *)&address, sizeof address) != 0 && errno == ECONNREFUSED;
    close(probe);

    if (!is_stale)
        return check_uv(UV_EADDRINUSE, err);
    return check_uv(unlink(path) == 0 ? 0 : -errno, err);
}

static enum status listen_unix(struct listener *listener, const char *path, struct error *err)
{
    TRY(clear_stale_socket(path, err));

    /* libuv reports a missing folder as a lack of permission. */
    int result = uv_pipe_bind(&listener->socket.pipe, path);
    if (result == UV_EACCES)
        return fail(err, ST_INVALID, "its folder is missing or not writable");
    TRY(check_uv(result, err));
    TRY(start(listener, err));

    log_info("%s on " UNIX_PREFIX "%s", activity(listener), path);
    return ST_OK;
}

static bool is_port(const char *text)
{
    return *text && !text[strspn(text, "0123456789")] && strtoul(text, NULL, 10) <= UINT16_MAX;
}

static enum status resolve(const char *address, struct addrinfo **out, struct error *err)
{
    const char *colon = strrchr(address, ':');
    size_t length = colon ? (size_t)(colon - address) : 0;
    bool has_brackets = length > 2 && address[0] == '[' && colon[-1] == ']';

    char host[NI_MAXHOST] = "";
    if (length == 0 || length >= sizeof host || (!has_brackets && memchr(address, ':', length)))
        return fail(err, ST_INVALID, "expected HOST:PORT, [IPV6]:PORT or unix:PATH");
    if (!is_port(colon + 1))
        return fail(err, ST_INVALID, "the port must be a number from 0 to 65535");
    memcpy(host, address + has_brackets, has_brackets ? length - 2 : length);

    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int result = getaddrinfo(host, colon + 1, &hints, out);
    return result == 0 ? ST_OK : fail(err, ST_INVALID, "%s", gai_strerror(result));
}

static enum status log_bound_address(const struct listener *listener, struct error *err)
{
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } bound;
    char host[INET6_ADDRSTRLEN];
    TRY(check_uv(uv_tcp_getsockname(&listener->socket.tcp, &bound.any, &(int){sizeof bound}), err));
    TRY(check_uv(uv_ip_name(&bound.any, host, sizeof host), err));

    if (bound.any.sa_family == AF_INET6)
        log_info("%s on [%s]:%u", activity(listener), host, ntohs(bound.v6.sin6_port));
    else
        log_info("%s on %s:%u", activity(listener), host, ntohs(bound.v4.sin_port));
    return ST_OK;
}

static enum status check_reach(enum listener_kind kind, const struct sockaddr *address,
                               struct error *err)
{
    if (kind != LISTENER_LOCAL_ADMIN || address_is_loopback(address))
        return ST_OK;
    return fail(err, ST_INVALID,
                "without --admin-key-file, an admin listener must be loopback or a Unix socket");
}

static enum status listen_tcp(struct listener *listener, const char *address, struct error *err)
{
    struct addrinfo *found;
    TRY(resolve(address, &found, err));
    if (check_reach(listener->kind, found->ai_addr, err) != ST_OK) {
        freeaddrinfo(found);
        return ST_INVALID;
    }

    /* IPv6 only, so that [::] and 0.0.0.0 can share a port. */
    unsigned flags = found->ai_family == AF_INET6 ? UV_TCP_IPV6ONLY : 0;
    int result = uv_tcp_bind(&listener->socket.tcp, found->ai_addr, flags);
    freeaddrinfo(found);

    TRY(check_uv(result, err));
    TRY(start(listener, err));
    return log_bound_address(listener, err);
}

static struct listener *add_listener(struct net *net, enum listener_kind kind, bool is_unix)
{
    struct listener *listener = malloc(sizeof *listener);
    if (!listener)
        return NULL;

    *listener = (struct listener){.net = net, .next = net->listeners, .kind = kind};
    net->listeners = listener;
    socket_init(&listener->socket, net->loop, is_unix ? UV_NAMED_PIPE : UV_TCP, listener);
    uv_timer_init(net->loop, &listener->retry);
    return listener;
}

enum status listener_open(struct net *net, const char *address, enum listener_kind kind,
                          struct error *err)
{
    bool is_unix = strncmp(address, UNIX_PREFIX, strlen(UNIX_PREFIX)) == 0;
    struct listener *listener = add_listener(net, kind, is_unix);
    if (!listener)
        return fail_no_memory(err);

    if (is_unix)
        return listen_unix(listener, address + strlen(UNIX_PREFIX), err);
    return listen_tcp(listener, address, err);
}

enum status listener_adopt(struct net *net, int descriptor, enum listener_kind kind,
                           struct error *err)
{
    union {
        struct sockaddr any;
        struct sockaddr_un local;
        char room_for_a_nul[sizeof(struct sockaddr_un) + 1];
    } bound = {.room_for_a_nul = ""};
    int is_listening = 0;
    if (getsockname(descriptor, &bound.any, &(socklen_t){sizeof bound.local}) != 0 ||
        getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &is_listening,
                   &(socklen_t){sizeof(int)}) != 0 ||
        !is_listening)
        return fail(err, ST_INVALID,
                    "it is not a listening socket; use ListenStream= and Accept=no");

    bool is_unix = bound.any.sa_family == AF_UNIX;
    TRY(is_unix ? ST_OK : check_reach(kind, &bound.any, err));
    struct listener *listener = add_listener(net, kind, is_unix);
    if (!listener)
        return fail_no_memory(err);

    TRY(check_uv(is_unix ? uv_pipe_open(&listener->socket.pipe, descriptor)
                         : uv_tcp_open(&listener->socket.tcp, descriptor),
                 err));
    TRY(start(listener, err));
    if (!is_unix)
        return log_bound_address(listener, err);
    log_info("%s on " UNIX_PREFIX "%s", activity(listener), bound.local.sun_path);
    return ST_OK;
}

static void on_retry_closed(uv_handle_t *retry)
{
    free(CONTAINER_OF(retry, struct listener, retry));
}

static void on_socket_closed(uv_handle_t *handle)
{
    struct listener *listener = handle->data;
    uv_close((uv_handle_t *)&listener->retry, on_retry_closed);
}

void listener_close_all(struct net *net)
{
    for (; net->listeners; net->listeners = net->listeners->next) {
        uv_timer_stop(&net->listeners->retry);
        uv_close(&net->listeners->socket.handle, on_socket_closed);
    }
}

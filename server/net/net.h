/* net.h: the listeners and connections of one event loop, which owns all of it but the atomics.
 *
 * With several loops, only the first net listens. The others get connections from it (handover.h),
 * and drain or abort with their next check of time-outs after it has. */
#pragma once

#include <uv.h>

#include "base/macros.h"
#include "base/quota.h"
#include "server/dispatch/mailbox.h"
#include "server/net/exchange.h"
#include "server/net/limits.h"
#include "server/net/tls/credentials.h"
#include "server/net/tls/tls.h"

#define READ_BUFFER_BYTES (64 * KIB)
#define WRITE_BUFFER_BYTES (96 * KIB)

/* How many connections past the limit may linger, so that their refusal reaches them. */
#define MAX_EXCESS_CONNECTIONS 256

/* A socket of either family. */
union socket {
    uv_handle_t handle;
    uv_stream_t stream;
    uv_tcp_t tcp;
    uv_pipe_t pipe;
};

static inline void socket_init(union socket *socket, uv_loop_t *loop, uv_handle_type type,
                               void *owner)
{
    if (type == UV_TCP)
        uv_tcp_init(loop, &socket->tcp);
    else
        uv_pipe_init(loop, &socket->pipe, false);
    socket->handle.data = owner;
}

static inline bool address_is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

struct net {
    /* Set before net_init(), in an otherwise zeroed struct. */
    uv_loop_t *loop;
    struct net_limits limits;
    struct quota *quota;
    const struct credentials *credentials; /* may be NULL */
    struct handler handler;
    struct net *first;       /* NULL stands for itself */
    struct mailbox *mailbox; /* its loop's, unless it is the first */

    struct net *next; /* from the first on; constant while there are connections */
    struct listener *listeners;
    struct connection *connections;
    atomic_size_t connection_count; /* those within the limit; only the first net adds to it */
    size_t excess_count;            /* those past it, which are being told so */
    atomic_bool is_draining, has_aborted;
    _Atomic uint64_t announcement_count; /* only the first's counts */

    /* One timer serves all time-outs, so that a request sets none. It runs while there are
     * connections (the first net's, while any net has some), and keeps the loop alive until the
     * last of their exchanges has ended. */
    uv_timer_t sweep;

    uv_timer_t calm; /* gives free memory back, a while after a crowd */

    /* HTTP/2 sessions with something to send, and what sends it before the loop next waits. */
    struct session *awake_sessions;
    uv_idle_t flush;

    /* Shared, since a connection deals with what it has read or framed before the next one does. */
    char read_buffer[READ_BUFFER_BYTES];
    char plain_buffer[READ_BUFFER_BYTES + TLS_RECORD_BYTES]; /* what TLS makes of that */
    char write_buffer[WRITE_BUFFER_BYTES];
};

void net_init(struct net *net);

/* Once it has drained. The loop must then run once more. */
void net_fini(struct net *net);

enum listener_kind {
    LISTENER_ORDINARY,
    LISTENER_ADMIN,
    LISTENER_LOCAL_ADMIN, /* which must be on loopback or a Unix socket */
};

/* Listens on "HOST:PORT" or "unix:PATH", and logs the address, with the port that 0 became. */
MUST_CHECK enum status net_listen(struct net *net, const char *address, enum listener_kind kind,
                                  struct error *err);

/* What watching calls were told has changed. They hear of it with the next check of time-outs. */
static inline void net_announce(struct net *net)
{
    net->first->announcement_count++;
}

/* Stops accepting, closes idle connections, and closes each other one after its reply. The loop
 * then runs out of work. */
void net_drain(struct net *net);

/* Drains without waiting for any reply. */
void net_abort(struct net *net);

/* Of all the nets together. */
size_t net_count_connections(const struct net *net);

static inline bool net_is_full(const struct net *net)
{
    return net_count_connections(net) >= net->limits.max_connections;
}

void net_start_sweeping(struct net *net);

/* For connections, which enter and leave the list themselves. They are counted before they enter.
 */
void net_add(struct net *net, struct connection *connection);
void net_remove(struct net *net, struct connection *connection);

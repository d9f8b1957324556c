/* transport.h: a connection's socket, with or without TLS. Both protocols write through these
 * calls, which are libuv's own for a plain socket. */
#pragma once

#include "server/net/connection.h"
#include "server/net/tls/tls.h"

/* Whether the listener is bound to a loopback address. A Unix socket is not. */
bool transport_is_on_loopback(const union socket *listener);

/* What the listener's connections speak TLS with, or NULL. With a certificate, every TCP listener's
 * do but those of an admin listener on loopback. */
SSL_CTX *transport_context(const struct net *net, const union socket *listener, bool is_admin);

/* Returns how many bytes it has taken, or an error. */
static inline int transport_try_write(struct connection *connection, const uv_buf_t *parts,
                                      size_t part_count)
{
    if (connection->tls)
        return tls_try_write(connection->tls, parts, part_count);
    return uv_try_write(&connection->socket.stream, parts, (unsigned)part_count);
}

/* TLS may take more than the socket has room for. A write of no bytes then waits for it. */
static inline size_t transport_unsent_bytes(const struct connection *connection)
{
    return connection->socket.stream.write_queue_size +
           (connection->tls ? tls_unencrypted_bytes(connection->tls) : 0);
}

/* One at a time. Unless it returns an error, `write`, a list of several parts, and their bytes must
 * last until `done`. */
static inline int transport_write(struct connection *connection, uv_write_t *write,
                                  const uv_buf_t *parts, size_t part_count, uv_write_cb done)
{
    if (connection->tls)
        return tls_write(connection->tls, write, parts, part_count, done);
    return uv_write(write, &connection->socket.stream, parts, (unsigned)part_count, done);
}

/* Before the socket is shut down or closed. */
static inline void transport_say_goodbye(struct connection *connection)
{
    if (connection->tls)
        tls_say_goodbye(connection->tls);
}

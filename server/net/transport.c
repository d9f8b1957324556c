#include "server/net/transport.h"

static bool is_on_loopback(const uv_tcp_t *listener)
{
    union {
        struct sockaddr any;
        struct sockaddr_in6 largest;
    } bound;
    return uv_tcp_getsockname(listener, &bound.any, &(int){sizeof bound}) == 0 &&
           address_is_loopback(&bound.any);
}

bool transport_needs_tls(const struct connection *connection, const union socket *listener)
{
    const struct credentials *credentials = connection->net->credentials;
    return credentials && credentials->context && listener->handle.type == UV_TCP &&
           !(connection->is_on_admin_listener && is_on_loopback(&listener->tcp));
}

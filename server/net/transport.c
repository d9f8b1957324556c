#include "server/net/transport.h"

bool transport_is_on_loopback(const union socket *listener)
{
    union {
        struct sockaddr any;
        struct sockaddr_in6 largest;
    } bound;
    return listener->handle.type == UV_TCP &&
           uv_tcp_getsockname(&listener->tcp, &bound.any, &(int){sizeof bound}) == 0 &&
           address_is_loopback(&bound.any);
}

SSL_CTX *transport_context(const struct net *net, const union socket *listener, bool is_admin)
{
    bool is_plain = !net->credentials || listener->handle.type != UV_TCP ||
                    (is_admin && transport_is_on_loopback(listener));
    return is_plain ? NULL : net->credentials->context;
}

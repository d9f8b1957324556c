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

SSL_CTX *transport_context(const struct net *net, const union socket *listener, bool is_admin)
{
    bool is_plain = !net->credentials || listener->handle.type != UV_TCP ||
                    (is_admin && is_on_loopback(&listener->tcp));
    return is_plain ? NULL : net->credentials->context;
}

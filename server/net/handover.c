#include "server/net/handover.h"

#include <fcntl.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <unistd.h>

#include "server/net/transport.h"

/* libuv accepts only into a handle on the listener's loop, and closes the descriptor with the
 * handle. So a copy of the descriptor travels. */
struct arrival {
    union socket socket;
    struct loop_message message;
    struct net *net;
    int descriptor;   /* or -1 */
    SSL_CTX *context; /* a reference, or NULL */
    bool is_on_loopback_listener;
};

static void on_arrived(struct loop_message *message)
{
    struct arrival *arrival = CONTAINER_OF(message, struct arrival, message);
    if (!connection_adopt(arrival->net, arrival->socket.handle.type, arrival->descriptor,
                          arrival->context, arrival->is_on_loopback_listener)) {
        if (arrival->descriptor >= 0)
            close(arrival->descriptor);
        arrival->net->connection_count--;
    }
    SSL_CTX_free(arrival->context);
    free(arrival);
}

static void on_closed(uv_handle_t *handle)
{
    struct arrival *arrival = handle->data;
    arrival->message.deliver = on_arrived;
    mailbox_post(arrival->net->mailbox, &arrival->message);
}

static struct net *least_busy(struct net *first)
{
    struct net *best = first;
    for (struct net *net = first->next; net; net = net->next)
        if (net->connection_count < best->connection_count)
            best = net;
    return best;
}

bool handover_accept(struct net *first, union socket *listener, bool is_admin)
{
    struct net *net = least_busy(first);
    if (net == first || is_admin || net_is_full(first))
        return connection_accept(first, listener, is_admin);

    struct arrival *arrival = malloc(sizeof *arrival);
    if (!arrival)
        return false;

    *arrival = (struct arrival){
        .net = net,
        .descriptor = -1,
        .context = transport_context(first, listener, is_admin),
        .is_on_loopback_listener = transport_is_on_loopback(listener),
    };
    if (arrival->context)
        SSL_CTX_up_ref(arrival->context);

    int accepted;
    socket_init(&arrival->socket, first->loop, listener->handle.type, arrival);
    if (uv_accept(&listener->stream, &arrival->socket.stream) == 0 &&
        uv_fileno(&arrival->socket.handle, &accepted) == 0)
        arrival->descriptor = fcntl(accepted, F_DUPFD_CLOEXEC, 0);

    net->connection_count++;
    net_start_sweeping(first);
    uv_close(&arrival->socket.handle, on_closed);
    return true;
}

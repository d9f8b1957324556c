#include "server/net/net.h"

#include "server/net/connection.h"
#include "server/net/listener.h"
#include "server/process/heap.h"

/* Time-outs are this coarse. A pass over 10,000 connections takes about 0.1 ms. */
#define SWEEP_INTERVAL_MS 100

/* The heap keeps what requests free, until they have held less than this for that long. */
#define CROWD_BYTES (32 * MIB)
#define CALM_MS 3000

/* Closing is deferred, so the list stays as it is during the walk. */
static void visit_connections(struct net *net, void (*visit)(struct connection *connection))
{
    for (struct connection *at = net->connections; at; at = at->next)
        visit(at);
}

static void on_calm(uv_timer_t *timer)
{
    (void)timer;
    heap_settle();
}

size_t net_count_connections(const struct net *net)
{
    size_t count = 0;
    for (const struct net *at = net->first; at; at = at->next)
        count += at->connection_count;
    return count;
}

static void stop_sweeping_if_empty(struct net *net)
{
    if (!net->connections && (net != net->first || net_count_connections(net) == 0))
        uv_timer_stop(&net->sweep);
}

static void follow_first(struct net *net)
{
    if (net->first->has_aborted)
        net_abort(net);
    else if (net->first->is_draining && !net->is_draining)
        net_drain(net);
}

static void on_sweep(uv_timer_t *timer)
{
    struct net *net = timer->data;
    follow_first(net);
    stop_sweeping_if_empty(net);
    visit_connections(net, connection_check);
    if (net->quota->used_bytes >= CROWD_BYTES)
        uv_timer_start(&net->calm, on_calm, CALM_MS, 0);
}

void net_start_sweeping(struct net *net)
{
    if (!uv_is_active((uv_handle_t *)&net->sweep))
        uv_timer_start(&net->sweep, on_sweep, SWEEP_INTERVAL_MS, SWEEP_INTERVAL_MS);
}

void net_init(struct net *net)
{
    if (!net->first)
        net->first = net;
    uv_timer_init(net->loop, &net->sweep);
    net->sweep.data = net;
    uv_timer_init(net->loop, &net->calm);
    uv_unref((uv_handle_t *)&net->calm);
    uv_idle_init(net->loop, &net->flush);
    net->flush.data = net;
}

void net_fini(struct net *net)
{
    uv_close((uv_handle_t *)&net->sweep, NULL);
    uv_close((uv_handle_t *)&net->calm, NULL);
    uv_close((uv_handle_t *)&net->flush, NULL);
}

enum status net_listen(struct net *net, const char *address, enum listener_kind kind,
                       struct error *err)
{
    enum status status = listener_open(net, address, kind, err);
    if (status != ST_OK)
        error_prefix(err, "cannot listen on %s", address);
    return status;
}

void net_drain(struct net *net)
{
    net->is_draining = true;
    listener_close_all(net);
    visit_connections(net, connection_drain);
}

void net_abort(struct net *net)
{
    net->has_aborted = true;
    net_drain(net);
    visit_connections(net, connection_close);
}

void net_add(struct net *net, struct connection *connection)
{
    connection->next = net->connections;
    if (net->connections)
        net->connections->previous = connection;
    net->connections = connection;
    net_start_sweeping(net);
}

void net_remove(struct net *net, struct connection *connection)
{
    if (connection->is_excess)
        net->excess_count--;
    else
        net->connection_count--;

    *(connection->previous ? &connection->previous->next : &net->connections) = connection->next;
    if (connection->next)
        connection->next->previous = connection->previous;
    stop_sweeping_if_empty(net);
}

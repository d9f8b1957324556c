#include "server/process/loops.h"

#include <stdlib.h>

#include "base/thread.h"

/* So that two loops' requests get different tracks in a trace. */
#define TRACKS_PER_LOOP (UINT32_C(1) << 24)

struct side_loop {
    uv_loop_t loop;
    struct net net;
    struct dispatcher dispatcher;
    struct api api;
    uv_async_t stop;
    pthread_t thread;

    struct loop_message roll_call;
    atomic_bool owes_answer; /* the roll call is in its mailbox */
};

static void connect_parts(struct side_loop *side, const struct api *first, uint32_t number)
{
    side->dispatcher.loop = &side->loop;
    side->dispatcher.catalog = first->dispatcher->catalog;
    side->dispatcher.trace = first->dispatcher->trace;
    side->dispatcher.traced_count = number * TRACKS_PER_LOOP;

    side->api = *first;
    side->api.dispatcher = &side->dispatcher;
    side->api.net = &side->net;
    side->api.access_log = access_log_make(first->access_log.level == LOG_LEVEL_INFO,
                                           first->access_log.tracer.exporter);

    struct net *net = &side->net;
    net->loop = &side->loop;
    net->limits = first->net->limits;
    net->quota = first->net->quota;
    net->handler = api_handler(&side->api);
    net->first = first->net;
    net->mailbox = &side->dispatcher.mailbox;
}

static void on_stop(uv_async_t *stop)
{
    struct side_loop *side = CONTAINER_OF(stop, struct side_loop, stop);
    net_fini(&side->net);
    dispatcher_fini(&side->dispatcher);
    uv_close((uv_handle_t *)stop, NULL);
}

static void *run(void *loop)
{
    uv_run(loop, UV_RUN_DEFAULT);
    return NULL;
}

/* A failure leaves the loop's handles closing. */
static enum status start(struct side_loop *side, struct error *err)
{
    int result = uv_async_init(&side->loop, &side->stop, on_stop);
    if (result < 0)
        return fail(err, ST_INTERNAL, "cannot watch an event loop: %s", uv_strerror(result));

    enum status status = dispatcher_init(&side->dispatcher, err);
    if (status != ST_OK) {
        uv_close((uv_handle_t *)&side->stop, NULL);
        return status;
    }

    net_init(&side->net);
    status = thread_start(&side->thread, "loop", run, &side->loop, err);
    if (status != ST_OK)
        on_stop(&side->stop);
    return status;
}

static void destroy(struct side_loop *side)
{
    uv_run(&side->loop, UV_RUN_DEFAULT);
    uv_loop_close(&side->loop);
    free(side);
}

static enum status add_loop(const struct api *first, uint32_t number, struct error *err)
{
    struct side_loop *side = calloc(1, sizeof *side);
    if (!side)
        return fail_no_memory(err);

    int result = uv_loop_init(&side->loop);
    if (result < 0) {
        free(side);
        return fail(err, ST_INTERNAL, "cannot start an event loop: %s", uv_strerror(result));
    }

    connect_parts(side, first, number);
    side->net.next = first->net->next;
    enum status status = start(side, err);
    if (status == ST_OK)
        first->net->next = &side->net;
    else
        destroy(side);
    return status;
}

enum status loops_start(const struct api *first, size_t count, struct error *err)
{
    for (uint32_t number = 1; number <= count; number++)
        TRY(add_loop(first, number, err));
    return ST_OK;
}

static struct side_loop *of_net(struct net *net)
{
    return CONTAINER_OF(net, struct side_loop, net);
}

static void answer(struct loop_message *roll_call)
{
    CONTAINER_OF(roll_call, struct side_loop, roll_call)->owes_answer = false;
}

bool loops_call_roll(const struct api *first)
{
    bool have_all_answered = true;
    for (struct net *net = first->net->next; net; net = net->next) {
        struct side_loop *side = of_net(net);
        if (atomic_exchange(&side->owes_answer, true)) {
            have_all_answered = false;
        } else {
            side->roll_call.deliver = answer;
            mailbox_post(net->mailbox, &side->roll_call);
        }
    }
    return have_all_answered;
}

/* Each may still read the others' counts until it has ended. */
void loops_stop(const struct api *first)
{
    for (struct net *net = first->net->next; net; net = net->next) {
        uv_async_send(&of_net(net)->stop);
        pthread_join(of_net(net)->thread, NULL);
    }
    for (struct net *net; (net = first->net->next);) {
        first->net->next = net->next;
        destroy(of_net(net));
    }
}

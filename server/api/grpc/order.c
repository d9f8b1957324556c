#include "server/api/grpc/order.h"

#include "base/macros.h"
#include "server/api/grpc/service.h"

/* In its exchange's spare arena. */
struct stream_place {
    struct api *api;
    struct exchange *exchange;
    struct stream_place *next; /* that waits for this one */
    struct loop_message may_go;
    bool is_taken, is_cancelled;
};

static void on_cancel(void *place)
{
    ((struct stream_place *)place)->is_cancelled = true;
}

static void refuse(struct exchange *exchange, enum status status, const char *text)
{
    order_let_next_go(exchange);
    exchange_reply(exchange, &(struct reply){.failure = status, .failure_text = text});
}

static void go(struct loop_message *message)
{
    const struct stream_place *place = CONTAINER_OF(message, struct stream_place, may_go);
    place->exchange->on_cancel = NULL;
    if (place->is_cancelled)
        refuse(place->exchange, ST_CANCELLED, "the request was cancelled");
    else
        grpc_serve_message(place->api, place->exchange);
}

bool order_holds_back(struct api *api, struct exchange *exchange)
{
    /* A model that has yet to load may be stateful too. */
    const struct catalog *catalog = api->catalog;
    bool may_matter = catalog->has_had_stateful_model || catalog->on_demand_count > 0;
    if (!may_matter || exchange->place || exchange->demand)
        return false;

    struct stream_place *place = ARENA_NEW(&exchange->spare, struct stream_place, 1);
    if (!place) {
        refuse(exchange, ST_UNAVAILABLE, "out of memory");
        return true;
    }
    *place = (struct stream_place){api, exchange, .may_go.deliver = go};
    exchange->place = place;

    struct stream_place *previous = exchange->previous ? exchange->previous->place : NULL;
    if (!previous || previous->is_taken)
        return false;

    previous->next = place;
    exchange->on_cancel = on_cancel;
    exchange->callback_context = place;
    return true;
}

/* By way of the mailbox, so that the transport is off the stack. */
void order_let_next_go(struct exchange *exchange)
{
    struct stream_place *place = exchange->place;
    if (!place || place->is_taken)
        return;

    place->is_taken = true;
    if (place->next)
        mailbox_post(&place->api->dispatcher->mailbox, &place->next->may_go);
}

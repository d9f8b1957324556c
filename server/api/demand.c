#include "server/api/demand.h"

#include <stdlib.h>

/* In its exchange's spare arena. */
struct demand {
    struct exchange *exchange;
    const char *name, *version; /* the second may be NULL */

    /* While it waits. */
    struct demand *next;
    void (*serve)(void *context, struct exchange *exchange);
    bool is_cancelled;

    /* Afterwards. */
    bool has_waited;
    enum status status;
    struct error error;
    struct served_model *served;
    void (*on_reply)(struct exchange *exchange, struct reply *reply); /* the one before ours */
};

/* One load that a loop's requests wait for. The first of them lends it the name. */
struct wakeup {
    struct wakeup *next;
    struct api *api;
    struct change change;
    struct demand *first, *last;
    size_t count, most;
};

static bool is_for(const struct demand *demand, const char *name, const char *version)
{
    const char *own = demand->version;
    return strcmp(demand->name, name) == 0 &&
           (own && version ? strcmp(own, version) == 0 : own == version);
}

static void note_demand(struct exchange *exchange, const char *name, const char *version)
{
    struct arena *arena = &exchange->spare;
    struct demand *demand = ARENA_NEW(arena, struct demand, 1);
    if (demand && (demand->name = arena_strdup(arena, name)) &&
        (!version || (demand->version = arena_strdup(arena, version)))) {
        demand->exchange = exchange;
        exchange->demand = demand;
    }
}

enum status api_acquire(const struct api *api, struct exchange *exchange, const char *name,
                        const char *version, struct served_model **out, struct error *err)
{
    const struct demand *demand = exchange->demand;
    if (demand && demand->has_waited && is_for(demand, name, version)) {
        *out = demand->served ? served_retain(demand->served) : NULL;
        *err = demand->error;
        return demand->status;
    }

    enum status status = catalog_acquire(api->catalog, name, version, out, err);
    if (status != ST_UNAVAILABLE || demand || api->catalog->is_draining)
        return status;

    /* Between the two questions, it may have loaded for good. */
    if (!catalog_will_load(api->catalog, name, status))
        return catalog_acquire(api->catalog, name, version, out, err);
    note_demand(exchange, name, version);
    return status;
}

/* After the wait */

static void on_reply(struct exchange *exchange, struct reply *reply)
{
    struct demand *demand = exchange->demand;
    if (demand->on_reply)
        demand->on_reply(exchange, reply);

    /* By its first piece, the request has a reference of its own. */
    served_release(demand->served);
    demand->served = NULL;
}

static void resume(struct api *api, struct demand *demand, enum status status,
                   struct served_model *served)
{
    struct exchange *exchange = demand->exchange;
    if (demand->is_cancelled)
        status = fail(&demand->error, ST_CANCELLED, "the request was cancelled");

    demand->has_waited = true;
    demand->status = status;
    demand->served = status == ST_OK ? served_retain(served) : NULL;
    demand->on_reply = exchange->on_reply;
    exchange->on_reply = on_reply;
    exchange->on_cancel = NULL;
    demand->serve(api, exchange);
}

static void after_wake(struct change *change)
{
    struct wakeup *wakeup = change->context, **link = &wakeup->api->wakeups;
    while (*link != wakeup)
        link = &(*link)->next;
    *link = wakeup->next;

    for (struct demand *demand = wakeup->first, *next; demand; demand = next) {
        next = demand->next;
        demand->error = change->error;
        resume(wakeup->api, demand, change->status, change->order.served);
    }
    served_release(change->order.served);
    free(wakeup);
}

/* Waiting */

static enum status begin_wakeup(struct api *api, const struct demand *demand, struct wakeup **out,
                                struct error *err)
{
    TRY(model_loader_admit(api->loader, err));
    struct wakeup *wakeup = calloc(1, sizeof *wakeup);
    if (!wakeup)
        return fail_no_memory(err);

    wakeup->api = api;
    wakeup->most = catalog_queue_requests(api->catalog, demand->name);
    wakeup->change = (struct change){
        .run = change_wake,
        .order = {demand->name, .wanted_version = demand->version},
        .done = after_wake,
        .context = wakeup,
    };
    wakeup->next = api->wakeups;
    *out = api->wakeups = wakeup;
    model_loader_post(api->loader, &wakeup->change, &api->dispatcher->mailbox);
    return ST_OK;
}

static enum status join(struct api *api, struct demand *demand, struct error *err)
{
    struct wakeup *wakeup = api->wakeups;
    while (wakeup && !is_for(wakeup->first, demand->name, demand->version))
        wakeup = wakeup->next;

    if (!wakeup)
        TRY(begin_wakeup(api, demand, &wakeup, err));
    else if (wakeup->count >= wakeup->most)
        return fail(err, ST_UNAVAILABLE,
                    "model '%s' is loading, and %zu requests are waiting for it "
                    "(--max-queue-requests)",
                    demand->name, wakeup->count);

    *(wakeup->first ? &wakeup->last->next : &wakeup->first) = demand;
    wakeup->last = demand;
    wakeup->count++;
    return ST_OK;
}

static void on_cancel(void *demand)
{
    ((struct demand *)demand)->is_cancelled = true;
}

static bool defer(const struct api *routed, struct exchange *exchange, enum status status,
                  bool is_message)
{
    struct demand *demand = exchange->demand;
    if (status != ST_UNAVAILABLE || !demand || demand->has_waited)
        return false;

    const struct handler *handler = &routed->net->handler;
    struct api *api = handler->context;
    demand->serve = is_message ? handler->serve_message : handler->serve;
    exchange->on_cancel = on_cancel;
    exchange->callback_context = demand;

    status = join(api, demand, &demand->error);
    if (status != ST_OK)
        resume(api, demand, status, NULL);
    return true;
}

bool api_defer(const struct api *api, struct exchange *exchange, enum status status)
{
    return defer(api, exchange, status, false);
}

bool api_defer_message(const struct api *api, struct exchange *exchange, enum status status)
{
    return defer(api, exchange, status, true);
}

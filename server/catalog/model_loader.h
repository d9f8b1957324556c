/* model_loader.h: runs the catalog's changes off the loop, one at a time, in the order asked.
 *
 * Each gets a thread of its own, since it may wait for requests that need the loop's pool.
 *
 * Threads: it belongs to one loop, which it keeps alive while it has work. Other loops may
 * call the last two functions. */
#pragma once

#include <uv.h>

#include "server/catalog/changes.h"
#include "server/dispatch/mailbox.h"

struct change {
    /* Set by the submitter. */
    change_fn *run;
    struct change_order order;
    void (*done)(struct change *change); /* runs once, on the submitter's loop, and may free it */
    void *context;

    enum status status;
    struct error error;
    struct change *next;

    /* If it was posted. */
    struct model_loader *loader;
    struct mailbox *sender;
    struct loop_message message;
};

struct model_loader {
    struct catalog *catalog;
    struct change *first, *last; /* the first is running */
    atomic_size_t count;         /* with those that are on their way */
    struct mailbox inbox;

    pthread_t thread;
    bool has_thread;
    uv_async_t is_done;
};

MUST_CHECK enum status model_loader_init(struct model_loader *loader, uv_loop_t *loop,
                                         struct catalog *catalog, struct error *err);

/* Once it is idle. The loop must then run once more. */
void model_loader_fini(struct model_loader *loader);

void model_loader_submit(struct model_loader *loader, struct change *change);

/* The same from the loop that has this mailbox. Both loops must last until it is done. */
void model_loader_post(struct model_loader *loader, struct change *change, struct mailbox *sender);

/* Refuses, with ST_UNAVAILABLE, a client's change that would make the queue too long. */
MUST_CHECK enum status model_loader_admit(const struct model_loader *loader, struct error *err);

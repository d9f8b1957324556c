/* steward.h: runs the catalog's changes off the loop, one at a time, in the order asked.
 *
 * Each gets a thread of its own, since it may wait for requests that need the loop's pool.
 *
 * Threads: it belongs to one loop, which it keeps alive while it has work. */
#pragma once

#include <uv.h>

#include "server/catalog/changes.h"

struct change {
    /* Set by the submitter. */
    change_fn *run;
    struct change_order order;
    void (*done)(struct change *change); /* runs once, on the loop, and may free the change */
    void *context;

    enum status status;
    struct error error;
    struct change *next;
};

struct steward {
    struct catalog *catalog;
    struct change *first, *last; /* the first is running */
    size_t count;

    pthread_t thread;
    bool has_thread;
    uv_async_t is_done;
};

MUST_CHECK enum status steward_init(struct steward *steward, uv_loop_t *loop,
                                    struct catalog *catalog, struct error *err);

/* Once it is idle. The loop must then run once more. */
void steward_fini(struct steward *steward);

void steward_submit(struct steward *steward, struct change *change);

/* Refuses, with ST_UNAVAILABLE, a client's change that would make the queue too long. */
MUST_CHECK enum status steward_admit(const struct steward *steward, struct error *err);

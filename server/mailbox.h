/* mailbox.h: how other threads hand things to an event loop.
 *
 * Unbounded by itself: admission already limits what is in flight. It does not keep the loop
 * alive, so whoever awaits a letter must. */
#pragma once

#include <pthread.h>
#include <uv.h>

#include "base/status.h"

/* Embedded in whatever is handed over. */
struct letter {
    struct letter *next;
    void (*deliver)(struct letter *letter); /* runs once, on the loop; may free the letter */
};

struct mailbox {
    uv_async_t wake;
    pthread_mutex_t lock;
    struct letter *head, **tail; /* guarded by lock */
};

MUST_CHECK enum status mailbox_init(struct mailbox *box, uv_loop_t *loop, struct error *err);

/* Once every letter has been delivered. The loop must then run once more. */
void mailbox_fini(struct mailbox *box);

/* Any thread. Letters are delivered in order. */
void mailbox_post(struct mailbox *box, struct letter *letter);

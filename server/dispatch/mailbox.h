/* mailbox.h: how other threads hand things to an event loop.
 *
 * Unbounded by itself: admission already limits what is in flight. It does not keep the loop
 * alive, so whoever awaits a message must.
 *
 * It has its own eventfd. With uv_async_t, a loop that wakes on the sender's core, and displaces
 * it, first spins for tens of microseconds on the sender to finish. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <uv.h>

#include "base/status.h"

/* Embedded in whatever is handed over. */
struct loop_message {
    struct loop_message *next;
    void (*deliver)(
        struct loop_message *message); /* runs once, on the loop; may free the message */
};

struct mailbox {
    int bell; /* the eventfd */
    uv_poll_t listener;
    atomic_int ringers; /* threads that have posted a message, and have yet to ring */

    pthread_mutex_t lock;
    struct loop_message *head, **tail; /* guarded by lock */
};

MUST_CHECK enum status mailbox_init(struct mailbox *box, uv_loop_t *loop, struct error *err);

/* Once every message has been delivered. The loop must then run once more. */
void mailbox_fini(struct mailbox *box);

/* Any thread. Messages are delivered in order. */
void mailbox_post(struct mailbox *box, struct loop_message *message);

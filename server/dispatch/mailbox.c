#include "server/dispatch/mailbox.h"

#include <errno.h>
#include <sched.h>
#include <stdbool.h>
#include <sys/eventfd.h>
#include <unistd.h>

static void on_bell(uv_poll_t *listener, int result, int events)
{
    (void)result, (void)events;
    struct mailbox *box = listener->data;

    /* First, so that a message that comes after the list is taken rings anew. */
    eventfd_read(box->bell, &(eventfd_t){0});

    pthread_mutex_lock(&box->lock);
    struct loop_message *message = box->head;
    box->head = NULL;
    box->tail = &box->head;
    pthread_mutex_unlock(&box->lock);

    while (message) {
        struct loop_message *next = message->next;
        message->deliver(message);
        message = next;
    }
}

enum status mailbox_init(struct mailbox *box, uv_loop_t *loop, struct error *err)
{
    *box = (struct mailbox){.lock = PTHREAD_MUTEX_INITIALIZER, .tail = &box->head};

    box->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    int result = box->bell < 0 ? -errno : uv_poll_init(loop, &box->listener, box->bell);
    if (result < 0) {
        if (box->bell >= 0)
            close(box->bell);
        return fail(err, ST_INTERNAL, "cannot make a mailbox: %s", uv_strerror(result));
    }

    box->listener.data = box;
    uv_poll_start(&box->listener, UV_READABLE, on_bell);
    uv_unref((uv_handle_t *)&box->listener);
    return ST_OK;
}

void mailbox_fini(struct mailbox *box)
{
    /* The last message may have been delivered before its sender was done with the box. */
    while (atomic_load(&box->ringers) > 0)
        sched_yield();

    uv_close((uv_handle_t *)&box->listener, NULL);
    close(box->bell);
    pthread_mutex_destroy(&box->lock);
}

void mailbox_post(struct mailbox *box, struct loop_message *message)
{
    message->next = NULL;

    pthread_mutex_lock(&box->lock);
    bool was_empty = !box->head;
    *box->tail = message;
    box->tail = &message->next;
    if (was_empty)
        atomic_fetch_add(&box->ringers, 1);
    pthread_mutex_unlock(&box->lock);

    /* Outside the lock, which the loop takes as soon as it wakes. */
    if (was_empty) {
        eventfd_write(box->bell, 1);
        atomic_fetch_sub(&box->ringers, 1);
    }
}

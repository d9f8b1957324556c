#include "server/mailbox.h"

#include <stdbool.h>

static void on_wake(uv_async_t *wake)
{
    struct mailbox *box = wake->data;

    pthread_mutex_lock(&box->lock);
    struct letter *letter = box->head;
    box->head = NULL;
    box->tail = &box->head;
    pthread_mutex_unlock(&box->lock);

    while (letter) {
        struct letter *next = letter->next;
        letter->deliver(letter);
        letter = next;
    }
}

enum status mailbox_init(struct mailbox *box, uv_loop_t *loop, struct error *err)
{
    *box = (struct mailbox){.lock = PTHREAD_MUTEX_INITIALIZER, .tail = &box->head};

    int result = uv_async_init(loop, &box->wake, on_wake);
    if (result < 0)
        return fail(err, ST_INTERNAL, "cannot make a mailbox: %s", uv_strerror(result));

    box->wake.data = box;
    uv_unref((uv_handle_t *)&box->wake);
    return ST_OK;
}

void mailbox_fini(struct mailbox *box)
{
    uv_close((uv_handle_t *)&box->wake, NULL);
    pthread_mutex_destroy(&box->lock);
}

void mailbox_post(struct mailbox *box, struct letter *letter)
{
    letter->next = NULL;

    pthread_mutex_lock(&box->lock);
    bool was_empty = !box->head;
    *box->tail = letter;
    box->tail = &letter->next;

    /* Inside the lock: once the loop has the last letter it may close `wake`. */
    if (was_empty)
        uv_async_send(&box->wake);
    pthread_mutex_unlock(&box->lock);
}

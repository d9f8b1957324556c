#include "server/catalog/steward.h"

#include "base/macros.h"
#include "base/thread.h"
#include "server/process/heap.h"

#define MAX_WAITING_CHANGES 256

static void *run(void *argument)
{
    struct steward *steward = argument;
    struct change *change = steward->first;
    change->status = change->run(steward->catalog, &change->order, &change->error);
    heap_settle();
    uv_async_send(&steward->is_done);
    return NULL;
}

static void start_first(struct steward *steward)
{
    struct error err;
    enum status status = thread_start(&steward->thread, "loader", run, steward, &err);
    uv_ref((uv_handle_t *)&steward->is_done);
    steward->has_thread = status == ST_OK;
    if (steward->has_thread)
        return;

    steward->first->status = status;
    steward->first->error = err;
    uv_async_send(&steward->is_done);
}

static void on_returned(struct letter *letter)
{
    struct change *change = CONTAINER_OF(letter, struct change, letter);
    change->done(change);
}

static void after_run(uv_async_t *is_done)
{
    struct steward *steward = CONTAINER_OF(is_done, struct steward, is_done);
    if (steward->has_thread)
        pthread_join(steward->thread, NULL);
    uv_unref((uv_handle_t *)is_done);

    struct change *change = steward->first;
    steward->first = change->next;
    steward->count--;
    if (steward->first)
        start_first(steward);

    change->letter.deliver = on_returned;
    if (change->sender)
        mailbox_post(change->sender, &change->letter);
    else
        change->done(change);
}

enum status steward_init(struct steward *steward, uv_loop_t *loop, struct catalog *catalog,
                         struct error *err)
{
    *steward = (struct steward){.catalog = catalog};
    int result = uv_async_init(loop, &steward->is_done, after_run);
    if (result < 0)
        return fail(err, ST_INTERNAL, "cannot watch the loader: %s", uv_strerror(result));

    uv_unref((uv_handle_t *)&steward->is_done);
    enum status status = mailbox_init(&steward->inbox, loop, err);
    if (status != ST_OK)
        uv_close((uv_handle_t *)&steward->is_done, NULL);
    return status;
}

void steward_fini(struct steward *steward)
{
    mailbox_fini(&steward->inbox);
    uv_close((uv_handle_t *)&steward->is_done, NULL);
}

static void enqueue(struct steward *steward, struct change *change)
{
    change->next = NULL;
    *(steward->first ? &steward->last->next : &steward->first) = change;
    steward->last = change;
    if (steward->first == change)
        start_first(steward);
}

void steward_submit(struct steward *steward, struct change *change)
{
    steward->count++;
    enqueue(steward, change);
}

static void on_posted(struct letter *letter)
{
    struct change *change = CONTAINER_OF(letter, struct change, letter);
    enqueue(change->steward, change);
}

void steward_post(struct steward *steward, struct change *change, struct mailbox *sender)
{
    steward->count++;
    change->steward = steward;
    change->sender = sender;
    change->letter.deliver = on_posted;
    mailbox_post(&steward->inbox, &change->letter);
}

enum status steward_admit(const struct steward *steward, struct error *err)
{
    size_t count = steward->count;
    if (count < MAX_WAITING_CHANGES)
        return ST_OK;
    return fail(err, ST_UNAVAILABLE, "%zu loads and unloads are waiting already", count);
}

#include "server/catalog/model_loader.h"

#include "base/macros.h"
#include "base/thread.h"
#include "server/process/heap.h"

#define MAX_WAITING_CHANGES 256

static void *run(void *argument)
{
    struct model_loader *loader = argument;
    struct change *change = loader->first;
    change->status = change->run(loader->catalog, &change->order, &change->error);
    heap_settle();
    uv_async_send(&loader->is_done);
    return NULL;
}

static void start_first(struct model_loader *loader)
{
    struct error err;
    enum status status = thread_start(&loader->thread, "loader", run, loader, &err);
    uv_ref((uv_handle_t *)&loader->is_done);
    loader->has_thread = status == ST_OK;
    if (loader->has_thread)
        return;

    loader->first->status = status;
    loader->first->error = err;
    uv_async_send(&loader->is_done);
}

static void on_returned(struct loop_message *message)
{
    struct change *change = CONTAINER_OF(message, struct change, message);
    change->done(change);
}

static void after_run(uv_async_t *is_done)
{
    struct model_loader *loader = CONTAINER_OF(is_done, struct model_loader, is_done);
    if (loader->has_thread)
        pthread_join(loader->thread, NULL);
    uv_unref((uv_handle_t *)is_done);

    struct change *change = loader->first;
    loader->first = change->next;
    loader->count--;
    if (loader->first)
        start_first(loader);

    change->message.deliver = on_returned;
    if (change->sender)
        mailbox_post(change->sender, &change->message);
    else
        change->done(change);
}

enum status model_loader_init(struct model_loader *loader, uv_loop_t *loop, struct catalog *catalog,
                              struct error *err)
{
    *loader = (struct model_loader){.catalog = catalog};
    int result = uv_async_init(loop, &loader->is_done, after_run);
    if (result < 0)
        return fail(err, ST_INTERNAL, "cannot watch the loader: %s", uv_strerror(result));

    uv_unref((uv_handle_t *)&loader->is_done);
    enum status status = mailbox_init(&loader->inbox, loop, err);
    if (status != ST_OK)
        uv_close((uv_handle_t *)&loader->is_done, NULL);
    return status;
}

void model_loader_fini(struct model_loader *loader)
{
    mailbox_fini(&loader->inbox);
    uv_close((uv_handle_t *)&loader->is_done, NULL);
}

static void enqueue(struct model_loader *loader, struct change *change)
{
    change->next = NULL;
    *(loader->first ? &loader->last->next : &loader->first) = change;
    loader->last = change;
    if (loader->first == change)
        start_first(loader);
}

void model_loader_submit(struct model_loader *loader, struct change *change)
{
    loader->count++;
    enqueue(loader, change);
}

static void on_posted(struct loop_message *message)
{
    struct change *change = CONTAINER_OF(message, struct change, message);
    enqueue(change->loader, change);
}

void model_loader_post(struct model_loader *loader, struct change *change, struct mailbox *sender)
{
    loader->count++;
    change->loader = loader;
    change->sender = sender;
    change->message.deliver = on_posted;
    mailbox_post(&loader->inbox, &change->message);
}

enum status model_loader_admit(const struct model_loader *loader, struct error *err)
{
    size_t count = loader->count;
    if (count < MAX_WAITING_CHANGES)
        return ST_OK;
    return fail(err, ST_UNAVAILABLE, "%zu loads and unloads are waiting already", count);
}

#include "server/catalog/steward.h"

#include <malloc.h>

#include "base/macros.h"

#define MAX_WAITING_CHANGES 256

/* Returns what loading has freed, and from then on keeps what requests free. Left to itself, glibc
 * shrinks the heap after each round of replies, and a small request pays three page faults. */
static void settle_heap(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
    mallopt(M_MMAP_THRESHOLD, 16 * MIB);
    mallopt(M_TRIM_THRESHOLD, 32 * MIB);
#endif
}

static void run(uv_work_t *work)
{
    struct catalog *catalog = CONTAINER_OF(work, struct steward, work)->catalog;
    struct change *change = work->data;
    change->status = change->run(catalog, &change->order, &change->error);
    settle_heap();
}

static void start_first(struct steward *steward);

static void after_run(uv_work_t *work, int result)
{
    (void)result;
    struct steward *steward = CONTAINER_OF(work, struct steward, work);
    struct change *change = steward->first;
    steward->first = change->next;
    steward->count--;

    if (steward->first)
        start_first(steward);
    change->done(change);
}

static void start_first(struct steward *steward)
{
    steward->work.data = steward->first;
    (void)uv_queue_work(steward->loop, &steward->work, run, after_run);
}

void steward_submit(struct steward *steward, struct change *change)
{
    change->next = NULL;
    *(steward->first ? &steward->last->next : &steward->first) = change;
    steward->last = change;
    if (steward->count++ == 0)
        start_first(steward);
}

enum status steward_admit(const struct steward *steward, struct error *err)
{
    if (steward->count < MAX_WAITING_CHANGES)
        return ST_OK;
    return fail(err, ST_UNAVAILABLE, "%zu loads and unloads are waiting already", steward->count);
}

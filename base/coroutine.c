#include "base/coroutine.h"

#include <errno.h>

#include "base/thread.h"

static void wait_for(sem_t *event)
{
    while (sem_wait(event) != 0 && errno == EINTR)
        continue;
}

static void *run_thread(void *argument)
{
    struct coroutine *coroutine = argument;
    wait_for(&coroutine->resumed);
    coroutine->status = coroutine->is_abandoned ? ST_CANCELLED : coroutine->run(coroutine);
    coroutine->has_returned = true;
    sem_post(&coroutine->paused);
    return NULL;
}

static void destroy_semaphores(struct coroutine *coroutine)
{
    sem_destroy(&coroutine->resumed);
    sem_destroy(&coroutine->paused);
}

enum status coroutine_init(struct coroutine *coroutine,
                           enum status (*run)(struct coroutine *coroutine), struct error *err)
{
    *coroutine = (struct coroutine){.run = run};
    sem_init(&coroutine->resumed, 0, 0);
    sem_init(&coroutine->paused, 0, 0);

    enum status status = thread_start(&coroutine->thread, "coroutine", run_thread, coroutine, err);
    if (status != ST_OK)
        destroy_semaphores(coroutine);
    return status;
}

void coroutine_fini(struct coroutine *coroutine)
{
    coroutine->is_abandoned = true;
    while (!coroutine->has_returned)
        coroutine_resume(coroutine);
    pthread_join(coroutine->thread, NULL);
    destroy_semaphores(coroutine);
}

void coroutine_resume(struct coroutine *coroutine)
{
    sem_post(&coroutine->resumed);
    wait_for(&coroutine->paused);
}

enum status coroutine_pause(struct coroutine *coroutine)
{
    sem_post(&coroutine->paused);
    wait_for(&coroutine->resumed);
    return coroutine->is_abandoned ? ST_CANCELLED : ST_OK;
}

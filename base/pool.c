#include "base/pool.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/thread.h"

/* A few times what a wake-up costs, and longer than the gap between two steps of a plan. */
#define SPIN_NS 50000

#define CLOSED (-1)

struct pool {
    atomic_flag is_busy; /* its holder owns `job` and `context` */
    void (*job)(void *context, int seat);
    void *context;

    /* Each rises only under the lock, so that a sleeper cannot miss it. */
    atomic_int free_seats; /* or CLOSED */
    atomic_int finished;   /* helpers that have done the job */
    pthread_mutex_t lock;
    pthread_cond_t seat_freed, helper_finished;

    int helper_count;
    pthread_t helpers[];
};

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void wait_for_change(struct pool *pool, atomic_int *value, int old, pthread_cond_t *changed)
{
    for (uint64_t end_ns = clock_now_ns() + SPIN_NS; clock_now_ns() < end_ns; relax())
        if (atomic_load(value) != old)
            return;

    pthread_mutex_lock(&pool->lock);
    while (atomic_load(value) == old)
        pthread_cond_wait(changed, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}

static void announce(struct pool *pool, atomic_int *value, int change, pthread_cond_t *changed)
{
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(value, change);
    pthread_mutex_unlock(&pool->lock);

    for (int i = 0; i < change; i++)
        pthread_cond_signal(changed);
}

static void *helper_main(void *argument)
{
    struct pool *pool = argument;
    for (int seat; (seat = atomic_load(&pool->free_seats)) != CLOSED;) {
        if (seat == 0) {
            wait_for_change(pool, &pool->free_seats, 0, &pool->seat_freed);
        } else if (atomic_compare_exchange_weak(&pool->free_seats, &seat, seat - 1)) {
            pool->job(pool->context, seat);
            announce(pool, &pool->finished, 1, &pool->helper_finished);
        }
    }
    return NULL;
}

void pool_run(struct pool *pool, int threads, void (*job)(void *context, int seat), void *context)
{
    int seats = MIN(threads - 1, pool->helper_count);
    if (seats < 1 || atomic_flag_test_and_set(&pool->is_busy)) {
        job(context, 0);
        return;
    }

    pool->job = job;
    pool->context = context;
    atomic_store(&pool->finished, 0);
    announce(pool, &pool->free_seats, seats, &pool->seat_freed);
    job(context, 0);

    int taken = seats - atomic_exchange(&pool->free_seats, 0);
    for (int finished; (finished = atomic_load(&pool->finished)) < taken;)
        wait_for_change(pool, &pool->finished, finished, &pool->helper_finished);
    atomic_flag_clear(&pool->is_busy);
}

enum status pool_create(int threads, struct pool **out, struct error *err)
{
    struct pool *pool = malloc(sizeof *pool + (size_t)threads * sizeof *pool->helpers);
    if (!pool)
        return fail_no_memory(err);
    *pool = (struct pool){.is_busy = ATOMIC_FLAG_INIT,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .seat_freed = PTHREAD_COND_INITIALIZER,
                          .helper_finished = PTHREAD_COND_INITIALIZER};

    for (; pool->helper_count < threads - 1; pool->helper_count++) {
        enum status status =
            thread_start(&pool->helpers[pool->helper_count], "compute", helper_main, pool, err);
        if (status != ST_OK) {
            pool_destroy(pool);
            return status;
        }
    }
    *out = pool;
    return ST_OK;
}

void pool_destroy(struct pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    atomic_store(&pool->free_seats, CLOSED);
    pthread_cond_broadcast(&pool->seat_freed);
    pthread_mutex_unlock(&pool->lock);

    for (int i = 0; i < pool->helper_count; i++)
        pthread_join(pool->helpers[i], NULL);
    free(pool);
}

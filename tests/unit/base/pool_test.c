#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#include "base/pool.h"
#include "tests/unit/harness.h"

#define THREADS 4

struct meeting {
    int expected;
    atomic_int present;
    int visits[THREADS], blocks_signals[THREADS];
};

/* Returns only once every expected thread is inside at the same time. */
static void meet(void *context, int seat)
{
    struct meeting *meeting = context;
    atomic_fetch_add(&meeting->present, 1);
    while (atomic_load(&meeting->present) < meeting->expected)
        sched_yield();

    sigset_t mask;
    pthread_sigmask(SIG_SETMASK, NULL, &mask);
    meeting->blocks_signals[seat] = sigismember(&mask, SIGTERM);
    meeting->visits[seat]++;
}

TEST(each_seat_is_taken_once_and_only_helpers_block_signals)
{
    struct error err;
    struct pool *pool;
    ASSERT_OK(pool_create(THREADS, &pool, &err));

    for (int round = 0; round < 40; round++) {
        struct meeting meeting = {.expected = 1 + round % THREADS};
        pool_run(pool, meeting.expected, meet, &meeting);
        for (int seat = 0; seat < THREADS; seat++) {
            ck_assert_int_eq(meeting.visits[seat], seat < meeting.expected);
            ck_assert_int_eq(meeting.blocks_signals[seat], seat > 0 && seat < meeting.expected);
        }
    }
    pool_destroy(pool);
}

#define JOBS 2000
#define ITEMS 200

struct caller {
    struct pool *pool;
    atomic_int next;
    int done[ITEMS];
};

static void take_items(void *context, int seat)
{
    (void)seat;
    struct caller *caller = context;
    for (int item; (item = atomic_fetch_add(&caller->next, 1)) < ITEMS;)
        caller->done[item]++;
}

static void *run_jobs(void *context)
{
    struct caller *caller = context;
    for (int job = 0; job < JOBS; job++) {
        atomic_store(&caller->next, 0);
        pool_run(caller->pool, THREADS, take_items, caller);
    }
    return NULL;
}

TEST(two_callers_share_a_pool_and_lose_no_work)
{
    struct error err;
    struct caller callers[2] = {0};
    ASSERT_OK(pool_create(THREADS, &callers[0].pool, &err));
    callers[1].pool = callers[0].pool;

    pthread_t other;
    ck_assert_int_eq(pthread_create(&other, NULL, run_jobs, &callers[1]), 0);
    run_jobs(&callers[0]);
    pthread_join(other, NULL);

    for (int item = 0; item < ITEMS; item++)
        ck_assert(callers[0].done[item] == JOBS && callers[1].done[item] == JOBS);
    pool_destroy(callers[0].pool);
}

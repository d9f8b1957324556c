#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <unistd.h>

#include "base/macros.h"
#include "base/pool.h"
#include "tests/unit/harness.h"

#define CORES 6
#define MOST_CLAIMS 256

static struct pool *pool;

static void start(void)
{
    struct error err;
    ASSERT_OK(pool_create(CORES, &pool, &err));
}

static void await_count(const atomic_int *count, int least)
{
    while (*count < least)
        usleep(50);
}

/* A job whose threads each stay in their first claim until all are there. */
struct meeting {
    int expected, most_claims;
    atomic_int present, blocking_signals;
    atomic_bool has_come[CORES];
    atomic_bool is_first_claim[MOST_CLAIMS];
    atomic_int claim_count;
};

static void meet(const void *context, struct claim claim)
{
    struct meeting *meeting = *(struct meeting *const *)context;
    if (atomic_exchange(&meeting->has_come[claim.core], true))
        return;

    sigset_t mask;
    pthread_sigmask(SIG_SETMASK, NULL, &mask);
    meeting->blocking_signals += sigismember(&mask, SIGTERM);
    meeting->is_first_claim[claim.number] = true;
    meeting->claim_count = (int)claim.count;
    meeting->present++;
    await_count(&meeting->present, meeting->expected);
}

static void hold_meeting(struct team *team, struct meeting *meeting, int most_threads)
{
    team_run(team,
             &(struct team_job){meet, &meeting, most_threads, .most_claims = meeting->most_claims});
}

TEST(a_team_alone_grows_to_all_cores_and_each_thread_starts_on_its_own_part)
{
    start();
    struct team *team = pool_enter(pool);
    for (int round = 0; round < 3 * CORES; round++) {
        struct meeting meeting = {.expected = 1 + round % CORES};
        hold_meeting(team, &meeting, meeting.expected);

        ck_assert_int_eq(meeting.present, meeting.expected);
        ck_assert_int_eq(meeting.blocking_signals, meeting.expected - 1);
        ck_assert(meeting.is_first_claim[0]);
        for (int part = 0; part < meeting.expected; part++)
            ck_assert(meeting.is_first_claim[part * meeting.claim_count / meeting.expected]);
    }
    pool_leave(team);
    pool_destroy(pool);
}

TEST(costly_claims_are_few_but_one_for_each_thread)
{
    start();
    struct team *team = pool_enter(pool);
    for (int most = 1; most <= 12; most++) {
        struct meeting meeting = {.expected = 3, .most_claims = most};
        hold_meeting(team, &meeting, 3);
        ck_assert_int_eq(meeting.claim_count, MAX(most / 3, 1) * 3);
    }
    pool_leave(team);
    pool_destroy(pool);
}

TEST(a_team_can_reach_the_cores_that_others_do_not_want)
{
    start();
    struct team *first = pool_enter(pool);
    ck_assert_int_eq(team_reach(first), CORES);
    struct team *second = pool_enter(pool);
    ck_assert(team_reach(first) == CORES - 1 && team_reach(second) == CORES - 1);

    pool_leave(second);
    ck_assert_int_eq(team_reach(first), CORES);
    pool_leave(first);
    pool_destroy(pool);
}

/* A job that lasts until it is told to end, and whose threads stay in a claim while they are
 * welcome. */
struct endless {
    pthread_t leader;
    int most_threads;
    atomic_int inside, welcome;
    atomic_bool is_over;
};

static void linger(const void *context, struct claim claim)
{
    (void)claim;
    struct endless *job = *(struct endless *const *)context;
    if (job->is_over)
        return;

    job->inside++;
    do
        usleep(200);
    while (!job->is_over && job->inside <= job->welcome);
    job->inside--;
}

static void *lead_endless(void *context)
{
    struct endless *job = context;
    struct team *team = pool_enter(pool);
    team_run(team, &(struct team_job){linger, &job, job->most_threads, .least_claims = 500000});
    pool_leave(team);
    return NULL;
}

static void begin_endless(struct endless *job, int most_threads)
{
    job->most_threads = most_threads;
    ck_assert_int_eq(pthread_create(&job->leader, NULL, lead_endless, job), 0);
}

static void end_endless(struct endless *job)
{
    job->is_over = true;
    pthread_join(job->leader, NULL);
}

TEST_EACH(a_second_team_gets_up_to_half_and_the_first_gets_it_back, CORES)
{
    int wanted = _i + 1;
    int granted = MIN(wanted, CORES / 2);
    struct endless first = {0};
    struct endless second = {.welcome = granted};

    start();
    begin_endless(&first, CORES);
    await_count(&first.inside, CORES);

    begin_endless(&second, wanted);
    await_count(&second.inside, granted);
    first.welcome = CORES - granted;
    await_count(&first.inside, CORES - granted);
    ck_assert_int_eq(second.inside, granted);

    end_endless(&second);
    first.welcome = CORES;
    await_count(&first.inside, CORES);
    end_endless(&first);
    pool_destroy(pool);
}

static atomic_bool is_held[CORES];
static atomic_int clashes;

struct tally {
    int runs[MOST_CLAIMS];
    atomic_int count;
};

static void count_claim(const void *context, struct claim claim)
{
    struct tally *tally = *(struct tally *const *)context;
    clashes += atomic_exchange(&is_held[claim.core], true);
    tally->runs[claim.number]++;
    tally->count = (int)claim.count;
    for (volatile int i = 0; i < 2000; i++)
        continue;
    is_held[claim.core] = false;
}

/* Returns NULL if every claim ran once. */
static void *lead_at_random(void *seed)
{
    bool is_right = true;
    for (int stay = 0; stay < 60; stay++) {
        struct team *team = pool_enter(pool);
        for (uint64_t jobs = random_next(seed) % 8; jobs > 0; jobs--) {
            struct tally *tally = &(struct tally){0};
            struct team_job job = {count_claim, &tally, (int64_t)(random_next(seed) % 9),
                                   (int64_t)(random_next(seed) % 50),
                                   (int64_t)(random_next(seed) % 20)};
            team_run(team, &job);

            is_right &= tally->count >= MAX(job.least_claims, 1);
            for (int i = 0; i < MOST_CLAIMS; i++)
                is_right &= tally->runs[i] == (i < tally->count);
        }
        pool_leave(team);
        usleep((useconds_t)(random_next(seed) % 300));
    }
    return is_right ? NULL : seed;
}

TEST_EACH(any_number_of_leaders_lose_no_claim_and_never_share_a_core, 4)
{
    pthread_t leaders[16];
    uint64_t seeds[COUNT_OF(leaders)];
    size_t count = (size_t)2 << _i;

    start();
    for (size_t i = 0; i < count; i++) {
        seeds[i] = i;
        ck_assert_int_eq(pthread_create(&leaders[i], NULL, lead_at_random, &seeds[i]), 0);
    }
    for (size_t i = 0; i < count; i++) {
        void *failure;
        ck_assert(pthread_join(leaders[i], &failure) == 0 && !failure);
    }
    ck_assert_int_eq(clashes, 0);
    pool_destroy(pool);
}

/* pool.c: who holds which core. All of it is under one lock, which a steady team's jobs never take.
 *
 * A team outlives its leader's stay: its helpers spin on, on cores that nobody else wants, so the
 * next leader finds them awake. */
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

#include "base/team.h"
#include "base/thread.h"

/* Each helper that wakes, wakes this many more, so that no thread makes many system calls. */
#define WAKE_FAN_OUT 4

struct pool {
    struct team teams[POOL_MAX_TEAMS];
    int team_count, core_count;
    struct seat *seats; /* of all the teams */
    pthread_t *helpers;
    int helper_count;

    pthread_mutex_t lock; /* guards the rest */
    int *free_cores;      /* a stack, so that few of the callers' per-core buffers get touched */
    int free_count;

    int leaders; /* those that wait included */
    uint64_t arrivals, admissions;
    pthread_cond_t may_enter;

    int sleeping, waking; /* helpers; one that is waking has been posted for */
    sem_t alarm;
    bool is_closed;
};

/* Sharing the cores */

/* Deals out spare cores, one at a time in turn, among the led teams or the others. */
static void deal(const struct pool *pool, bool is_led, int *shares, int *spare)
{
    for (int before = 0; *spare > 0 && *spare != before;) {
        before = *spare;
        for (int i = 0; i < pool->team_count && *spare != 0; i++) {
            if (pool->teams[i].is_led == is_led && shares[i] < pool->teams[i].wanted) {
                shares[i]++;
                --*spare;
            }
        }
    }
}

/* A needless write would take the line from the threads that spin on it. */
static void update(atomic_int *field, int value)
{
    if (*field != value)
        *field = value;
}

static void set_shares(struct pool *pool)
{
    int shares[POOL_MAX_TEAMS];
    for (int i = 0; i < POOL_MAX_TEAMS; i++)
        shares[i] = 1;

    int spare = pool->core_count - pool->leaders;
    deal(pool, true, shares, &spare);
    const int unwanted = MAX(spare, 0);
    const int even = pool->core_count / MAX(pool->leaders, 1);
    deal(pool, false, shares, &spare);

    for (int i = 0; i < pool->team_count; i++) {
        update(&pool->teams[i].share, shares[i]);
        if (pool->teams[i].is_led)
            update(&pool->teams[i].reach, MAX(shares[i] + unwanted, even));
    }
}

struct vacancies {
    int count; /* that there are cores for */
    struct team *team;
    int seat; /* with `team`: the first */
};

static struct vacancies find_vacancies(struct pool *pool)
{
    struct vacancies found = {0};
    int cores = pool->free_count - (int)(pool->arrivals - pool->admissions);

    for (struct team *team = pool->teams; team < pool->teams + pool->team_count; team++)
        for (int seat = 1; seat < team->share && found.count < cores; seat++)
            if (!team->seats[seat].is_taken && found.count++ == 0)
                found = (struct vacancies){1, team, seat};
    return found;
}

/* Wakes those who can use the free cores. */
static void offer_cores(struct pool *pool)
{
    if (pool->free_count > 0 && pool->admissions != pool->arrivals)
        pthread_cond_broadcast(&pool->may_enter);

    int needed = find_vacancies(pool).count - pool->waking;
    for (int i = 0; i < MIN(needed, WAKE_FAN_OUT) && pool->sleeping > 0; i++) {
        pool->sleeping--;
        pool->waking++;
        sem_post(&pool->alarm);
    }
}

/* Leaders */

/* The one that is likely to have the most helpers awake. NULL if all are led. */
static struct team *find_free_team(struct pool *pool)
{
    struct team *best = NULL;
    for (struct team *team = pool->teams; team < pool->teams + pool->team_count; team++)
        if (!team->is_led && (!best || team->share > best->share))
            best = team;
    return best;
}

struct team *pool_enter(struct pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    uint64_t turn = pool->arrivals++;
    pool->leaders++;

    struct team *team;
    while (turn != pool->admissions || pool->free_count == 0 || !(team = find_free_team(pool))) {
        set_shares(pool);
        pthread_cond_wait(&pool->may_enter, &pool->lock);
    }

    pool->admissions++;
    team->is_led = true;
    team->leaders_core = pool->free_cores[--pool->free_count];
    set_shares(pool);
    offer_cores(pool);
    pthread_mutex_unlock(&pool->lock);
    return team;
}

void pool_leave(struct team *team)
{
    struct pool *pool = team->pool;
    pthread_mutex_lock(&pool->lock);
    pool->leaders--;
    pool->free_cores[pool->free_count++] = team->leaders_core;
    team->is_led = false;
    team->wanted = team->share;

    set_shares(pool);
    offer_cores(pool);
    pthread_mutex_unlock(&pool->lock);
}

int pool_call_helpers(struct team *team, int wanted)
{
    struct pool *pool = team->pool;
    pthread_mutex_lock(&pool->lock);
    team->wanted = wanted;
    set_shares(pool);
    int share = team->share;
    offer_cores(pool);
    pthread_mutex_unlock(&pool->lock);
    return share;
}

/* Helpers */

/* The leader opens a job and then reads `wanted`, and this does the reverse. So either the leader
 * calls for the seat again, or the seat stays wanted. */
static void give_up_seat(struct team *team, int seat, uint64_t last_job)
{
    int wanted = team->wanted;
    team->wanted = seat;
    if (team_has_job(team, seat, last_job))
        team->wanted = wanted;
    set_shares(team->pool);
}

/* Lets go of the lock meanwhile. */
static void fill_seat(struct pool *pool, struct team *team, int seat)
{
    int core = pool->free_cores[--pool->free_count];
    team->seats[seat].is_taken = true;
    offer_cores(pool);

    pthread_mutex_unlock(&pool->lock);
    uint64_t last_job = 0;
    bool is_idle = team_serve(team, seat, core, &last_job);
    pthread_mutex_lock(&pool->lock);

    if (is_idle && seat < team->wanted)
        give_up_seat(team, seat, last_job);
    team->seats[seat].is_taken = false;
    pool->free_cores[pool->free_count++] = core;
    pthread_cond_broadcast(&pool->may_enter);
}

/* Likewise. */
static void sleep_until_called(struct pool *pool)
{
    pool->sleeping++;
    pthread_mutex_unlock(&pool->lock);
    while (sem_wait(&pool->alarm) != 0)
        continue;
    pthread_mutex_lock(&pool->lock);
    pool->waking--;
}

static void *helper_main(void *argument)
{
    struct pool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    while (!pool->is_closed) {
        struct vacancies vacancies = find_vacancies(pool);
        if (vacancies.team)
            fill_seat(pool, vacancies.team, vacancies.seat);
        else
            sleep_until_called(pool);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

/* The whole */

static void *alloc_lines(size_t size_bytes)
{
    void *memory = aligned_alloc(CACHE_LINE_BYTES, size_bytes);
    return memory ? memset(memory, 0, size_bytes) : NULL;
}

static enum status populate(struct pool *pool, struct error *err)
{
    size_t cores = (size_t)pool->core_count;
    pool->seats = alloc_lines((size_t)pool->team_count * cores * sizeof *pool->seats);
    pool->helpers = calloc(cores, sizeof *pool->helpers);
    pool->free_cores = calloc(cores, sizeof *pool->free_cores);
    if (!pool->seats || !pool->helpers || !pool->free_cores)
        return fail_no_memory(err);

    for (int core = pool->core_count - 1; core >= 0; core--)
        pool->free_cores[pool->free_count++] = core;
    for (int i = 0; i < pool->team_count; i++)
        pool->teams[i] = (struct team){.wanted = 1,
                                       .share = 1,
                                       .pool = pool,
                                       .seats = pool->seats + (size_t)i * cores,
                                       .seat_count = pool->core_count,
                                       .lock = PTHREAD_MUTEX_INITIALIZER,
                                       .helper_finished = PTHREAD_COND_INITIALIZER};

    for (; pool->helper_count < pool->core_count - 1; pool->helper_count++)
        TRY(thread_start(&pool->helpers[pool->helper_count], "compute", helper_main, pool, err));
    return ST_OK;
}

enum status pool_create(int cores, struct pool **out, struct error *err)
{
    struct pool *pool = alloc_lines(sizeof *pool);
    if (!pool)
        return fail_no_memory(err);

    pool->core_count = cores;
    pool->team_count = MIN(cores, POOL_MAX_TEAMS);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->may_enter, NULL);
    sem_init(&pool->alarm, 0, 0);

    enum status status = populate(pool, err);
    if (status == ST_OK)
        *out = pool;
    else
        pool_destroy(pool);
    return status;
}

void pool_destroy(struct pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->is_closed = true;
    pthread_mutex_unlock(&pool->lock);

    for (int i = 0; i < pool->helper_count; i++)
        sem_post(&pool->alarm);
    for (int i = 0; i < pool->helper_count; i++)
        pthread_join(pool->helpers[i], NULL);

    sem_destroy(&pool->alarm);
    free(pool->free_cores);
    free(pool->helpers);
    free(pool->seats);
    free(pool);
}

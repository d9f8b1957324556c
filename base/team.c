/* team.c: the fork and the join, with no lock and no counter that all threads write.
 *
 * A job's claims are cut into one part for each seat of the team's share. A thread works through
 * its own part, and then through what is left of the others.
 *
 * A helper raises `is_working` and then checks that the job is open. The leader closes the job and
 * then checks `is_working`. So one of them sees the other, and no helper is in a job that has
 * ended. */
#include "base/team.h"

#include "base/spin.h"

/* More than one, so that a thread that comes late or is interrupted delays little. */
#define CLAIMS_PER_THREAD 4

/* Waiting */

static void sleep_until_finished(struct team *team, const struct seat *seat)
{
    pthread_mutex_lock(&team->lock);
    team->leader_sleeps = true;
    while (seat->is_working)
        pthread_cond_wait(&team->helper_finished, &team->lock);
    team->leader_sleeps = false;
    pthread_mutex_unlock(&team->lock);
}

static void await_helpers(struct team *team, int seats)
{
    uint64_t since_ns = 0;
    for (const struct seat *seat = team->seats + 1; seat < team->seats + seats; seat++)
        while (seat->is_working)
            if (!spin(&since_ns))
                sleep_until_finished(team, seat);
}

/* Working */

/* The number of the part's next claim, or -1 if all are taken. */
static int64_t take_claim(struct team *team, int part)
{
    atomic_uint_fast64_t *next = &team->seats[part].next_ticket;
    const uint64_t first = team->first_ticket;

    for (uint_fast64_t seen = *next;;) {
        uint64_t ticket = MAX(seen, first);
        if (ticket - first >= (uint64_t)team->claims_per_part)
            return -1;
        if (atomic_compare_exchange_weak(next, &seen, ticket + 1))
            return part * team->claims_per_part + (int64_t)(ticket - first);
    }
}

/* Runs what is left of the part that lies so far after the seat's own. False if nothing was. */
static bool finish_part(struct team *team, int seat, int core, int distance)
{
    struct claim claim = {.count = team->parts * team->claims_per_part, .core = core};
    int part = (seat + distance) % team->parts;

    bool has_run = false;
    for (; seat < team->share && (claim.number = take_claim(team, part)) >= 0; has_run = true)
        team->run(team->context, claim);
    return has_run;
}

/* If all of 64 threads looked at every part, each step would move 4,032 cache lines between cores.
 * So a helper looks at a sample, and at the rest only if it finds work there. */
static void work(struct team *team, int seat, int core)
{
    finish_part(team, seat, core, 0);

    bool looks_at_all = seat == 0;
    for (int distance = 1; distance < team->parts && !looks_at_all; distance *= 2)
        looks_at_all = finish_part(team, seat, core, distance);
    for (int distance = 1; distance < team->parts && looks_at_all; distance++)
        finish_part(team, seat, core, distance);
}

static void join(struct team *team, int seat, int core, uint64_t *last_job)
{
    team->seats[seat].is_working = true;
    if (seat < team->open_seats) {
        *last_job = team->first_ticket;
        work(team, seat, core);
    }
    team->seats[seat].is_working = false;

    if (team->leader_sleeps) {
        pthread_mutex_lock(&team->lock);
        pthread_cond_signal(&team->helper_finished);
        pthread_mutex_unlock(&team->lock);
    }
}

bool team_serve(struct team *team, int seat, int core, uint64_t *last_job)
{
    for (uint64_t since_ns = 0; seat < team->share;) {
        if (team_has_job(team, seat, *last_job)) {
            join(team, seat, core, last_job);
            since_ns = 0;
        } else if (!spin(&since_ns)) {
            return true;
        }
    }
    return false;
}

/* Leading */

static void run_alone(const struct team *team, const struct team_job *job)
{
    struct claim claim = {.count = MAX(job->least_claims, 1), .core = team->leaders_core};
    for (; claim.number < claim.count; claim.number++)
        job->run(job->context, claim);
}

/* Returns the team's share. */
static int want(struct team *team, int seats)
{
    int share = team->share;
    return team->wanted < seats ? pool_call_helpers(team, seats) : share;
}

static int64_t claims_per_part(const struct team_job *job, int parts)
{
    int64_t claims = parts > 1 ? CLAIMS_PER_THREAD : 1;
    if (job->most_claims > 0)
        claims = MAX(MIN(claims, job->most_claims / parts), 1);
    return MAX(claims, DIV_CEIL(job->least_claims, parts));
}

/* Seats beyond the team's share are open too, since that may grow during a long job. */
static void open_job(struct team *team, const struct team_job *job, int seats)
{
    uint64_t first_ticket = team->first_ticket + (uint64_t)team->claims_per_part + 1;
    int share = want(team, seats);
    team->parts = MIN(seats, share);
    team->claims_per_part = claims_per_part(job, team->parts);
    team->run = job->run;
    team->context = job->context;
    atomic_store_explicit(&team->first_ticket, first_ticket, memory_order_relaxed);
    team->open_seats = seats;
}

int team_reach(const struct team *team)
{
    return team->reach;
}

void team_run(struct team *team, const struct team_job *job)
{
    int seats = (int)MIN(job->most_threads, team->seat_count);
    if (seats <= 1) {
        run_alone(team, job);
        return;
    }

    open_job(team, job, seats);
    want(team, seats); /* a helper may have given up waiting just then */

    work(team, 0, team->leaders_core);
    team->open_seats = 0;
    await_helpers(team, seats);
}

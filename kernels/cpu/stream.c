#include "kernels/cpu/stream.h"

#include <math.h>
#include <stdlib.h>

#include "base/pool.h"

/* About 4 microseconds: a thread with less to do costs more to call than it saves. */
#define LEAST_COST_PER_THREAD 2e5

/* About 20 ms: how long a new batch may wait for a core or a stream, and an unwanted call goes on.
 */
#define MOST_COST_PER_CLAIM 1e9

/* What a job's claims may add to it, where each has a cost of its own. */
#define CLAIMS_SHARE_OF_COST 0.04

/* As many as the scheduler puts in a batch. A launch with more takes several jobs. */
#define CALLS_PER_JOB 256

/* Products reach their full speed well before this, and more only delays the batch's replies. */
#define BATCH_TOKENS_PER_CORE 512

/* Streams */

struct cpu_stream {
    struct stream stream;
    const struct cores *cores;
    struct team *team; /* while it is held */
};

/* More streams mean fewer threads that wait for each other after every step, but also smaller
 * batches that each read all the weights. The root of the core count keeps both losses small. */
enum status cores_init(struct cores *cores, int count, struct error *err)
{
    int streams = MIN((int)ceil(sqrt(count)), POOL_MAX_TEAMS);
    *cores = (struct cores){
        .scratch = aligned_alloc(CACHE_LINE_BYTES, (size_t)count * SCRATCH_BYTES),
        .count = count,
        .stream_count = streams,
        .batch_tokens = (int64_t)BATCH_TOKENS_PER_CORE * count / streams,
    };
    if (!cores->scratch)
        return fail_no_memory(err);

    enum status status = pool_create(count, &cores->pool, err);
    if (status != ST_OK)
        free(cores->scratch);
    return status;
}

void cores_fini(struct cores *cores)
{
    pool_destroy(cores->pool);
    free(cores->scratch);
}

static struct cpu_stream *of_stream(struct stream *stream)
{
    return CONTAINER_OF(stream, struct cpu_stream, stream);
}

enum status cpu_stream_create(struct device *device, const struct cores *cores, struct stream **out,
                              struct error *err)
{
    struct cpu_stream *stream = malloc(sizeof *stream);
    if (!stream)
        return fail_no_memory(err);

    *stream = (struct cpu_stream){.stream = {device}, .cores = cores};
    *out = &stream->stream;
    return ST_OK;
}

void cpu_stream_destroy(struct stream *stream)
{
    free(of_stream(stream));
}

void cpu_stream_hold(struct stream *stream)
{
    of_stream(stream)->team = pool_enter(of_stream(stream)->cores->pool);
}

void cpu_stream_release(struct stream *stream)
{
    pool_leave(of_stream(stream)->team);
    of_stream(stream)->team = NULL;
}

int stream_core_count(struct stream *stream)
{
    return of_stream(stream)->cores->count;
}

/* Launches */

/* The calls lie end to end on a line of cost, and each claim is an equal stretch of it. */
struct parallel_step {
    const struct driver *driver;
    const struct isa *isa;
    const struct launch *launch;
    const void *state;
    char *scratch;
    int threads;

    size_t first_call, call_count;
    double cost, claim_cost;
    struct stretch {
        double start, unit_cost;
        int64_t units;
    } calls[CALLS_PER_JOB];
};

static struct share share_of(const struct parallel_step *job, size_t call)
{
    return (struct share){job->isa, job->state, &job->launch->calls[job->first_call + call],
                          .threads = job->threads};
}

static void measure_calls(struct parallel_step *job)
{
    job->cost = job->claim_cost = 0;
    for (size_t i = 0; i < job->call_count; i++) {
        struct share whole = share_of(job, i);
        struct workload load = job->driver->measure(&whole);
        job->calls[i] = (struct stretch){job->cost, fmax(load.unit_cost, 1), load.units};
        job->claim_cost = fmax(job->claim_cost, load.claim_cost);
        job->cost += load.units > 0 ? (double)load.units * job->calls[i].unit_cost : 0;
    }
}

static double claim_start(const struct parallel_step *job, int64_t number, int64_t count)
{
    return number < count ? job->cost * (double)number / (double)count : INFINITY;
}

/* A unit belongs to the claim that its middle is in. */
static int64_t units_before(const struct stretch *call, double point)
{
    double units = (point - call->start) / call->unit_cost + 0.5;
    return units >= (double)call->units ? call->units : units > 0 ? (int64_t)units : 0;
}

static void compute_claim(const void *context, struct claim claim)
{
    const struct parallel_step *job = context;
    const struct launch *launch = job->launch;
    double start = claim_start(job, claim.number, claim.count);
    double end = claim_start(job, claim.number + 1, claim.count);

    size_t i = 0;
    while (i + 1 < job->call_count && job->calls[i + 1].start < start)
        i++;

    for (; i < job->call_count && job->calls[i].start <= end; i++) {
        struct share share = share_of(job, i);
        share.begin = units_before(&job->calls[i], start);
        share.end = units_before(&job->calls[i], end);
        share.scratch = job->scratch + (size_t)claim.core * SCRATCH_BYTES;
        if (share.begin < share.end &&
            !(launch->is_abandoned && launch->is_abandoned(launch, job->first_call + i)))
            job->driver->compute(&share);
    }
}

static int64_t at_most(double value, int64_t limit)
{
    return value < (double)limit ? (int64_t)value : limit;
}

/* A job that is too long to run to its end unasked. Its claims are taken in order, whatever their
 * numbers in the team, so it can stop after any of them and go on in another round. */
struct long_job {
    const struct parallel_step *job;
    struct claims {
        _Atomic int64_t claim_count; /* as the team cuts the first round; 0 until then */
        _Atomic int64_t next_claim;
    } * progress;
};

static void compute_next_claim(const void *context, struct claim claim)
{
    const struct long_job *self = context;
    struct claims *progress = self->progress;
    if (progress->claim_count == 0)
        progress->claim_count = claim.count;

    struct yield *yield = self->job->launch->yield;
    if (yield->is_due(yield))
        return;

    claim.count = progress->claim_count;
    claim.number = progress->next_claim++;
    if (claim.number < claim.count)
        compute_claim(self->job, claim);
}

static void run_long_job(struct team *team, const struct parallel_step *job, struct team_job round)
{
    struct claims progress = {0};
    struct long_job self = {job, &progress};
    round.run = compute_next_claim;
    round.context = &self;

    for (;;) {
        team_run(team, &round);
        round.least_claims = progress.claim_count - progress.next_claim;
        if (round.least_claims <= 0)
            return;
        job->launch->yield->give_way(job->launch->yield);
    }
}

static void run_job(struct team *team, const struct parallel_step *job)
{
    int64_t units = 0;
    for (size_t i = 0; i < job->call_count; i++)
        units = saturating_add(units, job->calls[i].units);
    units = MIN(units, INT32_MAX);

    double affordable = job->cost * CLAIMS_SHARE_OF_COST / fmax(job->claim_cost, 1);
    struct team_job work = {
        .run = compute_claim,
        .context = job,
        .most_threads = at_most(job->cost / LEAST_COST_PER_THREAD, units),
        .least_claims = at_most(job->cost / MOST_COST_PER_CLAIM + 1, units),
        .most_claims = at_most(affordable + 1, INT32_MAX),
    };
    if (job->launch->yield && work.least_claims > job->threads)
        run_long_job(team, job, work);
    else
        team_run(team, &work);
}

void stream_run_with(const struct driver *driver, const struct isa *isa,
                     const struct launch *launch, const void *state)
{
    const struct cpu_stream *stream = of_stream(launch->stream);
    struct team *team = stream->team ? stream->team : pool_enter(stream->cores->pool);

    /* No initialiser: that would clear all of `calls`, for each step. */
    struct parallel_step job;
    job.driver = driver;
    job.isa = isa;
    job.launch = launch;
    job.state = state;
    job.threads = team_reach(team);
    job.scratch = stream->cores->scratch;

    for (job.first_call = 0; job.first_call < launch->count; job.first_call += CALLS_PER_JOB) {
        job.call_count = MIN(launch->count - job.first_call, CALLS_PER_JOB);
        measure_calls(&job);
        run_job(team, &job);
    }

    if (!stream->team)
        pool_leave(team);
}

enum status stream_run(const struct driver *driver, const struct isa *isa,
                       const struct launch *launch, struct error *err)
{
    (void)err;
    stream_run_with(driver, isa, launch, launch->state);
    return ST_OK;
}

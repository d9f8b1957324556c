#include "kernels/cpu/stream.h"

#include <math.h>
#include <stdatomic.h>

#include "base/pool.h"

/* About 10 microseconds: a thread with less to do costs more to call than it saves. */
#define LEAST_COST_PER_THREAD 5e5

/* More than one, so that a thread that comes late or is interrupted delays little. */
#define CLAIMS_PER_THREAD 4

/* About a tenth of a second: how long a call that nobody wants any longer goes on. */
#define MOST_COST_PER_CLAIM 5e9

struct job {
    const struct driver *driver;
    const struct isa *isa;
    const struct launch *launch;
    char *scratch;
    double claim_cost;
    atomic_int_fast64_t next_claim; /* claims are numbered through all the calls */
};

static struct share share_of(const struct job *job, size_t call, int seat)
{
    return (struct share){job->isa, job->launch->state, &job->launch->calls[call],
                          .scratch = job->scratch + (size_t)seat * SCRATCH_BYTES};
}

/* A thread's claims only rise, so it passes over the calls once. */
static void work(void *context, int seat)
{
    struct job *job = context;
    int64_t claim = atomic_fetch_add(&job->next_claim, 1);
    int64_t first_claim = 0;
    const struct launch *launch = job->launch;

    for (size_t i = 0; i < launch->count; i++) {
        struct share share = share_of(job, i, seat);
        struct workload load = job->driver->measure(&share);
        int64_t grain = (int64_t)ceil(fmin(job->claim_cost / load.unit_cost, (double)load.units));
        int64_t claims = DIV_CEIL(load.units, MAX(grain, 1));

        for (; claim < first_claim + claims; claim = atomic_fetch_add(&job->next_claim, 1)) {
            share.begin = (claim - first_claim) * grain;
            share.end = MIN(share.begin + grain, load.units);
            if (!launch->is_abandoned || !launch->is_abandoned(launch, i))
                job->driver->compute(&share);
        }
        first_claim += claims;
    }
}

static double total_cost(const struct job *job)
{
    double cost = 0;
    for (size_t i = 0; i < job->launch->count; i++) {
        struct share whole = share_of(job, i, 0);
        struct workload load = job->driver->measure(&whole);
        cost += (double)load.units * load.unit_cost;
    }
    return cost;
}

enum status stream_run(const struct driver *driver, const struct isa *isa,
                       const struct launch *launch, struct error *err)
{
    (void)err;
    struct cpu_stream *stream = CONTAINER_OF(launch->stream, struct cpu_stream, stream);
    struct job job = {driver, isa, launch, stream->scratch, .claim_cost = MOST_COST_PER_CLAIM};

    double cost = stream->threads > 1 ? total_cost(&job) : 0;
    int threads = (int)fmin(cost / LEAST_COST_PER_THREAD, stream->threads);
    if (threads > 1)
        job.claim_cost = fmin(cost / threads / CLAIMS_PER_THREAD, MOST_COST_PER_CLAIM);

    pool_run(stream->pool, threads, work, &job);
    return ST_OK;
}

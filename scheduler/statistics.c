#include "scheduler/statistics.h"

#include <math.h>

/* What a stream did this long ago weighs 1/e of what it does now. */
#define LOAD_MEMORY_NS 5e9

/* Likewise for a pace, in the time that its batches took. */
#define PACE_MEMORY_NS 1e9

/* Before it has measured much, a pace is near that of one core: 50 GFLOP/s. */
#define ASSUMED_COST 1e8
#define ASSUMED_NS 2e6

/* A batch that is quicker than this may have spent it all on overhead. */
#define TELLING_BATCH_NS 1e6

void meter_update(struct meter *meter, uint64_t now_ns, bool is_busy)
{
    uint64_t passed_ns = now_ns - meter->updated_ns;
    double kept = exp(-(double)passed_ns / LOAD_MEMORY_NS);

    meter->load = meter->load * kept + (meter->is_busy ? 1 - kept : 0);
    meter->busy_ns += meter->is_busy ? passed_ns : 0;
    meter->updated_ns = now_ns;
    meter->is_busy = is_busy;
}

double pace_ns_per_cost(const struct pace *pace)
{
    return (pace->ns + ASSUMED_NS) / (pace->cost + ASSUMED_COST);
}

void pace_update(struct pace *pace, double cost, double ns)
{
    /* Overhead only slows a batch, so one that beats the pace tells something however short. */
    if (ns < TELLING_BATCH_NS && ns > cost * pace_ns_per_cost(pace))
        return;

    double kept = exp(-ns / PACE_MEMORY_NS);
    *pace = (struct pace){pace->cost * kept + cost, pace->ns * kept + ns};
}

void batch_log_add(struct batch_log *log, const struct batch_record *record)
{
    if (log->count < LOGGED_BATCHES)
        log->first[log->count] = *record;
    if (log->count++ == 0 || record->start_ns < log->start_ns)
        log->start_ns = record->start_ns;
    if (record->end_ns > log->end_ns)
        log->end_ns = record->end_ns;
    log->busy_ns += record->end_ns - record->start_ns;
}

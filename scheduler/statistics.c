#include "scheduler/statistics.h"

#include <math.h>

/* What a stream did this long ago weighs 1/e of what it does now. */
#define LOAD_MEMORY_NS 5e9

#define US(count) (UINT64_C(1000) * (count))
#define MS(count) (1000 * US(count))

const uint64_t duration_bounds_ns[HISTOGRAM_BOUNDS] = {
    US(100), US(250), US(500), MS(1),   US(2500), MS(5),    MS(10),   MS(25),
    MS(50),  MS(100), MS(250), MS(500), MS(1000), MS(2500), MS(5000), MS(10000),
};

const uint64_t item_bounds[HISTOGRAM_BOUNDS] = {
    1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 1024, 4096,
};

void histogram_add(struct histogram *histogram, const uint64_t *bounds, uint64_t value)
{
    size_t bucket = 0;
    while (bucket < HISTOGRAM_BOUNDS && value > bounds[bucket])
        bucket++;

    if (bucket < HISTOGRAM_BOUNDS)
        histogram->buckets[bucket]++;
    histogram->count++;
    histogram->sum += value;
}

void meter_update(struct meter *meter, uint64_t now_ns, bool is_busy)
{
    uint64_t passed_ns = now_ns - meter->updated_ns;
    double kept = exp(-(double)passed_ns / LOAD_MEMORY_NS);

    meter->load = meter->load * kept + (meter->is_busy ? 1 - kept : 0);
    meter->busy_ns += meter->is_busy ? passed_ns : 0;
    meter->updated_ns = now_ns;
    meter->is_busy = is_busy;
}

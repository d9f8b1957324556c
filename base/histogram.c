#include "base/histogram.h"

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

/* histogram.h: counts values by the bucket that they fall in, as Prometheus does. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define HISTOGRAM_BOUNDS 16

/* The upper bounds of the buckets, rising. */
extern const uint64_t duration_bounds_ns[HISTOGRAM_BOUNDS], item_bounds[HISTOGRAM_BOUNDS];

struct histogram {
    uint64_t buckets[HISTOGRAM_BOUNDS]; /* what is over the last bound is in none */
    uint64_t count, sum;
};

void histogram_add(struct histogram *histogram, const uint64_t *bounds, uint64_t value);

/* stopwatch.h: times the library's algorithms for a product, on a stream and on data of its own. */
#pragma once

#include "kernels/gpu/gpu.h"
#include "kernels/gpu/tuning_cache.h"

/* Zeroed but for the device, it is ready. One thread uses it. */
struct stopwatch {
    struct device *device;
    struct stream *stream;
    GPU(Event_t) start, end;
    struct gemm gemm; /* the one being timed */
    char *workspace;
};

/* Gives back its memory, and leaves it ready. */
void stopwatch_rest(struct stopwatch *watch);

/* Not while the device serves. Closing the library waits for the whole GPU, and such a wait spoils
 * the captures of all threads. */
void stopwatch_fini(struct stopwatch *watch);

/* Sets up the product, and lists up to `*count` candidates for it. */
MUST_CHECK enum status stopwatch_prepare(struct stopwatch *watch, const struct matmul_key *key,
                                         struct blas_algorithm *candidates, size_t *count,
                                         struct error *err);

/* Runs the product a few times. The time is comparable with that of the other candidates. */
MUST_CHECK enum status stopwatch_time(struct stopwatch *watch,
                                      const struct blas_algorithm *algorithm, float *ms,
                                      struct error *err);

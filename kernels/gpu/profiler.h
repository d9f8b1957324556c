/* profiler.h: finds the fastest of the library's algorithms for each product that a device meets.
 *
 * Nobody waits for it. A product that it does not know runs as the library would choose, and is
 * timed later, on a thread of its own and only while the device has nothing else to do. Any thread
 * may call these, and all accept a NULL profiler. */
#pragma once

#include "kernels/gpu/gpu.h"
#include "kernels/gpu/tuning_cache.h"

/* Tuning results are kept in a file in that folder. NULL, with a warning, if it cannot start. */
struct profiler *profiler_create(struct gpu_device *gpu, const char *cache_folder);
void profiler_destroy(struct profiler *profiler);

/* Sets `best` if the verdict is VERDICT_FOUND. */
enum verdict profiler_ask(struct profiler *profiler, const struct gemm *gemm,
                          struct blas_algorithm *best);

/* Rises whenever products that were pending have been settled. */
uint64_t profiler_round(struct profiler *profiler);

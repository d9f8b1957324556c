/* stream.h: how a driver's work is spread over the CPU's threads.
 *
 * A driver cuts each call into units whose results do not depend on how they are grouped. Threads
 * then claim runs of units, across all the calls of a launch, in one job of the pool. A stream that
 * runs alone gets all the pool's cores, and streams that run at once share them. */
#pragma once

#include "base/macros.h"
#include "kernels/cpu/isa.h"
#include "kernels/device.h"

/* What each thread may use. Only the pages that a driver touches become resident. */
#define SCRATCH_BYTES MIB

/* What the CPU's streams share. */
struct cores {
    struct pool *pool;
    char *scratch; /* SCRATCH_BYTES for each */
    int count, stream_count;
    int64_t batch_tokens;
};

MUST_CHECK enum status cores_init(struct cores *cores, int count, struct error *err);
void cores_fini(struct cores *cores);

/* For the CPU's device_ops. */
MUST_CHECK enum status cpu_stream_create(struct device *device, const struct cores *cores,
                                         struct stream **out, struct error *err);
void cpu_stream_destroy(struct stream *stream);
void cpu_stream_hold(struct stream *stream);
void cpu_stream_release(struct stream *stream);

struct workload {
    int64_t units;
    double unit_cost;  /* roughly, in the time of a product's multiply-adds */
    double claim_cost; /* optional: what each share costs beside its units */
};

/* What reading and writing one element costs beside them. */
#define ELEMENT_COST 16.0

/* Units that share the reading and writing of so many elements evenly. */
static inline struct workload workload_of_elements(int64_t units, int64_t elements)
{
    return (struct workload){units, .unit_cost = (double)elements * ELEMENT_COST / (double)units};
}

/* Units [begin, end) of a call. */
struct share {
    const struct isa *isa;
    const void *state;
    const struct call *call;
    int threads; /* that the launch may expect; no result may depend on it */
    int64_t begin, end;
    void *scratch; /* aligned to a cache line */
};

struct driver {
    struct workload (*measure)(const struct share *whole); /* reads only the first four fields */
    void (*compute)(const struct share *share);
};

/* Cannot fail. It has a kernel's signature so that a driver can end with it. */
enum status stream_run(const struct driver *driver, const struct isa *isa,
                       const struct launch *launch, struct error *err);

/* The same for a driver that has worked something out for this launch: its shares get `state` in
 * place of the launch's. */
void stream_run_with(const struct driver *driver, const struct isa *isa,
                     const struct launch *launch, const void *state);

/* The most threads that a launch can get. No result may depend on it. */
int stream_core_count(struct stream *stream);

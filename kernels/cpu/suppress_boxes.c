/* suppress_boxes.c: spreads the classes and the images over the threads. */
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/stream.h"
#include "kernels/select.h"

static struct workload measure(const struct share *whole)
{
    const int64_t *size = whole->call->in[1].shape.dims;
    return workload_of_elements(size[0] * size[1], 4 * size[0] * size[1] * size[2]);
}

static void compute(const struct share *share)
{
    suppress_boxes_in_rows(share->call, share->begin, share->end);
}

static enum status run(const struct launch *launch, struct error *err)
{
    const struct isa *isa = cpu_isa(launch->stream->device);
    return stream_run(&(struct driver){measure, compute}, isa, launch, err);
}

const struct kernel suppress_boxes_kernel = {"suppress_boxes", "rows", .run = run};

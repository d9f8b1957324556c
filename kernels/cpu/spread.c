#include "kernels/cpu/spread.h"

#include "kernels/cpu/stream.h"
#include "kernels/linear_attention.h"
#include "kernels/reference/sample.h"

/* How many elements each of a result's is made of, most often. */
#define SAMPLE_TAPS 4

static struct workload measure_pixels(const struct tensor *y, double taps)
{
    double channels = (double)y->shape.dims[y->shape.rank - 1];
    return (struct workload){count_pixels(y), .unit_cost = channels * taps * ELEMENT_COST};
}

static struct workload measure_samples(const struct share *whole)
{
    return measure_pixels(&whole->call->out[0], SAMPLE_TAPS);
}

static void compute_samples(const struct share *share)
{
    sample_pixels(share->call, share->begin, share->end);
}

static enum status run_sample(const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure_samples, compute_samples}, NULL, launch, err);
}

/* By the largest box, so that no claim is long. */
static struct workload measure_bins(const struct share *whole)
{
    return measure_pixels(&whole->call->out[0], roi_pool_most_taps(whole->call));
}

static void compute_bins(const struct share *share)
{
    roi_pool_pixels(share->call, share->begin, share->end);
}

static enum status run_roi_pool(const struct launch *launch, struct error *err)
{
    for (size_t i = 0; i < launch->count; i++)
        roi_pool_check(&launch->calls[i]);
    return stream_run(&(struct driver){measure_bins, compute_bins}, NULL, launch, err);
}

static struct workload measure_columns(const struct share *whole)
{
    const int64_t *state = whole->call->out[1].shape.dims, *y = whole->call->out[0].shape.dims;
    double passes = (double)y[1] * (double)(y[3] + 3) + 2;
    return (struct workload){state[0] * state[1] * state[3],
                             .unit_cost = passes * (double)state[2] * ELEMENT_COST};
}

static void compute_columns(const struct share *share)
{
    linear_attention_columns(share->call, share->begin, share->end);
}

static enum status run_linear_attention(const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure_columns, compute_columns}, NULL, launch, err);
}

const struct kernel spread_kernels[] = {
    {"linear_attention", "columns", .run = run_linear_attention},
    {"roi_pool", "pixels", .run = run_roi_pool},
    {"sample", "pixels", .run = run_sample},
};

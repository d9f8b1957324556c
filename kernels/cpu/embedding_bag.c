/* embedding_bag.c: adds each row to the sums straight from the table. A unit is a whole call, so
 * the fault is always that of its first bad index. */
#include "kernels/cpu/block.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/stream.h"
#include "kernels/reference/reference.h"

/* Their sums stay in L1. */
#define PASS_COLUMNS 2048

struct bag_scratch {
    double sums[PASS_COLUMNS];
    float row[PASS_COLUMNS];
};

static struct workload measure(const struct share *whole)
{
    const struct tensor *in = whole->call->in;
    return workload_of_elements(1, in[0].shape.dims[1] * (in[1].shape.dims[1] + 1));
}

static void sum_columns(const struct share *share, int64_t first, int64_t count)
{
    const struct isa *isa = share->isa;
    const struct call *call = share->call;
    const struct tensor *table = &call->in[0];
    struct row indices = row_at(&call->in[1], 0), weights = row_at(call_input(call, 2), 0);
    struct bag_scratch *scratch = share->scratch;
    memset(scratch->sums, 0, (size_t)ROUND_UP(count, MAX_LANES) * sizeof *scratch->sums);

    for (int64_t i = 0; i < call->in[1].shape.dims[1]; i++) {
        int64_t index = row_load_int(&indices, i);
        if (!resolve_index(call, &index, table->shape.dims[0]))
            continue;

        struct row picked = row_at(table, index * table->strides[0]);
        const float *x = row_read(isa, &picked, first, count, scratch->row);
        if (weights.dtype != DT_NONE) {
            float weight = (float)row_load(&weights, i);
            isa->map(&(struct row_map){FN_COPY, scratch->row, x, NULL, weight}, count);
            x = scratch->row;
        }
        isa->accumulate(scratch->sums, x, 0, 1, count);
    }

    for (int64_t i = 0; i < count; i++)
        scratch->row[i] = (float)scratch->sums[i];
    struct row y = row_at(&call->out[0], 0);
    block_copy(isa, block_of_row(&y, first, count), block_of_floats(scratch->row, 1, count, count));
}

static void compute(const struct share *share)
{
    int64_t width = share->call->in[0].shape.dims[1];
    for (int64_t first = 0; first < width; first += PASS_COLUMNS)
        sum_columns(share, first, MIN(width - first, PASS_COLUMNS));
}

static enum status run(const struct launch *launch, struct error *err)
{
    const struct isa *isa = cpu_isa(launch->stream->device);
    return stream_run(&(struct driver){measure, compute}, isa, launch, err);
}

const struct kernel embedding_bag_kernel = {"embedding_bag", "rows",
                                            .accepts = accepts_narrow_floats, .run = run};

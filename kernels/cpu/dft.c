/* dft.c: spreads the transforms over the threads. A unit is a row, or all rows of a call if one
 * does not fit a thread's scratch memory. */
#include "kernels/reference/dft.h"

#include "kernels/cpu/drivers.h"
#include "kernels/cpu/stream.h"

/* For each byte that a row needs, in a product's multiply-adds. */
#define BYTE_COST 32.0

static int64_t count_rows(const struct call *call)
{
    struct shape rows = call->out[0].shape;
    rows.rank -= 2;
    return shape_elements(&rows);
}

static struct workload measure_tables(const struct share *whole)
{
    return (struct workload){1, .unit_cost = (double)dft_row_bytes(whole->call) * BYTE_COST};
}

static void fill_tables(const struct share *share)
{
    dft_fill_tables(share->call);
}

static struct workload measure_rows(const struct share *whole)
{
    int64_t rows = count_rows(whole->call);
    size_t row_bytes = dft_row_bytes(whole->call);
    double cost = (double)row_bytes * BYTE_COST;
    return row_bytes <= SCRATCH_BYTES ? (struct workload){rows, .unit_cost = cost}
                                      : (struct workload){1, .unit_cost = cost * (double)rows};
}

static void transform_rows(const struct share *share)
{
    if (dft_row_bytes(share->call) <= SCRATCH_BYTES)
        dft_transform_rows(share->call, share->begin, share->end, share->scratch);
    else
        dft_transform_rows(share->call, 0, count_rows(share->call), NULL);
}

static enum status run(const struct launch *launch, struct error *err)
{
    TRY(stream_run(&(struct driver){measure_tables, fill_tables}, NULL, launch, err));
    return stream_run(&(struct driver){measure_rows, transform_rows}, NULL, launch, err);
}

const struct kernel dft_kernel = {"dft", "rows", .run = run};

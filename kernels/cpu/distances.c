/* distances.c: squared distances, summed feature by feature for a run of points. A unit is a row.
 */
#include <string.h>

#include "kernels/classic.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/stream.h"

/* The width that every processor has. The exponentials that follow take about as long. */
typedef float quad __attribute__((vector_size(4 * sizeof(float))));
#define QUADS 8
#define RUN_POINTS (4 * QUADS)

#define DIFFERENCE_COST 6.0

static struct workload measure(const struct share *whole)
{
    const struct shape *points = &whole->call->in[1].shape;
    return (struct workload){shape_elements(&whole->call->out[0].shape) / points->dims[1],
                             .unit_cost = DIFFERENCE_COST * (double)shape_elements(points)};
}

static void sum_run(const struct row *x, const struct tensor *points, int64_t first, float *y)
{
    quad sums[QUADS] = {0};
    for (int64_t f = 0; f < points->shape.dims[0]; f++) {
        const float *run = (const float *)points->data + f * points->strides[0] + first;
        float feature = ((const float *)x->array)[x->offset + f * x->stride];
#pragma GCC unroll 8
        for (int64_t i = 0; i < QUADS; i++) {
            quad numbers;
            memcpy(&numbers, run + 4 * i, sizeof numbers);
            sums[i] += (feature - numbers) * (feature - numbers);
        }
    }
    memcpy(y + first, sums, sizeof sums);
}

static void compute(const struct share *share)
{
    struct walk walk;
    walk_rows(&walk, share->call);
    walk_seek(&walk, share->begin);

    /* The last run overlaps the one before it. */
    for (int64_t unit = share->begin; unit < share->end; unit++, walk_next(&walk))
        for (int64_t first = 0; first < walk.length; first += RUN_POINTS)
            sum_run(&walk.row[1], &share->call->in[1], MIN(first, walk.length - RUN_POINTS),
                    row_address(&walk.row[0], 0));
}

static bool accepts(const struct call *signature)
{
    const struct tensor *points = &signature->in[1], *y = &signature->out[0];
    return y->dtype == DT_F32 && points->shape.dims[1] >= RUN_POINTS && points->strides[1] == 1 &&
           y->strides[y->shape.rank - 1] == 1;
}

static enum status run(const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure, compute}, NULL, launch, err);
}

const struct kernel squared_distances_kernel = {"squared_distances", "runs", .accepts = accepts,
                                                .run = run};

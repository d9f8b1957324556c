/* softmax.c: softmax and its logarithm, in three passes over each row: for its maximum, its weights
 * and the result. A unit is a row. */
#include <math.h>

#include "kernels/cpu/block.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/stream.h"

/* A row that needs converting is converted once if it fits the scratch, and else in each pass. */
#define RUN_LENGTH ((int64_t)(512 * KIB / sizeof(float)))

/* Short rows go several at a time, but no more than stay in L1. */
#define BLOCK_ELEMENTS 2048

static struct workload measure(const struct share *whole)
{
    const struct shape *shape = &whole->call->out[0].shape;
    int64_t length = shape->dims[whole->call->attrs->axis];
    return (struct workload){shape_elements(shape) / length,
                             .unit_cost = 2 * ELEMENT_COST * (double)length};
}

static void scale_into(const struct isa *isa, struct block target, struct block weights,
                       double total)
{
    isa->map(&(struct row_map){FN_COPY, weights.data, weights.data, .factor = (float)(1 / total)},
             weights.columns);
    block_copy(isa, target, weights);
}

static void softmax_short(const struct isa *isa, struct block y, struct block x, float *scratch)
{
    struct block values = block_read(isa, x, scratch);
    struct block weights = block_stage(y, scratch);
    isa->softmax(&(struct softmax_rows){x.rows, x.columns, weights.data, values.data,
                                        weights.stride, values.stride});
    block_copy(isa, y, weights);
}

static float row_largest(const struct isa *isa, struct block x, float *scratch)
{
    float largest = -INFINITY;
    for (int64_t i = 0; i < x.columns; i += RUN_LENGTH) {
        struct block run = block_read(isa, block_part(x, 0, i, 1, RUN_LENGTH), scratch);
        largest = fmaxf(largest, isa->largest(run.data, run.columns));
    }
    return largest;
}

/* The weights are computed twice. Keeping them in y would round them, or cost a pass to memory. */
static void softmax_long(const struct isa *isa, struct block y, struct block x, float *scratch)
{
    float largest = row_largest(isa, x, scratch);
    double total = 0;
    for (int64_t i = 0; i < x.columns; i += RUN_LENGTH) {
        struct block run = block_read(isa, block_part(x, 0, i, 1, RUN_LENGTH), scratch);
        total += isa->exponentiate(scratch, run.data, largest, run.columns);
    }

    for (int64_t i = 0; i < x.columns; i += RUN_LENGTH) {
        struct block run = block_read(isa, block_part(x, 0, i, 1, RUN_LENGTH), scratch);
        struct block target = block_part(y, 0, i, 1, RUN_LENGTH);
        struct block weights = block_stage(target, scratch);
        isa->exponentiate(weights.data, run.data, largest, run.columns);
        scale_into(isa, target, weights, total);
    }
}

/* The sum of the weights but for one of the largest, which is 1 and would swallow the others. */
static double sum_of_the_rest(const struct isa *isa, struct block x, float largest, float *scratch)
{
    double rest = isfinite(largest) ? 0 : NAN;
    bool has_skipped = false;
    for (int64_t i = 0; i < x.columns; i += RUN_LENGTH) {
        struct block run = block_read(isa, block_part(x, 0, i, 1, RUN_LENGTH), scratch);
        const float *values = run.data;
        int64_t top = has_skipped ? run.columns : 0;
        while (top < run.columns && values[top] != largest)
            top++;

        rest += isa->exponentiate(scratch, values, largest, top);
        if (top++ < run.columns) {
            rest += isa->exponentiate(scratch + top, values + top, largest, run.columns - top);
            has_skipped = true;
        }
    }
    return rest;
}

static void log_softmax_row(const struct isa *isa, struct block y, struct block x, float *scratch)
{
    float largest = row_largest(isa, x, scratch);
    float log_sum = (float)log1p(sum_of_the_rest(isa, x, largest, scratch));

    for (int64_t i = 0; i < x.columns; i += RUN_LENGTH) {
        const float *values = block_read(isa, block_part(x, 0, i, 1, RUN_LENGTH), scratch).data;
        struct block target = block_part(y, 0, i, 1, RUN_LENGTH);
        struct block logs = block_stage(target, scratch);
        for (int64_t j = 0; j < logs.columns; j++)
            ((float *)logs.data)[j] = values[j] - largest - log_sum;
        block_copy(isa, target, logs);
    }
}

typedef void row_function(const struct isa *isa, struct block y, struct block x, float *scratch);

/* Hands over up to `most_rows` at a time, of those that are evenly spaced. */
static void compute_rows(const struct share *share, row_function *function, int64_t most_rows)
{
    struct tensor views[] = {share->call->out[0], share->call->in[0]};
    int axis = share->call->attrs->axis;
    int64_t length = views[0].shape.dims[axis];
    views[0].shape.dims[axis] = views[1].shape.dims[axis] = 1;

    struct walk walk;
    walk_elements(&walk, views, 2);
    walk_seek(&walk, share->begin / walk.length);

    for (int64_t unit = share->begin; unit < share->end;) {
        int64_t first = unit % walk.length;
        int64_t rows = MIN(MIN(walk.length - first, share->end - unit), most_rows);
        struct block blocks[2];
        for (int i = 0; i < 2; i++)
            blocks[i] = (struct block){row_address(&walk.row[i], first),
                                       views[i].dtype,
                                       rows,
                                       length,
                                       walk.row[i].stride,
                                       views[i].strides[axis]};
        function(share->isa, blocks[0], blocks[1], share->scratch);

        unit += rows;
        if (first + rows == walk.length)
            walk_next(&walk);
    }
}

static void compute(const struct share *share)
{
    int64_t length = share->call->out[0].shape.dims[share->call->attrs->axis];
    compute_rows(share, length <= RUN_LENGTH ? softmax_short : softmax_long,
                 DIV_CEIL(BLOCK_ELEMENTS, length));
}

static void compute_logs(const struct share *share)
{
    compute_rows(share, log_softmax_row, 1);
}

enum status softmax_run(const struct isa *isa, const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure, compute}, isa, launch, err);
}

enum status log_softmax_run(const struct isa *isa, const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure, compute_logs}, isa, launch, err);
}

/* softmax.c: softmax and its logarithm, in three passes over each row: for its maximum, its weights
 * and the result. A unit is a row. */
#include <math.h>

#include "kernels/cpu/block.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/stream.h"

/* A row that needs converting is converted once if it fits the scratch, and else in each pass. */
#define RUN_LENGTH ((int64_t)(SCRATCH_BYTES / sizeof(float)))

static struct workload measure(const struct share *whole)
{
    const struct shape *shape = &whole->call->out[0].shape;
    int64_t length = shape->dims[whole->call->attrs->axis];
    return (struct workload){shape_elements(shape) / length, 2 * ELEMENT_COST * (double)length};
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
    const float *values = block_read(isa, x, scratch).data;
    struct block weights = block_stage(y, scratch);
    float largest = isa->largest(values, x.columns);
    scale_into(isa, y, weights, isa->exponentiate(weights.data, values, largest, x.columns));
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

static void softmax_row(const struct isa *isa, struct block y, struct block x, float *scratch)
{
    (x.columns <= RUN_LENGTH ? softmax_short : softmax_long)(isa, y, x, scratch);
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

static void compute_rows(const struct share *share, row_function *function)
{
    struct tensor views[] = {share->call->out[0], share->call->in[0]};
    struct walk walk;
    walk_along(&walk, views, 2, share->call->attrs->axis);
    walk_seek(&walk, share->begin);

    for (int64_t unit = share->begin; unit < share->end; unit++, walk_next(&walk)) {
        struct block y = block_of_row(&walk.row[0], 0, walk.length);
        struct block x = block_of_row(&walk.row[1], 0, walk.length);
        function(share->isa, y, x, share->scratch);
    }
}

static void compute(const struct share *share)
{
    compute_rows(share, softmax_row);
}

static void compute_logs(const struct share *share)
{
    compute_rows(share, log_softmax_row);
}

enum status softmax_run(const struct isa *isa, const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure, compute}, isa, launch, err);
}

enum status log_softmax_run(const struct isa *isa, const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure, compute_logs}, isa, launch, err);
}

/* bucket_dims.c: states each size in a plan as a multiple of one of a few bucket dimensions.
 *
 * For an encoder those are the tokens, the texts and the pieces of a batch. Giving each bucket
 * dimension a capacity then fixes every address and every packed step's rows, as a recording needs.
 */
#include <stdlib.h>

#include "base/macros.h"
#include "graph/compiler/plan.h"

static int64_t common_divisor(int64_t a, int64_t b)
{
    return b == 0 ? a : common_divisor(b, a % b);
}

/* The greatest constant that divides the dim for all values of the symbols. */
static int64_t factor_of(const struct dim *dim)
{
    if (dim->kind != DIM_POLYNOMIAL)
        return dim_is_constant(dim) ? dim->low : 1;

    int64_t factor = 0;
    for (size_t i = 0; i < dim->term_count; i++)
        factor = common_divisor(llabs(MAX(dim->terms[i].coefficient, -INT64_MAX)), factor);
    return factor;
}

/* Adds a bucket dimension if need be. False if there are too many. */
static bool express(struct plan *plan, struct dim_table *dims, const struct dim *size,
                    struct multiple *out)
{
    *out = (struct multiple){.factor = factor_of(size)};
    if (out->factor == 0)
        return true;

    const struct dim *bucket_dim = dim_div_exact(dims, size, dim_constant(dims, out->factor));
    while (out->bucket_dim < plan->bucket_dim_count &&
           plan->bucket_dims[out->bucket_dim] != bucket_dim)
        out->bucket_dim++;
    if (!bucket_dim || out->bucket_dim == MAX_BUCKET_DIMS)
        return false;

    plan->bucket_dims[out->bucket_dim] = bucket_dim;
    plan->bucket_dim_count = MAX(plan->bucket_dim_count, out->bucket_dim + 1);
    return true;
}

/* False unless they all come in a row. */
static bool find_device_steps(struct plan *plan)
{
    size_t count = 0;
    for (size_t i = 0; i < plan->step_count; i++) {
        if (plan->steps[i]->device->is_host)
            continue;
        if (count++ == 0)
            plan->first_device_step = i;
        plan->end_device_step = i + 1;
    }
    return count == plan->end_device_step - plan->first_device_step;
}

/* The rows of most packed steps, by a majority vote. NULL if no step is packed. */
static const struct dim *usual_rows(const struct plan *plan)
{
    const struct dim *leader = NULL;
    size_t lead = 0;
    for (size_t i = plan->first_device_step; i < plan->end_device_step; i++) {
        const struct step *step = plan->steps[i];
        if (step->row_axes == 0)
            continue;
        if (lead == 0)
            leader = step->rows;
        lead = step->rows == leader ? lead + 1 : lead - 1;
    }
    return leader;
}

/* Room for more rows is room in the operand's buffer. */
static bool grows_with_rows(const struct operand *operand, struct multiple rows)
{
    return !operand->buffer || operand->layout != LAYOUT_PACKED ||
           operand->buffer->bucketed.factor == 0 ||
           operand->buffer->bucketed.bucket_dim == rows.bucket_dim;
}

/* A plugin's kernel is not: it may do on the host, for each call, what a replay would leave out. */
static bool is_devices_own(const struct step *step)
{
    for (size_t i = 0; i < step->device->kernel_count; i++)
        if (step->kernel == &step->device->kernels[i])
            return true;
    return step->kind != STEP_KERNEL;
}

static bool bucket_step(struct plan *plan, struct dim_table *dims, struct step *step)
{
    if (!is_devices_own(step))
        return false;
    if (step->row_axes == 0)
        return true;

    bool is_bucketed = express(plan, dims, step->rows, &step->bucketed_rows);
    for (int i = 0; i < step_operand_count(step); i++)
        is_bucketed &= grows_with_rows(&step->in[i], step->bucketed_rows);
    return is_bucketed;
}

static bool bucket_all(struct plan *plan, struct dim_table *dims)
{
    const struct dim *rows = find_device_steps(plan) ? usual_rows(plan) : NULL;
    if (!rows || !express(plan, dims, rows, &(struct multiple){0}) || plan->bucket_dim_count == 0)
        return false;

    for (size_t i = 0; i < plan->buffer_count; i++) {
        struct plan_buffer *buffer = plan->buffers[i];
        if (buffer->kind == BUFFER_SCRATCH &&
            !express(plan, dims, buffer->elements, &buffer->bucketed))
            return false;
    }

    for (size_t i = plan->first_device_step; i < plan->end_device_step; i++)
        if (!bucket_step(plan, dims, plan->steps[i]))
            return false;
    return !dims->failed;
}

void plan_find_bucket_dims(struct plan *plan, struct dim_table *dims)
{
    bool has_late_sizes = plan->segments[plan->segment_count - 1].number > 0;
    if (plan->device->ops->replay && !has_late_sizes && !bucket_all(plan, dims))
        plan->bucket_dim_count = 0;
}

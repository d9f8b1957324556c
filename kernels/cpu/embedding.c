/* embedding.c: rows go from the table to the output in one pass. A unit is a whole call, so the
 * fault is always that of its first bad index. */
#include "kernels/cpu/block.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/norm_rows.h"
#include "kernels/reference/reference.h"

static bool accepts(const struct call *signature)
{
    int64_t width = signature->in[0].shape.dims[1];
    return accepts_narrow_floats(signature) && norm_rows_fit(width);
}

/* A gather of whole rows is an embedding with no addend and no norm. The reference moves rows as
 * fast, but is slow to widen them. */
static bool accepts_gather(const struct call *signature)
{
    const struct tensor *table = &signature->in[0];
    return table->dtype != signature->out[0].dtype && table->shape.rank == 2 &&
           signature->attrs->axis == 0 && accepts(signature);
}

static struct workload measure(const struct share *whole)
{
    return workload_of_elements(1, shape_elements(&whole->call->out[0].shape));
}

static void compute(const struct share *share)
{
    const struct isa *isa = share->isa;
    struct norm_rows *scratch = share->scratch;
    struct embedding_walk at;
    embedding_walk_start(&at, share->call);

    int64_t width = at.walk.length;
    const float *scale = row_read(isa, &at.scale, 0, width, scratch->scale);
    const float *bias = row_read(isa, &at.bias, 0, width, scratch->bias);
    float epsilon = (float)share->call->attrs->norm.epsilon;

    for (; at.walk.left > 0; walk_next(&at.walk)) {
        struct row picked = embedding_pick(&at, share->call);
        const float *x = picked.dtype != DT_NONE
                             ? row_read(isa, &picked, 0, width, scratch->x)
                             : memset(scratch->x, 0, (size_t)width * sizeof(float));
        const float *addend = row_read(isa, &at.walk.row[2], 0, width, scratch->residual);

        struct block target = block_of_row(&at.walk.row[0], 0, width);
        struct block y = block_stage(target, scratch->x);
        if (tensor_is_present(call_input(share->call, 3)))
            isa->normalize(&(struct row_norm){y.data, x, addend, scale, bias, epsilon}, width);
        else
            isa->map(&(struct row_map){FN_COPY, y.data, x, addend, 1}, width);
        block_copy(isa, target, y);
    }
}

static enum status run(const struct launch *launch, struct error *err)
{
    const struct isa *isa = cpu_isa(launch->stream->device);
    return stream_run(&(struct driver){measure, compute}, isa, launch, err);
}

const struct kernel embedding_kernel = {"embedding", "rows", .accepts = accepts, .run = run};
const struct kernel widening_gather_kernel = {"gather", "widening", .accepts = accepts_gather,
                                              .run = run};

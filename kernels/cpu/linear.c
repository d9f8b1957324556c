/* linear.c: products with a weight that is packed once, at load. */
#include <stdlib.h>

#include "base/memory.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/gemm.h"

/* One allocation: the packed weight, the bias, and last this, so that the weight is aligned. */
struct linear {
    struct block weight;
    struct row bias;
};

enum status linear_prepare(const struct isa *isa, const struct call *signature, void **state,
                           struct error *err)
{
    struct block weight = block_of_tensor(&signature->in[1], 0);
    size_t weight_bytes = ROUND_UP(gemm_packed_bytes(&weight), CACHE_LINE_BYTES);
    size_t bias_bytes = ROUND_UP((size_t)weight.columns * sizeof(float), CACHE_LINE_BYTES);

    char *memory = memory_alloc(weight_bytes + bias_bytes + sizeof(struct linear));
    if (!memory)
        return fail_no_memory(err);

    struct linear *linear = (struct linear *)(memory + weight_bytes + bias_bytes);
    *linear = (struct linear){.weight = weight};
    linear->weight.data = memory;
    gemm_pack(isa, memory, &weight);

    if (tensor_is_present(&signature->in[2])) {
        struct row bias = row_at(&signature->in[2], 0);
        linear->bias = (struct row){memory + weight_bytes, DT_F32, 0, 1};
        block_copy(isa, block_of_row(&linear->bias, 0, weight.columns),
                   block_of_row(&bias, 0, weight.columns));
    }
    *state = linear;
    return ST_OK;
}

void linear_release(struct device *device, void *state)
{
    (void)device;
    free(((struct linear *)state)->weight.data);
}

/* Walks y and x as matrices: each "row" of the walk is a run of rows that are evenly spaced. */
static void walk_matrices(struct walk *walk, const struct call *call)
{
    struct tensor views[] = {call->out[0], call->in[0]};
    views[0].shape.rank--;
    walk_elements(walk, views, 2);
}

static struct block matrix_of(const struct walk *walk, int view, const struct tensor *tensor)
{
    int last = tensor->shape.rank - 1;
    return (struct block){
        row_address(&walk->row[view], 0), tensor->dtype,          walk->length,
        tensor->shape.dims[last],         walk->row[view].stride, tensor->strides[last]};
}

static struct gemm describe(const struct share *share, int64_t position)
{
    const struct linear *linear = share->state;
    const struct call *call = share->call;

    struct walk walk;
    walk_matrices(&walk, call);
    walk_seek(&walk, position);
    return (struct gemm){matrix_of(&walk, 1, &call->in[0]),  linear->weight,
                         matrix_of(&walk, 0, &call->out[0]), linear->bias,
                         call->attrs->product.activation,    .is_packed = true};
}

static struct workload measure(const struct share *whole)
{
    const struct block *weight = &((const struct linear *)whole->state)->weight;
    struct walk walk;
    walk_matrices(&walk, whole->call);

    struct workload load = gemm_measure(whole->isa, walk.length, weight->rows, weight->columns);
    load.units *= walk.rows;
    return load;
}

static void compute(const struct share *share)
{
    gemm_compute(share, describe);
}

enum status linear_run(const struct isa *isa, const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure, compute}, isa, launch, err);
}

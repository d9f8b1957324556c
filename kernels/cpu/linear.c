/* linear.c: products with a weight that is packed once, at load. */
#include <stdlib.h>

#include "base/memory.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/gemm.h"

/* One allocation: the weight unless it is packed in place, the bias, any pairing's arrays, and last
 * this, so that the weight is aligned. */
struct linear {
    void *memory;
    struct block weight;
    struct row bias;
    struct pairing pairing;
    bool is_paired;
};

enum packing {
    MAY_PAIR = 1 << 0,
    IN_PLACE = 1 << 1,
};

static enum status create(const struct isa *isa, const struct call *signature, unsigned packing,
                          void **state, struct error *err)
{
    struct block weight = block_of_tensor(&signature->in[1], 0);
    bool may_pair = packing & MAY_PAIR;
    bool is_in_place = packing & IN_PLACE && gemm_can_pack_in_place(&weight);

    size_t bias_at = is_in_place ? 0 : ROUND_UP(gemm_packed_bytes(&weight), CACHE_LINE_BYTES);
    size_t pairing_at =
        bias_at + ROUND_UP((size_t)weight.columns * sizeof(float), CACHE_LINE_BYTES);
    size_t linear_at = pairing_at + (may_pair ? pairing_bytes(isa, &weight) : 0);

    char *memory = memory_alloc(linear_at + sizeof(struct linear));
    if (!memory || (is_in_place && !gemm_pack_in_place(isa, &weight))) {
        free(memory);
        return fail_no_memory(err);
    }

    struct linear *linear = (struct linear *)(memory + linear_at);
    *linear = (struct linear){
        memory, weight, .bias = row_widened(isa, &signature->in[2], (float *)(memory + bias_at))};
    if (!is_in_place) {
        linear->weight.data = memory;
        gemm_pack(isa, &linear->weight, 0, weight);
    }
    linear->is_paired =
        may_pair && pairing_init(&linear->pairing, isa, &linear->weight, memory + pairing_at);

    *state = linear;
    return ST_OK;
}

enum status linear_prepare(const struct isa *isa, const struct call *signature, void **state,
                           struct error *err)
{
    return create(isa, signature, 0, state, err);
}

enum status linear_in_place_prepare(const struct isa *isa, const struct call *signature,
                                    void **state, struct error *err)
{
    return create(isa, signature, IN_PLACE, state, err);
}

bool paired_linear_accepts(const struct call *signature)
{
    struct block weight = block_of_tensor(&signature->in[1], 0);
    const struct tensor *x = &signature->in[0];
    return x->dtype == DT_F32 && pairing_suits(&weight) && x->strides[x->shape.rank - 1] == 1;
}

enum status paired_linear_prepare(const struct isa *isa, const struct call *signature, void **state,
                                  struct error *err)
{
    return create(isa, signature, MAY_PAIR, state, err);
}

enum status paired_linear_in_place_prepare(const struct isa *isa, const struct call *signature,
                                           void **state, struct error *err)
{
    return create(isa, signature, MAY_PAIR | IN_PLACE, state, err);
}

void linear_release(struct device *device, void *state)
{
    (void)device;
    free(((struct linear *)state)->memory);
}

static const struct pairing *pairing_of(const struct linear *linear)
{
    return linear->is_paired ? &linear->pairing : NULL;
}

static void walk_call(struct walk *walk, const struct call *call)
{
    walk_matrices(walk, (struct tensor[]){call->out[0], call->in[0]}, 2);
}

static struct cpu_gemm describe(const struct share *share, int64_t position)
{
    const struct linear *linear = share->state;
    const struct call *call = share->call;

    struct walk walk;
    walk_call(&walk, call);
    walk_seek(&walk, position);
    return (struct cpu_gemm){walk_matrix(&walk, 1, &call->in[0]),  linear->weight,
                             walk_matrix(&walk, 0, &call->out[0]), linear->bias,
                             call->attrs->product.activation,      .is_packed = true,
                             .pairing = pairing_of(linear)};
}

static struct workload measure(const struct share *whole)
{
    const struct linear *linear = whole->state;
    struct walk walk;
    walk_call(&walk, whole->call);

    struct workload load = gemm_measure(whole, walk.length, &linear->weight, pairing_of(linear));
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

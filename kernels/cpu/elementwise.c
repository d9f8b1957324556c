/* elementwise.c: the common functions of narrow floats, a run at a time. A unit is an element. */
#include "kernels/cpu/block.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/stream.h"

/* Both staged operands stay in L1. */
#define RUN_LENGTH 2048

struct scratch {
    float a[RUN_LENGTH], b[RUN_LENGTH];
};

bool elementwise_accepts(const struct call *signature)
{
    enum dtype from = signature->in[0].dtype;
    if (!accepts_narrow_floats(signature) || !dtype_is_float(from) || from == DT_F64)
        return false;

    for (size_t i = 0; i < COUNT_OF(mapped_functions); i++)
        if (signature->attrs->function == mapped_functions[i])
            return true;
    return false;
}

static struct workload measure(const struct share *whole)
{
    return (struct workload){shape_elements(&whole->call->out[0].shape), ELEMENT_COST};
}

static void compute_run(const struct share *share, const struct walk *walk, int64_t first,
                        int64_t length)
{
    const struct isa *isa = share->isa;
    struct scratch *scratch = share->scratch;
    enum function function = share->call->attrs->function;
    struct block target = block_of_row(&walk->row[0], first, length);
    struct block a = block_of_row(&walk->row[1], first, length);

    if (function == FN_COPY) {
        block_copy(isa, target, a.dtype == target.dtype ? a : block_read(isa, a, scratch->a));
        return;
    }

    struct block y = block_stage(target, scratch->a);
    isa->map(&(struct row_map){function, y.data, block_read(isa, a, scratch->a).data,
                               row_read(isa, &walk->row[2], first, length, scratch->b), 1},
             length);
    block_copy(isa, target, y);
}

static void compute(const struct share *share)
{
    const struct call *call = share->call;
    int inputs = function_table[call->attrs->function].inputs;
    struct tensor views[WALK_MAX_VIEWS] = {call->out[0]};
    for (int i = 0; i < inputs; i++)
        views[1 + i] = tensor_broadcast(&call->in[i], &call->out[0].shape);

    struct walk walk;
    walk_elements(&walk, views, 1 + inputs);
    walk_seek(&walk, share->begin / walk.length);

    int64_t first = share->begin % walk.length;
    for (int64_t left = share->end - share->begin; left > 0;) {
        int64_t length = MIN(MIN(walk.length - first, left), RUN_LENGTH);
        compute_run(share, &walk, first, length);

        left -= length;
        first += length;
        if (first == walk.length) {
            first = 0;
            walk_next(&walk);
        }
    }
}

enum status elementwise_run(const struct isa *isa, const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure, compute}, isa, launch, err);
}

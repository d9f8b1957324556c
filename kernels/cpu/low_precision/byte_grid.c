/* byte_grid.c: one pass over x for both ends of its range. A unit is a run of elements. */
#include <stdatomic.h>

#include "kernels/cpu/low_precision/int8_isa.h"
#include "kernels/quantized.h"

#define RUN_LENGTH 4096

/* How far x reaches below 0 and above, as the bits of floats. Those are in order, with NaN last. */
struct reach {
    _Atomic uint32_t below, above;
};

struct grid_search {
    const struct int8_isa *int8;
    struct reach *reach;
};

static void extend(_Atomic uint32_t *reach, float end)
{
    uint32_t bits;
    memcpy(&bits, &(float){fabsf(end)}, sizeof bits);
    uint32_t known = *reach;
    while (bits > known && !atomic_compare_exchange_weak(reach, &known, bits)) {
    }
}

static float float_of(uint32_t bits)
{
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

static struct workload measure(const struct share *whole)
{
    struct walk walk;
    walk_elements(&walk, whole->call->in, 1);
    return workload_of_elements(walk.rows * DIV_CEIL(walk.length, RUN_LENGTH),
                                walk.rows * walk.length);
}

static void compute(const struct share *share)
{
    const struct grid_search *search = share->state;
    struct walk walk;
    walk_elements(&walk, share->call->in, 1);
    int64_t runs = DIV_CEIL(walk.length, RUN_LENGTH);

    for (int64_t unit = share->begin; unit < share->end; unit++) {
        walk_seek(&walk, unit / runs);
        int64_t first = unit % runs * RUN_LENGTH;
        int64_t length = MIN(walk.length - first, RUN_LENGTH);
        const float *x = row_read(share->isa, &walk.row[0], first, length, share->scratch);

        struct bounds range = search->int8->find_range(x, length);
        extend(&search->reach->below, range.low);
        extend(&search->reach->above, range.high);
    }
}

void byte_grid_run(const struct int8_isa *int8, const struct launch *launch)
{
    for (size_t i = 0; i < launch->count; i++) {
        if (launch->is_abandoned && launch->is_abandoned(launch, i))
            continue;

        const struct call *call = &launch->calls[i];
        struct launch one = {launch->stream, .calls = call, .count = 1, .yield = launch->yield};
        struct reach reach = {0};
        if (shape_elements(&call->in[0].shape) > 0)
            stream_run_with(&(struct driver){measure, compute}, cpu_isa(launch->stream->device),
                            &one, &(struct grid_search){int8, &reach});
        byte_grid_store(&call->out[0], -float_of(reach.below), float_of(reach.above));
    }
}

/* layer_norm.c: rows of a fixed width, which stay in the cache between passes. A unit is a row. */
#include "kernels/cpu/block.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/norm_rows.h"

bool layer_norm_accepts(const struct call *signature)
{
    int64_t width = signature->in[1].shape.dims[0];
    return accepts_narrow_floats(signature) && norm_rows_fit(width);
}

static struct workload measure(const struct share *whole)
{
    int64_t width = whole->call->in[1].shape.dims[0];
    return (struct workload){shape_elements(&whole->call->out[0].shape) / width,
                             .unit_cost = ELEMENT_COST * (double)width};
}

static void compute(const struct share *share)
{
    const struct isa *isa = share->isa;
    const struct call *call = share->call;
    struct norm_rows *scratch = share->scratch;

    struct tensor views[] = {call->out[0], call->in[0], call->in[3]};
    struct walk walk;
    walk_along(&walk, views, 3, views[0].shape.rank - 1);
    walk_seek(&walk, share->begin);

    struct row scale = row_at(&call->in[1], 0);
    struct row bias = row_at(&call->in[2], 0);
    struct row_norm norm = {.scale = row_read(isa, &scale, 0, walk.length, scratch->scale),
                            .bias = row_read(isa, &bias, 0, walk.length, scratch->bias),
                            .epsilon = (float)call->attrs->norm.epsilon};

    for (int64_t unit = share->begin; unit < share->end; unit++, walk_next(&walk)) {
        struct block target = block_of_row(&walk.row[0], 0, walk.length);
        struct block y = block_stage(target, scratch->x);
        norm.y = y.data;
        norm.x = row_read(isa, &walk.row[1], 0, walk.length, scratch->x);
        norm.residual = row_read(isa, &walk.row[2], 0, walk.length, scratch->residual);
        isa->normalize(&norm, walk.length);
        block_copy(isa, target, y);
    }
}

enum status layer_norm_run(const struct isa *isa, const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure, compute}, isa, launch, err);
}

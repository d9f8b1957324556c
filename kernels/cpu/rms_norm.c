/* rms_norm.c: rows of a fixed width, which stay in the cache between passes. A unit is a row. */
#include "kernels/cpu/block.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/norm_rows.h"

static struct workload measure(const struct share *whole)
{
    int64_t elements = shape_elements(&whole->call->out[0].shape);
    return workload_of_elements(elements / whole->call->in[1].shape.dims[0], elements);
}

static void compute(const struct share *share)
{
    const struct isa *isa = share->isa;
    const struct call *call = share->call;
    struct norm_rows *scratch = share->scratch;

    struct tensor views[] = {call->out[0], call->in[0]};
    struct walk walk;
    walk_along(&walk, views, 2, views[0].shape.rank - 1);
    walk_seek(&walk, share->begin);

    struct row scale = row_at(&call->in[1], 0);
    struct row_norm norm = {.scale = row_read(isa, &scale, 0, walk.length, scratch->scale),
                            .epsilon = (float)call->attrs->norm.epsilon};

    for (int64_t unit = share->begin; unit < share->end; unit++, walk_next(&walk)) {
        struct block target = block_of_row(&walk.row[0], 0, walk.length);
        struct block y = block_stage(target, scratch->x);
        norm.y = y.data;
        norm.x = row_read(isa, &walk.row[1], 0, walk.length, scratch->x);
        isa->normalize_rms(&norm, walk.length);
        block_copy(isa, target, y);
    }
}

enum status rms_norm_run(const struct isa *isa, const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure, compute}, isa, launch, err);
}

/* concat.c: copies each input to its place, in any type. A unit is a tile of one of them. */
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/stream.h"
#include "kernels/cpu/tiles.h"

/* Cuts an input and its place in y, which starts at `*filled` along the axis, and moves that on. */
static void cut_input(struct tiles *tiles, const struct call *call, int input, int64_t *filled)
{
    struct tensor views[] = {call->out[0], call->in[input]};
    int axis = call->attrs->axis;
    int64_t before = *filled;
    *filled += views[1].shape.dims[axis];

    tiles->count = 0;
    if (shape_elements(&views[1].shape) == 0)
        return;

    struct row places = {views[0].data, views[0].dtype, 0, views[0].strides[axis]};
    views[0].data = row_address(&places, before);
    views[0].shape = views[1].shape;
    tiles_init(tiles, views, 2);
}

static struct workload measure(const struct share *whole)
{
    int64_t units = 0, filled = 0;
    for (int i = 0; i < whole->call->in_count; i++) {
        struct tiles tiles;
        cut_input(&tiles, whole->call, i, &filled);
        units += tiles.count;
    }
    return workload_of_elements(units, shape_elements(&whole->call->out[0].shape));
}

static void compute(const struct share *share)
{
    int64_t first = 0; /* the input's first unit */
    int64_t filled = 0;
    for (int i = 0; i < share->call->in_count && first < share->end; i++) {
        struct tiles tiles;
        cut_input(&tiles, share->call, i, &filled);
        int64_t begin = MAX(share->begin - first, 0);
        int64_t end = MIN(share->end - first, tiles.count);
        first += tiles.count;

        if (begin < end)
            tiles_seek(&tiles, begin);
        for (int64_t tile = begin; tile < end; tile++, tiles_next(&tiles))
            block_copy(share->isa, tiles_block(&tiles, 0), tiles_block(&tiles, 1));
    }
}

enum status concat_run(const struct isa *isa, const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure, compute}, isa, launch, err);
}

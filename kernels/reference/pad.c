/* pad.c: fills y a row at a time, from the row of x that belongs there. */
#include "base/macros.h"
#include "kernels/reference/reference.h"

#define OUTSIDE (-1)

static int64_t wrap(int64_t position, int64_t period)
{
    return (position % period + period) % period;
}

/* The position in [0, size) that stands for `position`, or OUTSIDE. */
static int64_t source_of(enum pad_mode mode, int64_t position, int64_t size)
{
    if (position >= 0 && position < size)
        return position;
    if (mode == PAD_CONSTANT)
        return OUTSIDE;
    if (mode == PAD_WRAP)
        return wrap(position, size);
    if (mode == PAD_EDGE || size == 1)
        return position < 0 ? 0 : size - 1;

    position = wrap(position, 2 * (size - 1));
    return MIN(position, 2 * (size - 1) - position);
}

/* Finds the row of x for the `number`th row of y. False if that is all fill. */
static bool find_row(const struct call *call, int64_t number, struct row *row)
{
    const struct tensor *x = &call->in[0];
    const int64_t *dims = call->out[0].shape.dims;
    struct row before = row_at(&call->in[2], 0);

    *row = row_at(x, 0);
    for (int axis = x->shape.rank - 2; axis >= 0; number /= dims[axis--]) {
        int64_t position = number % dims[axis] - row_load_int(&before, axis);
        int64_t source = source_of(call->attrs->pad.mode, position, x->shape.dims[axis]);
        if (source == OUTSIDE)
            return false;
        row->offset += source * x->strides[axis];
    }
    return true;
}

static struct row row_from(struct row row, int64_t first)
{
    row.offset += first * row.stride;
    return row;
}

void reference_pad(const struct call *call)
{
    int last = call->in[0].shape.rank - 1;
    int64_t size = call->in[0].shape.dims[last];
    struct row fill = row_at(&call->in[1], 0);
    struct row befores = row_at(&call->in[2], 0);
    int64_t before = row_load_int(&befores, last);

    struct walk walk;
    for (walk_along(&walk, call->out, 1, last); walk.left > 0; walk_next(&walk)) {
        struct row x;
        if (!find_row(call, walk.rows - walk.left, &x)) {
            row_move(&walk.row[0], &fill, walk.length);
            continue;
        }

        for (int64_t i = 0, run; i < walk.length; i += run) {
            int64_t source = source_of(call->attrs->pad.mode, i - before, size);
            bool is_inside = source != OUTSIDE && source == i - before;
            struct row from = source == OUTSIDE ? fill : row_from(x, source);
            struct row to = row_from(walk.row[0], i);

            run = is_inside ? MIN(size - source, walk.length - i) : 1;
            row_move(&to, &from, run);
        }
    }
}

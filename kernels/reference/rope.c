/* rope.c: a head at a time. It reads a pair before it writes it. */
#include "kernels/reference/reference.h"

/* The angles as if each head had its own. */
static struct tensor for_each_head(const struct tensor *angles)
{
    struct tensor view = *angles;
    int last = view.shape.rank++;
    view.strides[last] = view.strides[last - 1];
    view.strides[last - 1] = 0;
    return view;
}

void reference_rope(const struct call *call)
{
    struct tensor views[] = {call->out[0], call->in[0], for_each_head(&call->in[1]),
                             for_each_head(&call->in[2])};
    int last = views[0].shape.rank - 1;
    int64_t pairs = call->in[1].shape.dims[last - 1];
    bool is_interleaved = call->attrs->rope.is_interleaved;

    struct walk walk;
    for (walk_along(&walk, views, 4, last); walk.left > 0; walk_next(&walk)) {
        const struct row *y = &walk.row[0], *x = &walk.row[1];
        for (int64_t i = 0; i < pairs; i++) {
            int64_t first = is_interleaved ? 2 * i : i;
            int64_t second = first + (is_interleaved ? 1 : pairs);
            double a = row_load(x, first), b = row_load(x, second);
            double cosine = row_load(&walk.row[2], i), sine = row_load(&walk.row[3], i);
            row_store(y, first, a * cosine - b * sine);
            row_store(y, second, b * cosine + a * sine);
        }
        for (int64_t i = 2 * pairs; i < walk.length; i++)
            row_store(y, i, row_load(x, i));
    }
}

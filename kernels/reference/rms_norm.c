/* rms_norm.c: a row at a time. It last reads an element as it writes it. */
#include <math.h>

#include "kernels/reference/reference.h"

void reference_rms_norm(const struct call *call)
{
    struct tensor views[] = {call->out[0], call->in[0]};
    struct row scale = row_at(&call->in[1], 0);

    struct walk walk;
    for (walk_along(&walk, views, 2, views[0].shape.rank - 1); walk.left > 0; walk_next(&walk)) {
        const struct row *y = &walk.row[0], *x = &walk.row[1];
        double squares = 0;
        for (int64_t i = 0; i < walk.length; i++)
            squares += row_load(x, i) * row_load(x, i);

        double root = sqrt(squares / (double)walk.length + call->attrs->norm.epsilon);
        for (int64_t i = 0; i < walk.length; i++)
            row_store(y, i, row_load(x, i) / root * row_load(&scale, i));
    }
}

#include "kernels/reference/reference.h"

void reference_bit_cast(const struct call *call)
{
    struct tensor views[] = {call->out[0], call->in[0]};

    struct walk walk;
    for (walk_elements(&walk, views, 2); walk.left > 0; walk_next(&walk))
        row_move(&walk.row[0], &walk.row[1], walk.length);
}

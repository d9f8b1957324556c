/* call_draft.h: a call that holds its own operands, for code that makes calls by hand.
 *
 * A `struct call` only points to its operands. A draft can be copied, changed and returned. */
#pragma once

#include "base/macros.h"
#include "kernels/kernel.h"

struct call_draft {
    const union op_attrs *attrs;
    struct tensor in[8], out[3];
    struct fault *fault;
};

static inline int count_operands(const struct tensor *operands, int room)
{
    while (room > 0 && !tensor_is_present(&operands[room - 1]))
        room--;
    return room;
}

/* It points into the draft. */
static inline struct call call_of(const struct call_draft *draft)
{
    return (struct call){
        .attrs = draft->attrs,
        .in = draft->in,
        .out = draft->out,
        .in_count = count_operands(draft->in, COUNT_OF(draft->in)),
        .out_count = count_operands(draft->out, COUNT_OF(draft->out)),
        .fault = draft->fault,
    };
}

/* The same as a pointer, which lasts until the end of the block. */
#define CALL_OF(draft) ((const struct call[]){call_of(draft)})

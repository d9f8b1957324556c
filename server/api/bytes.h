/* bytes.h: the Open Inference Protocol's binary form of a BYTES tensor, in which each element has
 * its length before it, as a little-endian u32. */
#pragma once

#include "base/arena.h"
#include "base/tensor.h"
#include "base/text.h"

/* `packed` must hold exactly the elements of the checked shape. They point into it. */
MUST_CHECK enum status bytes_unpack(struct text packed, const struct shape *shape,
                                    struct arena *arena, struct tensor *out, struct error *err);

/* classify.h: Triton's classification extension. Any thread may call it. */
#pragma once

#include "models/binding.h"
#include "server/catalog/served.h"

/* Replaces each output that the request wants classes of with BYTES, "VALUE:INDEX[:LABEL]", best
 * first: [batch,N] if the output has a batch axis, and else [N]. */
MUST_CHECK enum status classify_outputs(const struct served_model *served,
                                        const struct request *request, struct binding *binding,
                                        struct arena *arena, struct error *err);

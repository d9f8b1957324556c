/* distances.h: DeBERTa's embeddings of the distance from a key to a query.
 *
 * Each layer projects them as it does the tokens. That depends on no text, so it is done at load.
 * Failures go to the graph. */
#pragma once

#include "models/checkpoint/architecture.h"

struct distances {
    struct value *rows;       /* as relative_attention takes them */
    struct value *embeddings; /* [R,width], of only those distances that a text can have */
};

/* `table` is rel_embeddings, after its norm. */
struct distances distances_read(struct network *network, struct value *table);

/* Projects them by the layer NAME, into a table [heads,R,D]. */
struct value *distances_project(struct network *network, const struct distances *distances,
                                const char *name);

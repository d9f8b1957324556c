/* distances.h: attention's bias for how far a key is from its query, as T5 and MPNet learn it.
 *
 * The table NAME.weight has a row for each bucket of distances, and a column for each head. Half of
 * a direction's buckets hold one distance each. The rest widen on a log scale up to `farthest`. */
#pragma once

#include "models/checkpoint/architecture.h"

struct distance_buckets {
    int64_t count;    /* at least 4 */
    int64_t farthest; /* more than half of that */
};

/* The bias [heads,S,S] of a whole text. Half of the buckets are for keys after the query. */
struct value *distance_bias(struct network *network, const char *name,
                            struct distance_buckets buckets);

/* The bias [heads,distances] that paged attention takes, where no key comes after its query. */
struct value *past_distance_bias(struct network *network, const char *name,
                                 struct distance_buckets buckets);

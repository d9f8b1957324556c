/* cost.h: how much a node computes.
 *
 * Flops count the arithmetic, and size a batch. They say little about time where an op is not a
 * large product: attention with heads of 1 spends it all on exponentials. So what --max-item-flops
 * bounds is the cost: the flops that a large product would get through in the same time. */
#pragma once

#include "graph/ir/op.h"

const struct dim *node_flops(struct dim_table *dims, const struct node *node);
const struct dim *node_cost(struct dim_table *dims, const struct node *node,
                            const struct kernel *kernel);

/* The most keys that attention scores for one query, or INT64_MAX if it has no window. */
int64_t attention_reach(const struct attention_attrs *attrs);

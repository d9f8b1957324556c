/* paged.h: the ops that use a key/value cache. kernels/ops.h defines them. */
#pragma once

#include "graph/ir/op.h"

extern const struct op op_cache_write, op_paged_attention;

/* Returns the cache as it is afterwards. */
struct value *build_cache_write(struct graph *graph, struct value *cache, struct value *k,
                                struct value *v, struct value *slots, int64_t layer);

/* The bias may be NULL. */
struct value *build_paged_attention(struct graph *graph, struct value *q, struct value *cache,
                                    struct value *pages, struct value *positions,
                                    struct value *bias, struct paged_attrs attrs);

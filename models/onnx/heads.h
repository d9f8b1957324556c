/* heads.h: the pieces that ONNX's attention and ONNX Runtime's have in common. */
#pragma once

#include "models/onnx/import.h"

/* [B,S,H*D] as [B,H,S,D], and back. Any other rank is left for the attention op to refuse. */
struct value *split_heads(struct graph *graph, struct value *x, int64_t heads);
struct value *join_heads(struct graph *graph, struct value *x);

/* One attention layer. All operands have their heads split. */
struct heads {
    struct value *q, *k, *v;
    struct value *bias;           /* may be NULL */
    struct value *first_query;    /* INT64: its position among the keys; NULL for 0 */
    bool ends_together;           /* the last query stands at the last key */
    bool last_query_sees_all;     /* in spite of a causal mask, and wherever it stands */
    struct attention_attrs attrs; /* whose `causal` is none or top left, before first_query */
};

/* Adds `hidden` to the bias where `is_visible` does not hold. At -inf, nothing that such a key
 * holds reaches the scores. */
void heads_add_mask(struct graph *graph, struct heads *heads, struct value *is_visible,
                    double hidden);

/* Puts past keys and values before the layer's own. Both or neither may be NULL. */
void heads_prepend(struct graph *graph, struct heads *heads, struct value *past_k,
                   struct value *past_v);

/* One over the root of the head size. */
double default_scale(struct import *import, const struct value *q);

/* [B,Hq,Sq,Dv] */
struct value *heads_attend(struct graph *graph, struct heads heads);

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

/* The same, with each score brought within `cap` by a tanh, if that is positive. */
struct value *heads_attend_capped(struct graph *graph, struct heads heads, double cap);

/* Rotary position embeddings. */
struct rotary_embedding {
    struct value *cosines, *sines; /* [B,S,pairs], or tables with a row for each position */
    struct value *positions;       /* [B,S], or NULL if there are no tables */
    const struct dim *size;        /* how many of a head's first numbers are rotated */
    bool is_interleaved;
};

/* Of x [B,H,S,D]. */
struct value *rotate_heads(struct graph *graph, struct value *x,
                           const struct rotary_embedding *rotation);

/* The cache with the update at these INT64 positions of an axis, which broadcast to [B,S]. */
struct value *write_cache(struct graph *graph, struct value *cache, struct value *update, int axis,
                          struct value *positions);

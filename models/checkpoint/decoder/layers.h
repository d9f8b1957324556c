/* layers.h: builds the layers of any decoder from its description. */
#pragma once

#include "models/checkpoint/decoder/projections.h"
#include "models/checkpoint/decoder/spec.h"

/* From the tokens' embeddings [1,S,width] to the hidden states after the last norm.
 *
 * A generator passes its inputs, in the order of enum decoder_input. Attention then goes through
 * the cache, and the result has only the R rows that they name. With NULL, the tokens are a whole
 * text, and the result has them all. */
struct value *decoder_run(struct network *network, const struct decoder_spec *spec,
                          struct value *embeddings, struct value *const *inputs);

/* mlp.c: a layer's feed-forward block, with the weights under the network's prefix. */
struct value *decoder_mlp(struct network *network, const struct decoder_spec *spec,
                          const struct decoder_layer *layer, struct value *x);

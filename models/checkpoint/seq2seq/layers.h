/* layers.h: builds the two stacks of any encoder-decoder from its description. Each takes its
 * tokens' embeddings [1,S,width], and gives their hidden states after the last norm. */
#pragma once

#include "models/checkpoint/seq2seq/spec.h"

/* The whole names of the matrices with a row for each token. Those that are tied are the same. */
struct token_tables {
    const char *encoder, *decoder, *head;
};

/* tables.c */
struct token_tables seq2seq_name_tables(struct network *network, const struct seq2seq_spec *spec);

/* Takes the tensors that checkpoints hold, and that transformers does not use either. */
void seq2seq_take_leftovers(struct network *network);

/* layers.c */

struct value *seq2seq_embed(struct network *network, const struct seq2seq_spec *spec,
                            const char *table, struct value *ids);

/* Stands for the embeddings where the source is features [1,frames,bins]. */
struct value *seq2seq_embed_features(struct network *network, const struct seq2seq_spec *spec,
                                     struct value *features);

struct value *seq2seq_encode(struct network *network, const struct seq2seq_spec *spec,
                             struct value *embeddings);

/* Stores what the decoder's layers attend to, from the encoder's result. The inputs are in the
 * order of enum encoder_input. */
void seq2seq_store_source(struct network *network, const struct seq2seq_spec *spec,
                          struct value *source, struct value *const *inputs);

/* Attends through the cache, and gives only the R rows that the inputs name. These are in the order
 * of enum decoder_input. */
struct value *seq2seq_decode(struct network *network, const struct seq2seq_spec *spec,
                             struct value *embeddings, struct value *const *inputs);

/* Takes a whole text as long as the source, with no cache. */
struct value *seq2seq_decode_text(struct network *network, const struct seq2seq_spec *spec,
                                  struct value *embeddings, struct value *source);

/* architecture.h: what builds the graph of one family of checkpoints, and the layers they share.
 *
 * A graph computes one text, so it has no mask: ids are [1,S] and hidden states are [1,S,width].
 * Failures go to the graph, and building on after one is safe. */
#pragma once

#include "graph/ir/build.h"
#include "models/checkpoint/rotary.h"
#include "models/checkpoint/weights.h"

struct network {
    struct graph *graph;
    const struct architecture *architecture; /* NULL in a generator */
    const struct settings *config;
    struct weights *weights;
    struct matrix_store *matrices; /* of a decoder, if its weights are to be block matrices */
    const char *base;              /* what the encoder's tensors start with: "bert.", or nothing */
    const char *prefix;            /* what the layer functions put before a name */
    const struct device *host;     /* for what is computed at load */
    bool approximates_gelu;        /* by its tanh form, which a GPU's products fuse */
    bool has_token_types;          /* else they are all 0 */

    struct value *ids;
    const struct dim *length;

    /* Optional: only so many of the first tokens are keys. attend() sees to that, and says so. */
    const struct dim *key_count;
    bool has_cut_keys;
};

struct architecture {
    const char *base;   /* of a checkpoint that has a head */
    const char *probe;  /* a tensor whose name shows whether this one has the base */
    const char *layers; /* what a layer's tensors start with, before its number */

    /* Optional: another base, from before transformers took the architecture in. */
    const char *first_base;

    /* Optional: how the tensors start that its checkpoints may have unused. It ends with NULL. */
    const char *const *leftovers;

    /* Optional: the config's own names for num_hidden_layers and num_attention_heads. */
    const char *layer_count_key, *head_count_key;

    /* max_position_embeddings, if the config leaves it out. Relative positions, such as rotary
     * ones, need no table, so a text may have more tokens than that. */
    int64_t usual_positions;
    bool has_relative_positions;

    bool overflows_f16; /* so that a GPU computes it in BF16 */

    /* Optional: how many of the positions no token can take. */
    int64_t (*reserved_positions)(const struct settings *config);

    struct value *(*encode)(struct network *network);

    /* Optional: transformers' pooler_output, as [1,width]. */
    struct value *(*pool)(struct network *network, struct value *hidden);

    /* The logits [1,labels] of a sequence classifier. */
    struct value *(*classify)(struct network *network, struct value *hidden);

    /* Optional: the logits [1,S,labels] of a token classifier, or of a question answerer, if they
     * take more than one dense layer. */
    struct value *(*classify_tokens)(struct network *network, struct value *hidden);

    /* Optional: the head of a masked language model. It works on each row apart, so `hidden` may be
     * any N of a text's, as [1,N,width]. It gives [1,N,vocabulary], by layer_vocabulary(). */
    struct value *(*predict_tokens)(struct network *network, struct value *hidden);

    /* Optional: the logit [1,1] that a causal language model gives one token after `last`, which
     * is a hidden state [1,width]. */
    struct value *(*logit_of)(struct network *network, struct value *last, int64_t token);
};

extern const struct architecture architecture_bert, architecture_roberta, architecture_distilbert,
    architecture_mpnet, architecture_modernbert, architecture_llama, architecture_qwen;
extern const struct architecture architecture_albert, architecture_deberta, architecture_electra,
    architecture_gemma3, architecture_gte, architecture_nomic;
extern const struct architecture architecture_bart;

/* Tensors */

/* These set the prefix: to a part of the encoder, to one of its layers, or to nothing, for a head.
 */
void enter_encoder(struct network *network, const char *part);
void enter_layer(struct network *network, int layer);
void enter_head(struct network *network);

int64_t layer_count(const struct network *network);
int64_t head_count(const struct network *network);

/* The tensor PREFIX + NAME.PART, as FP32. With a NULL part, it is PREFIX + NAME. */
struct value *load_weight(struct network *network, const char *name, const char *part);
bool has_weight(struct network *network, const char *name, const char *part);

/* An FP32 value, whose bytes may be 16-bit floats. */
struct value *load_as_stored(struct network *network, const char *name, const char *part);

/* NULL if there is no such tensor. */
struct value *load_optional(struct network *network, const char *name, const char *part);

/* The weight of the dense layer NAME, as [inputs,outputs]. */
struct value *load_matrix(struct network *network, const char *name);

/* Layers, each with the weights under NAME. A bias that the config asks for and the weights lack is
 * zero, as it is in transformers. */

#define WITH_BIAS true
#define NO_BIAS false

struct value *layer_embedding(struct network *network, struct value *indices, const char *name);
struct value *layer_dense(struct network *network, struct value *x, const char *name,
                          bool has_bias);
struct value *layer_norm(struct network *network, struct value *x, const char *name, bool has_bias,
                         double epsilon);

/* The activation that the config names under `key`. */
struct value *layer_activation(struct network *network, struct value *x, const char *key,
                               const char *fallback);

/* The last layer of a masked language model's head. Checkpoints leave out what is tied. */
struct vocabulary_layer {
    const char *name;
    const char *table; /* the encoder's embeddings, which its weight is usually tied to */
    const char *bias;  /* optional: the layer whose bias it is tied to */
};

struct value *layer_vocabulary(struct network *network, struct value *x,
                               const struct vocabulary_layer *layer, bool has_bias);

/* Pieces with no weights */

struct value *sum_of(struct network *network, struct value *a, struct value *b);

/* x times a number, which takes no step if that is 1. */
struct value *scaled_by(struct graph *graph, struct value *x, double factor);

/* The first S rows of the table NAME. */
struct value *first_positions(struct network *network, const char *name);

/* Adds the rows of token_type_embeddings, if the model has any types. */
struct value *add_token_types(struct network *network, struct value *x, int64_t type_count);

/* 1 for each token but the padding token, for which it is 0. */
struct value *is_not_padding(struct network *network, int64_t padding_id);

/* Token `index` of each text: [B,S,width] gives [B,width]. */
struct value *token_at(struct graph *graph, struct value *hidden, const struct dim *index);

/* The last token of one text for which the INT64 `marks` [1,S] are 1, or else its first. */
struct value *last_marked_token(struct network *network, struct value *hidden, struct value *marks);

/* Sums, averages or takes the largest along the tokens, likewise. */
struct value *pool_tokens(struct graph *graph, struct value *hidden, enum reduction kind);

/* Scales each row to length 1. */
struct value *normalize_rows(struct graph *graph, struct value *x);

/* A number of tokens that each text tells by the scalar input `name`, kept from 0 to `most`. */
const struct dim *token_count_input(struct graph *graph, const char *name, const struct dim *most);

/* Part `index` of `count` equal parts of the last axis. */
struct value *part_of(struct graph *graph, struct value *x, int64_t index, int64_t count);

/* Attention */

/* [1,S,heads*D] as [1,S,heads,D]. */
struct value *as_heads(struct network *network, struct value *x, int64_t heads);

/* [1,heads,S,D] as [1,S,heads*D]. */
struct value *merge_heads(struct network *network, struct value *heads);

/* From q, k and v as heads, to [1,S,heads*D]. A scale of 0 stands for the usual one. */
struct value *attend(struct network *network, struct value *const qkv[3], struct value *bias,
                     struct attention_attrs attrs);

/* The angles of a whole text, which starts at position 0. */
struct rotation rotation_of_text(struct network *network, const struct rope *rope);

/* Whether the config's layer_types gives this layer a sliding window, or else `fallback`. */
bool layer_slides(const struct settings *config, int64_t layer, bool fallback);

/* BERT and its descendants */

/* A stack of layers that normalise after each sum. The families differ only in these names. */
struct post_norm_stack {
    const char *projections[3], *attention_output, *attention_norm;
    const char *up, *down, *output_norm;
    const char *activation_key;
    const char *epsilon_key; /* NULL if the config cannot change it */
    double usual_epsilon;    /* 0 for BERT's */
};

/* Normalises the embeddings and runs the stack. The attention's bias may be NULL. */
struct value *run_post_norm_stack(struct network *network, const struct post_norm_stack *stack,
                                  struct value *embeddings, struct value *bias);

/* The parts of that, for those who put something between them. */

double post_norm_epsilon(const struct network *network, const struct post_norm_stack *stack);
struct value *normalize_embeddings(struct network *network, const struct post_norm_stack *stack,
                                   struct value *embeddings);
struct value *run_post_norm_layers(struct network *network, const struct post_norm_stack *stack,
                                   struct value *x, struct value *bias);

/* What a layer with the input x does before its attention, and after it. */
void project_post_norm_heads(struct network *network, const struct post_norm_stack *stack,
                             struct value *x, struct value *qkv[3]);
struct value *finish_post_norm_layer(struct network *network, const struct post_norm_stack *stack,
                                     struct value *x, struct value *attended);

extern const struct post_norm_stack bert_stack;

/* The sum of the embeddings of words, token types and positions. */
struct value *bert_embed(struct network *network);
struct value *bert_classify(struct network *network, struct value *hidden);
struct value *bert_pool(struct network *network, struct value *hidden);
struct value *bert_predict_tokens(struct network *network, struct value *hidden);

/* Embeds positions that count from after the padding id, which padding itself keeps. */
struct value *roberta_positions(struct network *network, int64_t padding_id);
struct value *roberta_classify(struct network *network, struct value *hidden);
struct value *roberta_predict_tokens(struct network *network, struct value *hidden);

/* model.h: what the APIs know about a model that takes text.
 *
 * A text model is bound like any other. Each text becomes a task of its own
 * length, so nothing is padded.
 *
 *   inputs      text       BYTES [N]; left out if the request has `id_lists`
 *               text_pair  BYTES [N], optional: the second text of each pair
 *   output      embedding  FP32 [N,width], from an embedder, be it sparse or not
 *               logits     FP32 [N,width], from a classifier; a reranker is one of width 1
 *               token_embeddings FP32 [T,token_width], each text's rows after those of the last,
 *               and token_counts INT64 [N], from a model with a vector for each token
 *   parameters  truncate (true), truncation_direction ("right" or "left", in any case),
 *               max_pair_tokens (a second text is first cut to that many),
 *               prompt_name or input_type (the model's default prompt, if it has one),
 *               rerank (false; the pairs are a query's and its documents', for `template_use`),
 *               and for embedders normalize (as the model's files say) and dimensions (all)
 *
 * stages/text.h lists its stages. */
#pragma once

#include "models/model.h"
#include "text/tokenizer/tokenizer.h"

enum text_kind {
    TEXT_EMBEDDER,
    TEXT_CLASSIFIER,
    TEXT_SPARSE_EMBEDDER, /* SPLADE: most elements of its embedding are 0 */
    TEXT_MULTI_VECTOR,    /* ColBERT: it has a vector for each token */

    /* These have other ports: see token_tasks/forms.h. */
    TEXT_TOKEN_CLASSIFIER,
    TEXT_QUESTION_ANSWERER,
};

/* What turns a classifier's logits into the scores of its labels. */
enum score_function {
    SCORE_SOFTMAX, /* one of the labels holds */
    SCORE_SIGMOID, /* each label holds or not by itself */
    SCORE_LOGIT,   /* a regression */
};

struct prompt {
    const char *name;
    struct text text;
};

/* How texts go into a model's chat template, as sentence-transformers' messages. */
struct template_use {
    struct chat_template *template; /* NULL if they go into none */
    bool is_only_for_reranking;     /* a classifier otherwise takes its texts as they are */
    bool has_parts;                 /* a message's content is a list of parts, and not a string */
    bool adds_generation_prompt;
    bool restores_suffix; /* a text that is cut still ends with the template's last tokens */
};

struct text_info {
    enum text_kind kind;
    struct tokenizer *tokenizer;
    size_t max_tokens; /* of one text or pair, with its special tokens */
    int64_t width;     /* of an embedding, or the number of labels */

    enum dtype
        export_dtype; /* of most of its ONNX file's weights; DT_NONE if it has no such file */

    const char *pooling;       /* of an embedder, by TEI's names: "cls", "mean", "last_token"... */
    const char *const *labels; /* of a classifier */
    enum score_function label_scores;
    bool is_causal_lm; /* an embedder made of a causal language model, without its head */
    struct error generator_failure; /* why its checkpoint does not generate too; or empty */
    struct template_use template_use;

    bool lowercases;    /* before tokenizing */
    int64_t kept_width; /* of an embedding, unless a request gives `dimensions`; 0 is all */
    bool normalizes;    /* unless a request says otherwise */
    const struct prompt *prompts;
    size_t prompt_count;
    const struct prompt *default_prompt; /* may be NULL */

    /* "query" or "document", for a model that computes the two in different ways. Else NULL. */
    const char *default_task;

    /* The same weights behind other stages, which the model owns. Each may be NULL. */
    struct model *token_embedder; /* gives token_embeddings and token_counts */
    struct model *reranker;       /* gives `scores` [N,1] for pairs that share their first text */
    struct model *mask_filler; /* of a masked language model, which this one is without its head */
    int64_t token_width;
};

static inline bool text_is_token_task(const struct text_info *info)
{
    return info->kind == TEXT_TOKEN_CLASSIFIER || info->kind == TEXT_QUESTION_ANSWERER;
}

/* Refuses a request with more texts than the limit. */
MUST_CHECK enum status text_check_count(const struct model_config *config, size_t count,
                                        struct error *err);

/* NULL if there is none of that name. */
const struct prompt *text_find_prompt(const struct text_info *info, const char *name);

/* "query" or "document", if `input_type` is a word for one of these. Otherwise NULL. */
const char *text_task_for(const char *input_type);

/* The prompt for texts that a client calls `input_type`, such as "search_query". It is NULL where
 * the model's default is right, and an unknown word is refused. */
MUST_CHECK enum status text_prompt_for(const struct text_info *info, const char *input_type,
                                       const struct prompt **out, struct error *err);

/* Loads a checkpoint: a folder with a tokenizer, and safetensors weights or an ONNX file. It never
 * touches the files again. Blocks. */
MUST_CHECK enum status model_load_checkpoint(const char *name, const char *folder,
                                             const struct model_config *config, struct model **out,
                                             struct error *err);

/* checkpoint.h: a checkpoint's folder while it is being loaded. Private to this folder.
 *
 * The reference for an embedder is SentenceTransformer(folder), for a reranker
 * CrossEncoder(folder), and for a classifier transformers' pipeline. Every tensor, module and
 * setting that changes their answer is applied, or else the load fails and names it.
 *
 *   load.c     opens the files, and calls the others in this order
 *   roles.c    has a causal language model generate, with decoder/, and embed too if it can
 *   task.c     tells what the model is for, and how it takes texts
 *   messages.c tells whether those go into a chat template
 *   network.c  builds the transformer from its weights, with one of the architectures
 *   export.c   or takes it from an ONNX file
 *   modules.c  adds what sentence-transformers puts after the transformer
 *   splade.c   and colbert.c add what is particular to sparse and to multi-vector embedders
 *   token_heads.c adds the heads for entities, answers and masks
 *
 * Failures go to the graph. */
#pragma once

#include "models/checkpoint/architecture.h"
#include "models/text/draft.h"

/* Where sentence-transformers saves the first module after the transformer. */
#define POOLING_FOLDER "1_Pooling"

/* For a model that names no limit of any kind. */
#define MOST_TOKENS 131072

/* What one module hands to the next. */
enum feature_kind {
    FEATURE_TOKENS,   /* hidden states, [1,S,width] */
    FEATURE_SENTENCE, /* [1,width] */
    FEATURE_SCORES,   /* logits, [1,labels] */

    /* A masked language model's, [1,S,vocabulary]. The modules take them as FEATURE_TOKENS. */
    FEATURE_TOKEN_LOGITS,

    /* Those of the token after the text. They are too many to compute for the two that count, so
     * the value is the last hidden state, [1,width], for the architecture's `logit_of`. */
    FEATURE_CAUSAL_LOGITS,

    FEATURE_TOKEN_SCORES, /* logits, [1,S,labels], which no module takes */
    FEATURE_COUNT,
};

struct feature {
    enum feature_kind kind;
    struct value *value;
};

/* What sentence-transformers calls each, and the output of transformers that can stand for it. */
extern const char *const feature_names[FEATURE_COUNT];
extern const char *const transformer_outputs[FEATURE_COUNT];

/* The class of sentence-transformers for each `enum text_kind` that it has. */
extern const char *const library_classes[TEXT_MULTI_VECTOR + 1];

struct checkpoint {
    struct model_config model_config;
    const char *folder;
    const char *transformer_folder; /* usually the same */
    const char *query_folder;       /* of the module that a Router gives queries to; or NULL */
    struct graph *graph;            /* NULL once it is compiled */
    struct graph *first_graph;      /* if an export's has replaced it: it still holds the paths */

    struct settings config;   /* config.json */
    struct settings modules;  /* modules.json */
    struct settings options;  /* config_sentence_transformers.json */
    struct settings sentence; /* sentence_bert_config.json */

    const struct architecture *architecture; /* NULL if an export is of none of ours */
    bool is_export;
    bool is_static;                /* a table of the tokens' vectors stands for the transformer */
    struct weights weights;        /* unless it is an export */
    struct matrix_store *matrices; /* a generator's, if this model is to share them */

    struct network network;      /* once it is built, for a module that needs its head */
    struct value *hidden_states; /* if the modules begin with them */

    struct text_draft draft;
};

/* load.c */

bool checkpoint_has_file(const struct checkpoint *checkpoint, const char *folder, const char *name);

/* The name of its ONNX export, or NULL. */
const char *checkpoint_find_export(const struct checkpoint *checkpoint);

/* Says what a folder with neither safetensors nor an export should have. */
MUST_CHECK enum status checkpoint_refuse_weights(const struct checkpoint *checkpoint,
                                                 struct error *err);

/* Makes the embedder or the classifier, once the settings are open. */
MUST_CHECK enum status checkpoint_load_text(struct checkpoint *checkpoint, const char *name,
                                            struct model **out, struct error *err);

/* roles.c */

/* Likewise makes a generator, an embedder, or one with the other as its twin. */
MUST_CHECK enum status checkpoint_load_roles(struct checkpoint *checkpoint, const char *name,
                                             struct model **out, struct error *err);

/* task.c */

/* The class of transformers that saved the model, or "". */
const char *task_class(const struct checkpoint *checkpoint);

/* Sets the draft's kind and prompts, and returns what the transformer has to give. */
enum feature_kind task_read(struct checkpoint *checkpoint);

/* Sees to it that the prompt "query" or "document" is there, and starts with `marker`. */
void task_mark_prompt(struct checkpoint *checkpoint, const char *name, const char *marker);

/* Sets how the draft takes texts, once it has its tokenizer. No text can have more than
 * `most_tokens`. */
void task_read_text_settings(struct checkpoint *checkpoint, int64_t most_tokens);

/* Sets a classifier's labels and scores, once the draft has its width. */
void task_read_labels(struct checkpoint *checkpoint);

/* Its parts, for any model with labels. */
enum score_function config_read_score_function(const struct settings *config, int64_t label_count);
const char *const *config_read_labels(const struct settings *config, int64_t count,
                                      struct arena *arena);

/* Whether a setting of sentence-transformers' files counts. That library reads them only beside a
 * modules.json. Without one, an export takes them all the same, since exporters leave that file
 * behind, and a classifier has no use for them. An embedder's weights could be meant either way,
 * and are refused. So ask only about a setting that would change the answer. */
bool task_takes_setting(struct checkpoint *checkpoint, const struct settings *file,
                        const char *key);

/* messages.c */

/* Sets the draft's `template_use`. It needs the tokenizer. */
void messages_read_template(struct checkpoint *checkpoint);

/* network.c */

/* NULL if we build no such model_type. */
const struct architecture *network_find_architecture(const struct settings *config);

/* Refuses the settings that we lack, of those that transformers follows for any architecture. */
void config_refuse_common(const struct settings *config);

struct value *network_build(struct checkpoint *checkpoint, enum feature_kind wanted);

/* encoders/static.c */

/* Also sets how the draft takes texts. */
MUST_CHECK enum status static_load_tokenizer(struct checkpoint *checkpoint, struct error *err);

/* A text's vector, [1,width]. */
struct value *static_build(struct checkpoint *checkpoint);

/* export.c. The graph is that of the ONNX file. */

/* The longest text that the file's own arithmetic allows, as far as its shapes tell. */
int64_t export_most_tokens(const struct checkpoint *checkpoint);

/* The type that most elements of the file's constants have. */
enum dtype export_dtype(const struct checkpoint *checkpoint);

/* Whether the file gives a sentence_embedding, and so holds all of the modules itself. */
bool export_has_modules(const struct checkpoint *checkpoint);

/* Takes that output, and drops the others. */
struct value *export_take_output(struct checkpoint *checkpoint, enum feature_kind wanted);

/* Likewise FEATURE_TOKEN_SCORES, of which a question answerer has two outputs. */
struct value *export_take_token_scores(struct checkpoint *checkpoint);

/* modules.c */

/* Of one entry in a list such as modules.json, whose paths count from `folder`. */
bool modules_have_class(const struct settings *modules, size_t index, const char *class_name);
const char *modules_folder(const struct settings *modules, size_t index, const char *folder);

const char *modules_transformer_folder(const struct settings *modules, const char *folder);

/* Whether modules.json lists any after the transformer. */
bool modules_follow(const struct checkpoint *checkpoint);

/* Whether it lists nothing but sentence-transformers' own wrapper of CLIP. */
bool modules_are_only_clip(const struct checkpoint *checkpoint);

/* Whether an export that holds the modules computes what their files say, which it cannot if they
 * leave a prompt out of the pooling. This sets what the draft tells of them. */
bool modules_fit_export(struct checkpoint *checkpoint);

/* The model's result, from `x`, which is the transformer's. */
struct value *modules_apply(struct checkpoint *checkpoint, struct feature x);

/* splade.c */

/* If the modules are a Router, replaces them by those of its route for documents. */
void splade_follow_router(struct checkpoint *checkpoint);

/* The module SpladePooling: from [1,S,vocabulary] to [1,vocabulary]. */
struct value *splade_pool(const struct settings *config, struct value *logits);

/* Sets the draft's `sparse`, once it has its width. */
void splade_read(struct checkpoint *checkpoint);

/* colbert.c */

bool colbert_is_stanfords(const struct checkpoint *checkpoint);
bool colbert_is_pylates(const struct checkpoint *checkpoint);

/* Sets the draft's `multi_vector`, and changes its limit, its prompts and perhaps its tokenizer. */
void colbert_read(struct checkpoint *checkpoint, int64_t most_tokens);

/* The module MultiVectorMask. */
void colbert_read_mask(struct checkpoint *checkpoint, const struct settings *config);

/* Does to the last module's result what the files imply but do not list. */
struct value *colbert_finish(struct checkpoint *checkpoint, struct value *vectors);

/* token_heads.c */

/* From the hidden states to FEATURE_TOKEN_SCORES. */
struct value *token_heads_apply(const struct checkpoint *checkpoint, struct network *network,
                                struct value *hidden);

/* Checks such a model, and sets its labels, once the draft has its width. */
void token_heads_read(struct checkpoint *checkpoint);

/* If an embedder is a whole masked language model, gives it the output for mask_filler_form. */
void token_heads_add_masks(struct checkpoint *checkpoint);

/* text.h: the stages of a model that takes texts, and what they hand each other. Private to
 * models/.
 *
 *     text_read_request -> text_tokenize -> the graph -> text_finish_vectors */
#pragma once

#include "models/stages/feeds.h"
#include "models/stages/stage.h"
#include "models/text/draft.h"

enum text_input {
    INPUT_TEXT,
    INPUT_PAIR,
    TEXT_INPUT_COUNT,
};

extern const struct port text_inputs[TEXT_INPUT_COUNT];

/* For a form that takes single texts, and for one that takes pairs too. */
#define FORM_TAKES_TEXTS .inputs = text_inputs, .input_count = 1
#define FORM_TAKES_PAIRS .inputs = text_inputs, .input_count = TEXT_INPUT_COUNT

extern const struct text_form embedder_form, classifier_form, token_embedder_form, sparse_form,
    multi_vector_form;

struct text_model {
    struct model model;
    struct text_draft parts;
    const struct feed *feeds; /* for each of the program's inputs */
};

/* Of the model in any of its forms. */
static inline const struct text_model *text_model_of(const struct model *model)
{
    return CONTAINER_OF(model->text, struct text_model, parts.info);
}

/* The binding's state. */
struct text_state {
    struct binding *binding;
    const struct text_info *info;
    const struct text_draft *parts;

    /* What the request asks for, and how the model reads it. A stage may change it for the next. */
    const struct text *texts, *second_texts; /* either may be NULL */
    size_t count;
    const struct tokenizer *tokenizer;
    size_t max_tokens;
    bool adds_special_tokens, lowercases;
    bool truncates;
    int side;
    int64_t max_pair_tokens; /* 0 is no limit */
    struct text prompt;
    const char *task; /* "query", "document" or NULL */
    bool uses_template;
    int64_t kept_dimensions;
    int64_t normalized_dimensions; /* how many of the first are scaled to length 1; may be 0 */

    /* How far tokenizing has come. */
    bool is_tokenizing;
    size_t next; /* is 0 between stages, so any that works in slices may count with it */
    int64_t prompt_tokens;
    struct encode_memo query; /* a reranker pairs one text with many */
    struct arena scratch;     /* for the next text */
    struct encoder *encoder;  /* likewise, once it has been begun */

    struct token_rows *rows;            /* for each text, after text_tokenize_for_rows() */
    size_t row_bytes;                   /* of all their outputs */
    const struct tensor *query_vectors; /* while documents are scored against them */

    /* With a template. */
    bool has_cut_document; /* of the next pair */
    const int32_t *suffix; /* the tokens that it ends each text with; NULL until one is cut */
    size_t suffix_count;
};

/* Of a row of the output, unless a request asks for another. */
int64_t text_usual_width(const struct text_info *info);

/* Checks the texts and the options, and makes the state. */
MUST_CHECK enum status text_read_request(struct binding *binding, struct error *err);

static inline bool text_is_query(const struct text_state *state)
{
    return state->task && strcmp(state->task, "query") == 0;
}

/* tokenize.c */

/* What a stage makes of the tokens. Those of text `state->next` last only during the call. */
struct token_sink {
    enum status (*begin)(struct text_state *state, struct error *err);
    enum status (*take)(struct text_state *state, const struct encoding *tokens, struct error *err);
};

/* Does a slice of a stage that tokenizes the state's texts. */
MUST_CHECK enum status text_tokenize_into(struct binding *binding, const struct token_sink *sink,
                                          struct error *err);

/* text_tasks.c */

/* Leaves a task for each text, which writes its own row of the one output. */
MUST_CHECK enum status text_tokenize(struct binding *binding, struct error *err);

/* Gives that output its shape and its memory, which is not cleared. */
MUST_CHECK enum status text_make_output(struct text_state *state, struct error *err);

/* For a kind of model that has a result for each token. */

/* One text, or one window of a long text, and what the program makes of it. */
struct token_rows {
    struct encoding tokens; /* in the binding's arena */
    struct tensor *outputs; /* the program's, which are filled once the graph has run */
};

/* Like text_tokenize(), but each task has outputs of its own. They are in the state's `rows`. */
MUST_CHECK enum status text_tokenize_for_rows(struct binding *binding, struct error *err);

/* The two halves of its sink. No token attends to the text's last `unattended_count`. */
MUST_CHECK enum status text_begin_rows(struct text_state *state, struct error *err);
MUST_CHECK enum status text_add_rows(struct text_state *state, const struct encoding *tokens,
                                     size_t unattended_count, struct error *err);

/* For a stage that finds the tokens by itself: binds a zeroed task to the model's program, which
 * gives it outputs. It counts the tokens as used. `text` lacks only what the model itself tells. */
MUST_CHECK enum status text_bind_task(struct binding *binding, struct fed_text text,
                                      struct task *task, struct error *err);

/* text_template.c: for a request that uses the template. The first makes the request one for the
 * rendered text, and the second mends the end of its tokens. Both work in the state's scratch. */
MUST_CHECK enum status text_apply_template(struct text_state *state, struct encode_request *request,
                                           struct error *err);
MUST_CHECK enum status text_finish_template(struct text_state *state, struct encoding *tokens,
                                            struct error *err);

/* vectors.c */

/* Cuts the rows to their width and normalizes them, and refuses one that is not finite. */
MUST_CHECK enum status text_finish_vectors(struct binding *binding, struct error *err);

/* Fails if the result for input `index` holds a NaN or an infinity. */
MUST_CHECK enum status text_require_finite(const struct binding *binding, size_t index,
                                           const float *result, int64_t count, struct error *err);

/* token_vectors.c */

enum token_port {
    PORT_TOKEN_EMBEDDINGS,
    PORT_TOKEN_COUNTS,
    TOKEN_PORT_COUNT,
};

extern const struct port token_ports[TOKEN_PORT_COUNT];

/* The vectors of that text's tokens, [1,count,token_width], among the state's `rows`. */
struct tensor *text_token_vectors(const struct text_state *state, size_t index);

/* Two stages: the first refuses vectors that are not finite, and the second fills those ports. */
MUST_CHECK enum status text_check_token_vectors(struct binding *binding, struct error *err);
MUST_CHECK enum status text_join_token_vectors(struct binding *binding, struct error *err);

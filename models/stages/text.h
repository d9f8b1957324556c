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

struct text_model {
    struct model model;
    struct text_draft parts;
    struct port output;
    const struct feed *feeds; /* for each of the program's inputs */
};

/* The binding's state. */
struct text_state {
    struct binding *binding;
    const struct text_info *info;

    /* What the request asks for. */
    size_t count;
    bool truncates;
    int side;
    int64_t max_pair_tokens; /* 0 is no limit */
    struct text prompt;
    const char *task; /* "query", "document" or NULL, for a template */
    bool uses_template;
    int64_t kept_dimensions;
    int64_t normalized_dimensions; /* how many of the first are scaled to length 1; may be 0 */

    /* How far tokenizing has come. */
    size_t next;
    int64_t prompt_tokens;
    struct encode_memo query; /* a reranker pairs one text with many */
    struct arena scratch;     /* for the next text */
    struct encoder *encoder;  /* likewise, once it has been begun */

    struct token_rows *rows; /* for each text, after text_tokenize_for_rows() */

    /* With a template. */
    bool has_cut_document; /* of the next pair */
    const int32_t *suffix; /* the tokens that it ends each text with; NULL until one is cut */
    size_t suffix_count;
};

/* Of a row of the output, unless a request asks for another. */
int64_t text_usual_width(const struct text_info *info);

/* Checks the texts and the options, and makes the state. */
MUST_CHECK enum status text_read_request(struct binding *binding, struct error *err);

/* Leaves a task for each text, which writes its own row of the one output. */
MUST_CHECK enum status text_tokenize(struct binding *binding, struct error *err);

/* For a kind of model that has a result for each token. */

/* One text, or one window of a long text, and what the program makes of it. */
struct token_rows {
    struct encoding tokens;       /* in the binding's arena */
    const struct tensor *outputs; /* the program's, which are filled once the graph has run */
};

/* Like text_tokenize(), but each task has outputs of its own. They are in the state's `rows`. */
MUST_CHECK enum status text_tokenize_for_rows(struct binding *binding, struct error *err);

/* For a stage that finds the tokens by itself: binds a zeroed task to the model's program, which
 * gives it outputs. It counts the tokens as used. */
MUST_CHECK enum status text_bind_task(struct binding *binding, const struct encoding *tokens,
                                      struct task *task, struct error *err);

/* text_template.c: for a request that uses the template. The first makes the request one for the
 * rendered text, and the second mends the end of its tokens. Both work in the state's scratch. */
MUST_CHECK enum status text_apply_template(struct text_state *state, struct encode_request *request,
                                           struct error *err);
MUST_CHECK enum status text_finish_template(struct text_state *state, struct encoding *tokens,
                                            struct error *err);

/* Cuts the rows to their width and normalizes them, and refuses one that is not finite. */
MUST_CHECK enum status text_finish_vectors(struct binding *binding, struct error *err);

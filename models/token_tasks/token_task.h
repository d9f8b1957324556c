/* token_task.h: what the stages of entities, answers and masks share. Private to this folder.
 *
 *     read the request -> token_task_cut() -> the graph -> a step for each result -> the outputs
 *
 * A text that is longer than the model is covered by windows that overlap, each a task of its own.
 * The results are a table: each output is a column, and each row is something that was found.
 * transformers' pipelines are the reference. */
#pragma once

#include "base/macros.h"
#include "models/stages/text.h"

/* The tokens [begin, end) of a long text, which the model sees between all the others. */
struct text_window {
    size_t begin, end;
    const struct tensor *outputs; /* the program's, with a row for each token that it has seen */
};

/* One text, or a question and its context. */
struct windowed_text {
    struct text text; /* the one that is cut */
    struct encoding tokens;
    size_t begin, end; /* that text's among the tokens */

    struct text_range *characters; /* for each token of it, as Python counts them */
    struct text_window *windows;
    size_t window_count;
};

/* A row of the table. Each task uses some of its columns. */
struct finding {
    int64_t text_index;
    struct text label, text;
    float score;
    int64_t start, end;
    int64_t index, token;
};

/* The start of a binding's state. */
struct token_task {
    struct binding *binding;
    const struct text_info *info;

    /* How to cut. The first stage may change what token_task_create() has set. */
    const struct text *questions; /* optional: each goes before every window of its text */
    size_t max_tokens;            /* of a window, with the question and the special tokens */
    const char *overlap_key;      /* the parameter for the overlap; NULL refuses a second window */

    /* Optional: checks a window's tokens, and adds to what the program is fed. */
    enum status (*feed)(struct token_task *task, struct fed_text *text, struct error *err);

    struct windowed_text *texts;
    size_t count;

    /* How far the present stage has come: the text, and a part of that, such as a window. */
    size_t next, next_part;
    struct arena scratch;    /* for one step, or as long as there is an encoder */
    struct encoder *encoder; /* of the next text */

    struct finding *findings;
    size_t finding_count;
    size_t result_bytes; /* of the findings and the tasks' outputs, for --max-output-bytes */
};

/* token_task.c */

/* Makes the binding's state, which is `size_bytes` long and begins with a token task. The texts to
 * cut are those of the input `port`. */
MUST_CHECK enum status token_task_create(struct binding *binding, size_t size_bytes, size_t port,
                                         struct error *err);

/* The strings of an input, which it checks. None if that is absent. */
MUST_CHECK enum status token_task_strings(const struct binding *binding, size_t port,
                                          const struct text **strings, size_t *count,
                                          struct error *err);

/* A whole number from `least` up. `*out` stays if the request has none. */
MUST_CHECK enum status token_task_number(const struct binding *binding, const char *name,
                                         int64_t least, size_t *out, struct error *err);

/* Does some work on the text `next`, and says whether that is done with. */
typedef enum status token_step(struct token_task *task, bool *is_done, struct error *err);

/* The body of a stage: takes steps for a slice of time, and has the stage repeat until all the
 * texts are done with. */
MUST_CHECK enum status token_task_work(struct binding *binding, token_step *step,
                                       struct error *err);

/* Adds a row for the text `next`. Its strings must last as long as the request. */
MUST_CHECK enum status token_task_add(struct token_task *task, struct finding finding,
                                      struct error *err);

/* Adds a zeroed task to those of the next graph. Once it is bound, count its outputs. */
MUST_CHECK enum status token_task_add_task(struct token_task *task, struct task **out,
                                           struct error *err);
MUST_CHECK enum status token_task_count_outputs(struct token_task *task, const struct task *bound,
                                                struct error *err);

/* Fills the outputs. `columns` has, for each of the model's, the place of its member in a row. */
/* clang-format off */
#define COLUMN(member) offsetof(struct finding, member)
#define COLUMN_PORT(name, dtype) {name, dtype, {1, {-1}}, .optional = false}
/* clang-format on */
MUST_CHECK enum status token_task_publish(struct binding *binding, const size_t *columns,
                                          struct error *err);

/* Turns `count` logits, `step` apart, into probabilities. One of minus infinity gets 0. */
void token_task_softmax(float *logits, size_t count, size_t step);

/* windows.c */

/* A stage: tokenizes the texts, and leaves a task for each window. */
MUST_CHECK enum status token_task_cut(struct binding *binding, struct error *err);

/* The row of the window's outputs that belongs to a token in it. */
static inline size_t window_row(const struct windowed_text *text, const struct text_window *window,
                                size_t token)
{
    return text->begin + (token - window->begin);
}

/* Fails unless a window of the text `next` has got a row of finite logits for each token. */
MUST_CHECK enum status window_check_logits(const struct token_task *task,
                                           const struct text_window *window, struct error *err);

/* The part of the text from one token to another, with both. */
struct text windowed_text_span(const struct windowed_text *text, size_t first, size_t last);

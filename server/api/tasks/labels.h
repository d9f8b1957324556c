/* labels.h: what the tasks that score labels share, for texts and for images. */
#pragma once

#include "server/api/tasks/call.h"
#include "server/api/text/scores.h"

/* Classification, among the model's own labels. */

struct label_options {
    size_t top_count;
    bool has_function; /* or else the model's own applies */
    enum score_function function;
};

/* "top_k" and "function_to_apply". Their target is a `struct label_options`. */
extern const struct request_field label_fields[];

/* Writes [{label, score}], best first, for one input's `count` logits. The call's options are a
 * `struct label_options`. */
MUST_CHECK enum status labels_write_best(struct task_call *call, struct json_writer *json,
                                         const float *logits, const char *const *labels,
                                         size_t count, enum score_function own_function,
                                         struct error *err);

/* Zero-shot classification, among labels that the request brings. */

struct candidate_options {
    struct text_list labels;
    struct text hypothesis_template; /* "{}" in it stands for a label */
};

/* Rows for a table whose target begins with a `struct candidate_options`. */
/* clang-format off */
#define CANDIDATE_FIELDS                                                        \
    {"candidate_labels", field_read_text_list, .is_required = true,             \
     .offset = offsetof(struct candidate_options, labels)},                     \
    {"hypothesis_template", field_read_text,                                    \
     .offset = offsetof(struct candidate_options, hypothesis_template)}
/* clang-format on */

/* Whether the body has "candidate_labels" among its parameters. */
bool candidates_are_given(const struct task_call *call);

/* The template filled with each label in turn, as by Python's str.format(). */
MUST_CHECK enum status candidates_make_hypotheses(struct task_call *call,
                                                  const struct candidate_options *candidates,
                                                  struct text **out, struct error *err);

/* Writes [{label, score}], best first, from one logit for each candidate. */
MUST_CHECK enum status candidates_write(struct task_call *call, struct json_writer *json,
                                        const struct candidate_options *candidates,
                                        const float *logits, enum score_function function,
                                        struct error *err);

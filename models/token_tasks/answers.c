/* answers.c: extractive question answering, which finds the part of a context that answers.
 *
 * The program gives each token two logits: that the answer starts there, and that it ends there.
 * Each window puts up its best spans. Spans that read the same then pool their scores, also from
 * different windows, so a score can be over 1. */
#include <math.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/utf8.h"
#include "models/stages/parameters.h"
#include "models/token_tasks/forms.h"
#include "models/token_tasks/shortlist.h"
#include "models/token_tasks/token_task.h"

/* The pipeline's. */
#define USUAL_WINDOW_TOKENS ((size_t)384)
#define USUAL_ANSWER_TOKENS 15

enum {
    PORT_QUESTION,
    PORT_CONTEXT,
};

enum {
    STARTS,
    ENDS,
    LOGITS_PER_TOKEN,
};

struct answering {
    struct token_task task;
    size_t top_count, max_answer_tokens;
    bool aligns_to_words, may_have_no_answer;

    /* Of the context that is being read. */
    size_t first_finding;
    float no_answer_score; /* the least of its windows' */
};

static enum status read_request(struct binding *binding, struct error *err)
{
    TRY(token_task_create(binding, sizeof(struct answering), PORT_CONTEXT, err));
    struct answering *self = binding->state;
    struct token_task *task = &self->task;

    size_t count;
    TRY(token_task_strings(binding, PORT_QUESTION, &task->questions, &count, err));
    if (count != task->count)
        return fail(err, ST_INVALID,
                    "there are %zu questions and %zu contexts; they must be as many", count,
                    task->count);

    task->overlap_key = "doc_stride";
    task->max_tokens = MIN(task->max_tokens, USUAL_WINDOW_TOKENS);
    TRY(token_task_number(binding, task->overlap_key, 0, &(size_t){0}, err));
    TRY(token_task_number(binding, "max_seq_len", 1, &task->max_tokens, err));
    if (task->max_tokens > task->info->max_tokens)
        return fail(err, ST_INVALID, "'max_seq_len' is %zu, but the model reads only %zu tokens",
                    task->max_tokens, task->info->max_tokens);

    self->top_count = 1;
    self->max_answer_tokens = USUAL_ANSWER_TOKENS;
    self->aligns_to_words = true;
    TRY(token_task_number(binding, "top_k", 1, &self->top_count, err));
    TRY(token_task_number(binding, "max_answer_len", 1, &self->max_answer_tokens, err));
    TRY(parameter_bool(binding->request, "align_to_words", &self->aligns_to_words, err));
    return parameter_bool(binding->request, "handle_impossible_answer", &self->may_have_no_answer,
                          err);
}

/* One window */

/* Only the context and the classifier's token compete. That one stands for no answer. */
static void find_probabilities(const struct token_task *task, const struct windowed_text *text,
                               const struct text_window *window)
{
    float *logits = window->outputs->data;
    size_t rows = (size_t)window->outputs->shape.dims[1];
    size_t context_end = window_row(text, window, window->end);
    int32_t classifier_id = tokenizer_traits(task->info->tokenizer)->classifier_id;

    for (size_t row = 0; row < rows; row++) {
        bool is_context = row >= text->begin && row < context_end;
        size_t token = row < text->begin ? row : text->end + (row - context_end);
        if (!is_context && text->tokens.ids[token] != classifier_id)
            logits[row * LOGITS_PER_TOKEN + STARTS] = logits[row * LOGITS_PER_TOKEN + ENDS] =
                -INFINITY;
    }

    token_task_softmax(logits + STARTS, rows, LOGITS_PER_TOKEN);
    token_task_softmax(logits + ENDS, rows, LOGITS_PER_TOKEN);
}

static enum status list_spans(struct answering *self, const struct windowed_text *text,
                              const struct text_window *window, struct shortlist *spans,
                              struct error *err)
{
    /* Several spans may come to the same words, so the pipeline takes more than it needs. */
    size_t length = window->end - window->begin;
    size_t longest = MIN(self->max_answer_tokens, length);
    size_t wanted = MIN(self->top_count, length * longest);
    TRY(shortlist_init(spans, self->aligns_to_words ? 2 * wanted + 10 : wanted, &self->task.scratch,
                       err));

    float(*rows)[LOGITS_PER_TOKEN] = window->outputs->data;
    for (size_t first = window->begin; first < window->end; first++) {
        float starts = rows[window_row(text, window, first)][STARTS];
        for (size_t last = first; last < MIN(first + longest, window->end); last++) {
            float score = starts * rows[window_row(text, window, last)][ENDS];
            shortlist_offer(spans, (struct scored_choice){score, (uint32_t)first, (uint32_t)last});
        }
    }
    shortlist_settle(spans);
    return ST_OK;
}

static enum status add_span(struct answering *self, const struct windowed_text *text,
                            const struct text_window *window, struct scored_choice span,
                            struct error *err)
{
    const bool *starts_word = text->tokens.starts_word;
    while (self->aligns_to_words && span.first > window->begin && !starts_word[span.first])
        span.first--;
    while (self->aligns_to_words && span.last + 1 < window->end && !starts_word[span.last + 1])
        span.last++;

    struct finding answer = {
        .text = windowed_text_span(text, span.first, span.last),
        .score = span.score,
        .start = text->characters[span.first].begin,
        .end = text->characters[span.last].end,
        .index = (int64_t)self->task.finding_count,
    };
    return token_task_add(&self->task, answer, err);
}

static enum status read_window(struct answering *self, const struct windowed_text *text,
                               const struct text_window *window, struct error *err)
{
    TRY(window_check_logits(&self->task, window, err));
    find_probabilities(&self->task, text, window);
    const float *first_row = window->outputs->data;
    self->no_answer_score = fminf(self->no_answer_score, first_row[STARTS] * first_row[ENDS]);

    struct shortlist spans;
    TRY(list_spans(self, text, window, &spans, err));
    for (size_t i = 0; i < spans.count; i++)
        TRY(add_span(self, text, window, spans.choices[i], err));
    return ST_OK;
}

/* All the windows of a context. An answer's `index` is the order in which it was found. */

static int compare_wordings(struct text a, struct text b)
{
    size_t in_a = 0, in_b = 0;
    while (in_a < a.length && in_b < b.length) {
        int32_t difference = utf8proc_tolower(utf8_next(a.bytes, &in_a)) -
                             utf8proc_tolower(utf8_next(b.bytes, &in_b));
        if (difference != 0)
            return difference;
    }
    return (in_a < a.length) - (in_b < b.length);
}

static int compare_by_wording(const void *first, const void *second)
{
    const struct finding *a = first, *b = second;
    int order = compare_wordings(a->text, b->text);
    return order != 0 ? order : (a->index > b->index) - (a->index < b->index);
}

static int compare_by_score(const void *first, const void *second)
{
    const struct finding *a = first, *b = second;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

/* Of answers that differ only in case, the first one gets all the scores. */
static void pool_answers(struct token_task *task, size_t first)
{
    struct finding *answers = task->findings + first;
    size_t count = task->finding_count - first, kept = 0;
    qsort(answers, count, sizeof *answers, compare_by_wording);
    for (size_t i = 0; i < count; i++) {
        if (kept > 0 && compare_wordings(answers[kept - 1].text, answers[i].text) == 0)
            answers[kept - 1].score += answers[i].score;
        else
            answers[kept++] = answers[i];
    }
    task->finding_count = first + kept;
}

static enum status choose_answers(struct answering *self, struct error *err)
{
    struct token_task *task = &self->task;
    pool_answers(task, self->first_finding);
    if (self->may_have_no_answer) {
        struct finding none = {
            .text = text_of(""), .score = self->no_answer_score, .index = INT64_MAX};
        TRY(token_task_add(task, none, err));
    }

    size_t count = task->finding_count - self->first_finding;
    qsort(task->findings + self->first_finding, count, sizeof *task->findings, compare_by_score);
    task->finding_count = self->first_finding + MIN(count, self->top_count);
    return ST_OK;
}

static enum status answer_some(struct token_task *task, bool *is_done, struct error *err)
{
    struct answering *self = CONTAINER_OF(task, struct answering, task);
    const struct windowed_text *text = &task->texts[task->next];
    if (task->next_part == 0) {
        self->first_finding = task->finding_count;
        self->no_answer_score = INFINITY;
    }

    *is_done = task->next_part == text->window_count;
    return *is_done ? choose_answers(self, err)
                    : read_window(self, text, &text->windows[task->next_part++], err);
}

static enum status find_answers(struct binding *binding, struct error *err)
{
    return token_task_work(binding, answer_some, err);
}

/* The form */

static const struct port inputs[] = {
    [PORT_QUESTION] = {"question", DT_BYTES, {1, {-1}}, .optional = false},
    [PORT_CONTEXT] = {"context", DT_BYTES, {1, {-1}}, .optional = false},
};

static const struct port outputs[] = {
    COLUMN_PORT("text_index", DT_I64), COLUMN_PORT("answer", DT_BYTES),
    COLUMN_PORT("score", DT_F32),      COLUMN_PORT("start", DT_I64),
    COLUMN_PORT("end", DT_I64),
};

static enum status publish(struct binding *binding, struct error *err)
{
    static const size_t columns[COUNT_OF(outputs)] = {COLUMN(text_index), COLUMN(text),
                                                      COLUMN(score), COLUMN(start), COLUMN(end)};
    return token_task_publish(binding, columns, err);
}

static const struct stage stages[] = {
    {.run = read_request}, {token_task_cut, .name = "tokenize"},
    {.is_graph = true},    {find_answers, .name = "find answers"},
    {.run = publish},      {0},
};

const struct text_form question_answerer_form = {TASK_QUESTION_ANSWERING, stages, inputs,
                                                 .input_count = COUNT_OF(inputs),
                                                 FORM_OUTPUTS(outputs)};

/* entities.c: token classification, which labels each token and groups the tokens into entities.
 *
 *     tokens -> words, each with a label -> groups of words with one tag -> those of all windows
 *
 * Without a strategy for words, each token is a word. Without any, each is an entity. */
#include <stdlib.h>

#include "base/utf8.h"
#include "models/stages/parameters.h"
#include "models/token_tasks/forms.h"
#include "models/token_tasks/token_task.h"
#include "text/tokenizer/decode.h"

enum {
    PORT_TEXT,
    PORT_IGNORED,
};

enum aggregation {
    AGGREGATE_NONE,
    AGGREGATE_SIMPLE,

    /* These give a word the label of its first token, of its tokens' mean, or of its surest. */
    AGGREGATE_FIRST,
    AGGREGATE_AVERAGE,
    AGGREGATE_MAX,
};

struct labelling {
    struct token_task task;
    int strategy;
    bool *is_ignored; /* for each label */

    /* What is being read. */
    const struct windowed_text *text;
    const struct text_window *window;
    size_t first_finding; /* of that text */
};

/* The tokens [begin, end). */
struct labelled_word {
    size_t begin, end;
    size_t label;
    float score;
};

/* Labels */

/* What a reply calls a label: in a group, "PER" for "B-PER". */
static const char *shown_label(const struct labelling *self, size_t label)
{
    const char *name = self->task.info->labels[label];
    const char *dash = self->strategy == AGGREGATE_NONE ? NULL : strchr(name, '-');
    return dash ? dash + 1 : name;
}

static bool begins_entity(const char *label)
{
    return strncmp(label, "B-", 2) == 0;
}

static const char *tag_of(const char *label)
{
    return begins_entity(label) || strncmp(label, "I-", 2) == 0 ? label + 2 : label;
}

static bool continues_entity(const struct labelling *self, size_t last, size_t next)
{
    const char *const *labels = self->task.info->labels;
    return self->strategy != AGGREGATE_NONE && !begins_entity(labels[next]) &&
           strcmp(tag_of(labels[last]), tag_of(labels[next])) == 0;
}

static enum status read_ignored_labels(struct labelling *self, struct error *err)
{
    static const struct text outside = {"O", 1};
    struct binding *binding = self->task.binding;
    const struct text *names = &outside;
    size_t count = 1, label_count = (size_t)self->task.info->width;
    if (tensor_is_present(&binding->inputs[PORT_IGNORED]))
        TRY(token_task_strings(binding, PORT_IGNORED, &names, &count, err));

    if (!(self->is_ignored = ARENA_NEW(binding->arena, bool, label_count)))
        return arena_fail(binding->arena, err);
    for (size_t label = 0; label < label_count; label++)
        for (size_t i = 0; i < count; i++)
            self->is_ignored[label] |= text_equals(names[i], shown_label(self, label));
    return ST_OK;
}

static enum status read_request(struct binding *binding, struct error *err)
{
    static const struct choice strategies[] = {
        {"none", AGGREGATE_NONE},       {"simple", AGGREGATE_SIMPLE}, {"first", AGGREGATE_FIRST},
        {"average", AGGREGATE_AVERAGE}, {"max", AGGREGATE_MAX},       {0},
    };
    TRY(token_task_create(binding, sizeof(struct labelling), PORT_TEXT, err));
    struct labelling *self = binding->state;

    self->task.overlap_key = "stride";
    self->strategy = AGGREGATE_SIMPLE;
    TRY(token_task_number(binding, self->task.overlap_key, 0, &(size_t){0}, err));
    TRY(parameter_choice(binding->request, "aggregation_strategy", strategies, &self->strategy,
                         err));
    return read_ignored_labels(self, err);
}

/* Tokens */

static float *probabilities_of(const struct labelling *self, size_t token)
{
    float *rows = self->window->outputs->data;
    return rows + window_row(self->text, self->window, token) * (size_t)self->task.info->width;
}

static bool is_unknown(const struct labelling *self, size_t token)
{
    return self->text->tokens.ids[token] ==
           tokenizer_traits(self->task.info->tokenizer)->unknown_id;
}

static struct text spelling_of(const struct labelling *self, size_t token)
{
    if (is_unknown(self, token))
        return windowed_text_span(self->text, token, token);
    return tokenizer_token_text(self->task.info->tokenizer, self->text->tokens.ids[token]);
}

/* By the pipeline's rule, which does not ask the tokenizer for its words. A token with a prefix
 * such as "##" is longer than its place in the text. With no such prefixes, a word follows a space.
 */
static bool continues_word(const struct labelling *self, size_t token)
{
    const struct windowed_text *text = self->text;
    if (self->strategy < AGGREGATE_FIRST || is_unknown(self, token))
        return false;

    if (tokenizer_traits(self->task.info->tokenizer)->marks_subwords) {
        struct text spelling = spelling_of(self, token);
        struct text_range place = text->characters[token];
        return utf8_count(spelling.bytes, spelling.length) != place.end - place.begin;
    }

    size_t at = text->tokens.offsets[token].begin;
    return at > 0 && text->text.bytes[at - 1] != ' ' &&
           (at == text->text.length || text->text.bytes[at] != ' ');
}

/* Words */

static void take_best_label(const struct labelling *self, size_t token, struct labelled_word *word)
{
    const float *probabilities = probabilities_of(self, token);
    for (size_t label = 0; label < (size_t)self->task.info->width; label++) {
        if (probabilities[label] > word->score) {
            word->label = label;
            word->score = probabilities[label];
        }
    }
}

/* It leaves the mean in the row of the word's first token. */
static void average_tokens(const struct labelling *self, const struct labelled_word *word)
{
    float *mean = probabilities_of(self, word->begin);
    for (size_t label = 0; label < (size_t)self->task.info->width; label++) {
        for (size_t token = word->begin + 1; token < word->end; token++)
            mean[label] += probabilities_of(self, token)[label];
        mean[label] /= (float)(word->end - word->begin);
    }
}

static struct labelled_word read_word(const struct labelling *self, size_t begin)
{
    struct labelled_word word = {begin, .end = begin + 1};
    while (word.end < self->window->end && continues_word(self, word.end))
        word.end++;

    if (self->strategy == AGGREGATE_AVERAGE)
        average_tokens(self, &word);
    size_t end = self->strategy == AGGREGATE_MAX ? word.end : begin + 1;
    for (size_t token = begin; token < end; token++)
        take_best_label(self, token, &word);
    return word;
}

static enum status spell_word(struct labelling *self, const struct labelled_word *word,
                              struct text *out, struct error *err)
{
    *out = spelling_of(self, word->begin);
    if (self->strategy < AGGREGATE_FIRST)
        return ST_OK;

    struct arena *scratch = &self->task.scratch;
    struct text *spellings = ARENA_NEW(scratch, struct text, word->end - word->begin);
    if (!spellings)
        return arena_fail(scratch, err);
    for (size_t token = word->begin; token < word->end; token++)
        spellings[token - word->begin] = spelling_of(self, token);
    return tokenizer_join(self->task.info->tokenizer, spellings, word->end - word->begin, scratch,
                          out, err);
}

/* Entities */

static enum status add_entity(struct labelling *self, const struct labelled_word *words,
                              size_t count, struct error *err)
{
    struct token_task *task = &self->task;
    struct text *spellings = ARENA_NEW(&task->scratch, struct text, count);
    if (!spellings)
        return arena_fail(&task->scratch, err);

    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        TRY(spell_word(self, &words[i], &spellings[i], err));
        sum += words[i].score;
    }

    struct finding entity = {
        .label = text_of(shown_label(self, words->label)),
        .text = spellings[0],
        .score = (float)(sum / (double)count),
        .start = self->text->characters[words->begin].begin,
        .end = self->text->characters[words[count - 1].end - 1].end,
        .index = (int64_t)words->begin,
    };
    if (self->strategy != AGGREGATE_NONE)
        TRY(tokenizer_join(task->info->tokenizer, spellings, count, task->binding->arena,
                           &entity.text, err));
    return token_task_add(task, entity, err);
}

/* Tokens that stay apart are each taken from one window: where two overlap, they meet halfway. */
static struct token_run tokens_to_read(const struct labelling *self)
{
    const struct text_window *window = self->window, *all = self->text->windows;
    struct token_run run = {window->begin, window->end};
    if (self->strategy == AGGREGATE_NONE && window > all)
        run.begin = (window[-1].end + window->begin) / 2;
    if (self->strategy == AGGREGATE_NONE && window + 1 < all + self->text->window_count)
        run.end = (window->end + window[1].begin) / 2;
    return run;
}

static enum status read_window(struct labelling *self, struct error *err)
{
    struct token_task *task = &self->task;
    struct token_run run = tokens_to_read(self);
    TRY(window_check_logits(task, self->window, err));
    for (size_t token = run.begin; token < run.end; token++)
        token_task_softmax(probabilities_of(self, token), (size_t)task->info->width, 1);

    struct labelled_word *words =
        ARENA_NEW(&task->scratch, struct labelled_word, run.end - run.begin);
    if (!words)
        return arena_fail(&task->scratch, err);
    size_t count = 0;
    for (size_t token = run.begin; token < run.end; token = words[count++].end)
        words[count] = read_word(self, token);

    for (size_t first = 0, end; first < count; first = end) {
        for (end = first + 1; end < count; end++)
            if (!continues_entity(self, words[end - 1].label, words[end].label))
                break;
        if (!self->is_ignored[words[first].label])
            TRY(add_entity(self, &words[first], end - first, err));
    }
    return ST_OK;
}

/* All the windows of a text */

static bool is_better(const struct finding *a, const struct finding *b)
{
    int64_t surplus = (a->end - a->start) - (b->end - b->start);
    return surplus > 0 || (surplus == 0 && a->score > b->score);
}

static int compare_by_start(const void *first, const void *second)
{
    const struct finding *a = first, *b = second;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return (a->token > b->token) - (a->token < b->token);
}

/* Of entities that overlap, the longest stays, or else the surest. */
static void merge_windows(struct token_task *task, size_t first)
{
    struct finding *entities = task->findings + first;
    size_t count = task->finding_count - first, kept = 1;

    /* qsort() is not stable, and this column is free. */
    for (size_t i = 0; i < count; i++)
        entities[i].token = (int64_t)i;
    qsort(entities, count, sizeof *entities, compare_by_start);

    for (size_t i = 1; i < count; i++) {
        if (entities[i].start >= entities[kept - 1].end)
            entities[kept++] = entities[i];
        else if (is_better(&entities[i], &entities[kept - 1]))
            entities[kept - 1] = entities[i];
    }
    task->finding_count = first + kept;
}

static enum status label_some(struct token_task *task, bool *is_done, struct error *err)
{
    struct labelling *self = CONTAINER_OF(task, struct labelling, task);
    if (task->next_part == 0)
        self->first_finding = task->finding_count;
    self->text = &task->texts[task->next];
    self->window = &self->text->windows[task->next_part++];
    TRY(read_window(self, err));

    *is_done = task->next_part == self->text->window_count;
    bool may_overlap = self->strategy != AGGREGATE_NONE && self->text->window_count > 1;
    if (*is_done && may_overlap && task->finding_count > self->first_finding)
        merge_windows(task, self->first_finding);
    return ST_OK;
}

static enum status find_entities(struct binding *binding, struct error *err)
{
    return token_task_work(binding, label_some, err);
}

/* The form */

static const struct port inputs[] = {
    [PORT_TEXT] = {"text", DT_BYTES, {1, {-1}}, .optional = false},
    [PORT_IGNORED] = {"ignore_labels", DT_BYTES, {1, {-1}}, .optional = true},
};

static const struct port outputs[] = {
    COLUMN_PORT("text_index", DT_I64), COLUMN_PORT("entity", DT_BYTES),
    COLUMN_PORT("word", DT_BYTES),     COLUMN_PORT("score", DT_F32),
    COLUMN_PORT("start", DT_I64),      COLUMN_PORT("end", DT_I64),
    COLUMN_PORT("index", DT_I64),
};

static enum status publish(struct binding *binding, struct error *err)
{
    static const size_t columns[COUNT_OF(outputs)] = {
        COLUMN(text_index), COLUMN(label), COLUMN(text),  COLUMN(score),
        COLUMN(start),      COLUMN(end),   COLUMN(index),
    };
    return token_task_publish(binding, columns, err);
}

static const struct stage stages[] = {
    {.run = read_request}, {token_task_cut, .name = "tokenize"},
    {.is_graph = true},    {find_entities, .name = "find entities"},
    {.run = publish},      {0},
};

const struct text_form token_classifier_form = {TASK_TOKEN_CLASSIFICATION, stages, inputs,
                                                .input_count = COUNT_OF(inputs),
                                                FORM_OUTPUTS(outputs)};

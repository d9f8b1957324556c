/* text_classification.c: a text's labels, among the model's own or among those of the request. */
#include <strings.h>

#include "server/api/tasks/labels.h"
#include "server/api/tasks/routes.h"

static const char *const truncation_keys[] = {"truncate", "truncation_direction", NULL};

static const float *logits_of(const struct task_call *call, size_t index)
{
    const float *rows = task_output(call, "logits")->data;
    return rows + index * (size_t)call->model->text->width;
}

/* Zero-shot: a model of natural language inference judges whether the text entails a sentence that
 * is made of each label. */

struct zero_shot_options {
    struct candidate_options candidates;
    bool is_multi_label;
};

/* The number of labels, if the model has none of that name. */
static int64_t find_entailment(const struct text_info *info)
{
    int64_t label = 0;
    while (label < info->width && strncasecmp(info->labels[label], "entail", strlen("entail")) != 0)
        label++;
    return label;
}

static enum status prepare_zero_shot(struct task_call *call, struct error *err)
{
    const struct text_info *info = call->model->text;
    if (find_entailment(info) == info->width || info->width < 2)
        return fail(err, ST_INVALID,
                    "parameters.candidate_labels: zero-shot classification needs a model with the "
                    "label 'entailment' and its opposite, and model '%s' has no such labels",
                    call->model->name);

    const struct zero_shot_options *options = call->options;
    size_t count = options->candidates.labels.count;
    struct text *hypotheses;
    TRY(candidates_make_hypotheses(call, &options->candidates, &hypotheses, err));

    struct text *premises = ARENA_NEW(call->inference.arena, struct text, count);
    if (!premises)
        return arena_fail(call->inference.arena, err);
    for (size_t i = 0; i < count; i++)
        premises[i] = call->texts[0];

    task_add_input(call, "text", premises, count);
    task_add_input(call, "text_pair", hypotheses, count);
    return ST_OK;
}

/* Labels compete by their entailment. One that stands alone competes with its contradiction, and a
 * softmax of two is the sigmoid of their difference. */
static enum status encode_zero_shot(struct task_call *call, struct json_writer *json,
                                    struct error *err)
{
    const struct zero_shot_options *options = call->options;
    size_t count = options->candidates.labels.count;
    float *logits = ARENA_NEW(call->inference.arena, float, count);
    if (!logits)
        return arena_fail(call->inference.arena, err);

    bool stands_alone = options->is_multi_label || count == 1;
    int64_t entailment = find_entailment(call->model->text);
    int64_t contradiction = entailment == 0 ? call->model->text->width - 1 : 0;
    for (size_t i = 0; i < count; i++) {
        const float *row = logits_of(call, i);
        logits[i] = row[entailment] - (stands_alone ? row[contradiction] : 0);
    }
    return candidates_write(call, json, &options->candidates, logits,
                            stands_alone ? SCORE_SIGMOID : SCORE_SOFTMAX, err);
}

#define USUAL_HYPOTHESIS "This example is {}."

static const struct zero_shot_options zero_shot_defaults = {
    .candidates.hypothesis_template = {USUAL_HYPOTHESIS, sizeof USUAL_HYPOTHESIS - 1}};

static const struct request_field zero_shot_fields[] = {
    CANDIDATE_FIELDS,
    {"multi_label", field_read_bool, .offset = offsetof(struct zero_shot_options, is_multi_label)},
    {0},
};

static const struct task_route zero_shot_route = {
    .read_inputs = task_read_text,
    .passed = truncation_keys,
    .fields = zero_shot_fields,
    TASK_OPTIONS(zero_shot_defaults),
    .prepare = prepare_zero_shot,
    .encode = encode_zero_shot,
};

/* The model's own labels */

static enum status read_texts_or_pairs(struct field_reader *reader, const struct json_tree *value,
                                       void *place)
{
    bool is_list = value->kind == JSON_KIND_ARRAY && value->count > 0;
    if ((is_list ? value->children : value)->kind == JSON_KIND_OBJECT)
        return task_read_pairs(reader, value, place, (const char *[]){"text", "text_pair"});
    return task_read_texts(reader, value, place);
}

static enum status encode_labels(struct task_call *call, struct json_writer *json,
                                 struct error *err)
{
    const struct text_info *info = call->model->text;
    json_begin_array(json, NULL);
    for (size_t i = 0; i < call->count; i++)
        TRY(labels_write_best(call, json, logits_of(call, i), info->labels, (size_t)info->width,
                              info->label_scores, err));
    json_end_array(json);
    return ST_OK;
}

static const struct task_route *identify(const struct task_call *call)
{
    return candidates_are_given(call) ? &zero_shot_route : call->route;
}

void serve_text_classification(const struct api_call *call)
{
    static const struct label_options defaults = {.top_count = SIZE_MAX};
    static const struct task_route route = {
        .port = "text",
        .read_inputs = read_texts_or_pairs,
        .passed = truncation_keys,
        .fields = label_fields,
        TASK_OPTIONS(defaults),
        .identify = identify,
        .encode = encode_labels,
    };
    task_serve(call, &route);
}

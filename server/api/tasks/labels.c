#include "server/api/tasks/labels.h"

/* Each label gets a copy of the template, so a long one would make much of a small request. */
#define MAX_TEMPLATE_BYTES 4096

static void write_label(struct json_writer *json, struct text label, float score)
{
    json_begin_object(json, NULL);
    json_write_text(json, "label", label);
    json_write_float(json, "score", score);
    json_end_object(json);
}

/* Classification */

static enum status read_top_count(struct field_reader *reader, const struct json_tree *value,
                                  void *place)
{
    if (field_read_count(reader, value, place) != ST_OK || *(size_t *)place == 0)
        return field_expected(reader, value, "a whole number from 1 up");
    return ST_OK;
}

static enum status read_function(struct field_reader *reader, const struct json_tree *value,
                                 void *place)
{
    static const char *const words[] = {
        [SCORE_SOFTMAX] = "softmax", [SCORE_SIGMOID] = "sigmoid", [SCORE_LOGIT] = "none", NULL};
    struct word_choice choice = {.words = words};
    TRY(field_read_word(reader, value, &choice));

    struct label_options *options = place;
    options->has_function = true;
    options->function = (enum score_function)choice.index;
    return ST_OK;
}

const struct request_field label_fields[] = {
    {"top_k", read_top_count, .offset = offsetof(struct label_options, top_count)},
    {"function_to_apply", .read = read_function},
    {0},
};

enum status labels_write_best(struct task_call *call, struct json_writer *json, const float *logits,
                              const char *const *labels, size_t count,
                              enum score_function own_function, struct error *err)
{
    const struct label_options *options = call->options;
    struct ranked *ranked = ARENA_NEW(call->inference.arena, struct ranked, count);
    if (!ranked)
        return arena_fail(call->inference.arena, err);
    rank_labels(logits, count, options->has_function ? options->function : own_function, ranked);

    json_begin_array(json, NULL);
    for (size_t i = 0; i < MIN(count, options->top_count); i++)
        write_label(json, text_of(labels[ranked[i].index]), ranked[i].score);
    json_end_array(json);
    return ST_OK;
}

/* Zero-shot classification */

bool candidates_are_given(const struct task_call *call)
{
    return json_tree_member(json_tree_member(&call->body, "parameters"), "candidate_labels");
}

/* A template without its "{}", and where that stood. */
struct hypothesis_frame {
    struct text text;
    size_t label_at;
};

static enum status read_template(struct text template, struct arena *arena,
                                 struct hypothesis_frame *out, struct error *err)
{
    if (template.length > MAX_TEMPLATE_BYTES)
        return fail(err, ST_INVALID,
                    "parameters.hypothesis_template: expected at most %d bytes, found %zu",
                    MAX_TEMPLATE_BYTES, template.length);

    char *bytes = arena_alloc(arena, template.length);
    if (!bytes)
        return arena_fail(arena, err);

    size_t length = 0, label_count = 0, stray_count = 0;
    for (size_t at = 0; at < template.length; at++) {
        char byte = template.bytes[at];
        int next = at + 1 < template.length ? template.bytes[at + 1] : 0;
        if (byte == '{' && next == '}') {
            out->label_at = length;
            label_count++;
        } else {
            bytes[length++] = byte;
            stray_count += (byte == '{' || byte == '}') && next != byte;
        }
        at += byte == '{' || byte == '}';
    }

    out->text = (struct text){bytes, length};
    if (label_count == 1 && stray_count == 0)
        return ST_OK;
    return fail(err, ST_INVALID,
                "parameters.hypothesis_template: expected {} once, for the label, and any other "
                "brace doubled");
}

enum status candidates_make_hypotheses(struct task_call *call,
                                       const struct candidate_options *candidates,
                                       struct text **out, struct error *err)
{
    struct arena *arena = call->inference.arena;
    struct hypothesis_frame frame = {.text = text_of("")};
    TRY(text_check_count(&call->model->config, candidates->labels.count, err));
    TRY(read_template(candidates->hypothesis_template, arena, &frame, err));
    if (!(*out = ARENA_NEW(arena, struct text, candidates->labels.count)))
        return arena_fail(arena, err);

    for (size_t i = 0; i < candidates->labels.count; i++) {
        struct text label = candidates->labels.items[i];
        char *bytes = arena_alloc(arena, frame.text.length + label.length);
        if (!bytes)
            return arena_fail(arena, err);

        char *end = mempcpy(bytes, frame.text.bytes, frame.label_at);
        end = mempcpy(end, label.bytes, label.length);
        memcpy(end, frame.text.bytes + frame.label_at, frame.text.length - frame.label_at);
        (*out)[i] = (struct text){bytes, frame.text.length + label.length};
    }
    return ST_OK;
}

enum status candidates_write(struct task_call *call, struct json_writer *json,
                             const struct candidate_options *candidates, const float *logits,
                             enum score_function function, struct error *err)
{
    const struct text_list *labels = &candidates->labels;
    struct ranked *ranked = ARENA_NEW(call->inference.arena, struct ranked, labels->count);
    if (!ranked)
        return arena_fail(call->inference.arena, err);
    rank_labels(logits, labels->count, function, ranked);

    json_begin_array(json, NULL);
    for (size_t i = 0; i < labels->count; i++)
        write_label(json, labels->items[ranked[i].index], ranked[i].score);
    json_end_array(json);
    return ST_OK;
}

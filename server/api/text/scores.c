#include "server/api/text/scores.h"

#include <math.h>
#include <stdlib.h>

#include "base/macros.h"

static int compare_ranked(const void *first, const void *second)
{
    const struct ranked *a = first;
    const struct ranked *b = second;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

/* By logit, since a sigmoid rounds large ones to the same score. */
static void sort_logits(const float *logits, size_t count, struct ranked *out)
{
    for (size_t i = 0; i < count; i++)
        out[i] = (struct ranked){logits[i], i};
    qsort(out, count, sizeof *out, compare_ranked);
}

static float sigmoid(float logit)
{
    return (float)(1 / (1 + exp(-(double)logit)));
}

static void apply_softmax(struct ranked *sorted, size_t count)
{
    double best = sorted[0].score;
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += exp(sorted[i].score - best);
    for (size_t i = 0; i < count; i++)
        sorted[i].score = (float)(exp(sorted[i].score - best) / sum);
}

void rank_labels(const float *logits, size_t count, enum score_function function,
                 struct ranked *out)
{
    sort_logits(logits, count, out);
    if (function == SCORE_SOFTMAX)
        apply_softmax(out, count);
    for (size_t i = 0; function == SCORE_SIGMOID && i < count; i++)
        out[i].score = sigmoid(out[i].score);
}

enum status rerank_read_query(struct json_reader *reader, void *target)
{
    struct text_call *call = target;
    return json_read_text(reader, &call->query);
}

enum status rerank_read_wants_texts(struct json_reader *reader, void *target)
{
    struct text_call *call = target;
    return json_read_bool(reader, &call->wants_texts);
}

enum status rerank_prepare(struct text_call *call, struct error *err)
{
    text_add_parameter(call, (struct parameter){"rerank", PARAMETER_BOOL, .boolean = true});
    call->second_texts = call->texts;
    call->texts = ARENA_NEW(call->inference.arena, struct text, call->count);
    if (!call->texts)
        return arena_fail(call->inference.arena, err);

    for (size_t i = 0; i < call->count; i++)
        call->texts[i] = call->query;
    return ST_OK;
}

static void write_result(struct json_writer *json, const struct text_call *call,
                         const struct rerank_spelling *spelling, struct ranked result)
{
    /* MaxSim is no logit: its sigmoid would be 1 for every document. */
    bool is_raw = call->wants_raw_scores || call->model->text->kind == TEXT_MULTI_VECTOR;
    json_begin_object(json, NULL);
    json_write_unsigned(json, "index", result.index);
    json_write_float(json, spelling->score, is_raw ? result.score : sigmoid(result.score));

    if (call->wants_texts) {
        if (spelling->document)
            json_begin_object(json, spelling->document);
        json_write_text(json, "text", call->second_texts[result.index]);
        if (spelling->document)
            json_end_object(json);
    }
    json_end_object(json);
}

enum status rerank_write_results(struct json_writer *json, struct text_call *call,
                                 const struct rerank_spelling *spelling, struct error *err)
{
    struct ranked *results = ARENA_NEW(call->inference.arena, struct ranked, call->count);
    if (!results)
        return arena_fail(call->inference.arena, err);
    sort_logits(text_result(call, 0), call->count, results);

    size_t count = call->top_count > 0 ? (size_t)MIN(call->top_count, call->count) : call->count;
    json_begin_array(json, spelling->results);
    for (size_t i = 0; i < count; i++)
        write_result(json, call, spelling, results[i]);
    json_end_array(json);
    return ST_OK;
}

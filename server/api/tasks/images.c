/* images.c: the tasks that take an image. */
#include <math.h>

#include "models/image/model.h"
#include "server/api/tasks/labels.h"
#include "server/api/tasks/routes.h"

#define IMAGE_PORT "image"

/* Embedding */

static enum status encode_embedding(struct task_call *call, struct json_writer *json,
                                    struct error *err)
{
    (void)err;
    const struct tensor *embedding = task_output(call, "embedding");
    json_begin_array(json, NULL);
    json_write_elements(json, NULL, embedding->data, DT_F32, embedding->shape.dims[1]);
    json_end_array(json);
    return ST_OK;
}

static const struct task_route embedding_route = {
    IMAGE_PORT, task_read_file, .passed = (const char *const[]){"normalize", "dimensions", NULL},
    .encode = encode_embedding};

void serve_image_feature_extraction(const struct api_call *call)
{
    task_serve(call, &embedding_route);
}

/* Classification */

static enum status encode_labels(struct task_call *call, struct json_writer *json,
                                 struct error *err)
{
    const struct image_info *info = call->model->image;
    return labels_write_best(call, json, task_output(call, "logits")->data, info->labels,
                             (size_t)info->label_count, info->scores, err);
}

void serve_image_classification(const struct api_call *call)
{
    static const struct label_options defaults = {.top_count = 5};
    static const struct task_route route = {IMAGE_PORT, task_read_file, .fields = label_fields,
                                            TASK_OPTIONS(defaults), .encode = encode_labels};
    task_serve(call, &route);
}

/* Zero-shot classification */

/* A file that is the whole body can bring no labels. */
static const struct task_route *identify_zero_shot(const struct task_call *call)
{
    return call->body.kind == JSON_KIND_NULL ? &embedding_route : call->route;
}

static enum status add_captions(struct task_call *call, struct error *err)
{
    const struct candidate_options *candidates = call->options;
    struct text *captions;
    TRY(candidates_make_hypotheses(call, candidates, &captions, err));
    task_add_input(call, "caption", captions, candidates->labels.count);
    task_want_output(call, "logits");
    return ST_OK;
}

static enum status encode_candidates(struct task_call *call, struct json_writer *json,
                                     struct error *err)
{
    return candidates_write(call, json, call->options, task_output(call, "logits")->data,
                            call->model->image->scores, err);
}

void serve_zero_shot_image_classification(const struct api_call *call)
{
    static const char template[] = "This is a photo of {}.";
    static const struct candidate_options defaults = {
        .hypothesis_template = {template, sizeof template - 1}};
    static const struct request_field fields[] = {CANDIDATE_FIELDS, {0}};
    static const struct task_route route = {
        IMAGE_PORT,
        task_read_file,
        .fields = fields,
        TASK_OPTIONS(defaults),
        .identify = identify_zero_shot,
        .prepare = add_captions,
        .encode = encode_candidates,
    };
    task_serve(call, &route);
}

/* Detection */

struct detection_options {
    double threshold;
};

/* The likeliest of `count` labels. One more logit follows theirs, for there being no object. */
static struct ranked best_label(const float *logits, size_t count)
{
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        best = logits[i] > logits[best] ? i : best;

    double sum = 0;
    for (size_t i = 0; i <= count; i++)
        sum += exp((double)logits[i] - logits[best]);
    return (struct ranked){(float)(1 / sum), best};
}

static void write_object(struct json_writer *json, const char *label, float score, const float *box)
{
    static const char *const sides[BOX_SIDES] = {"xmin", "ymin", "xmax", "ymax"};
    json_begin_object(json, NULL);
    json_write_string(json, "label", label);
    json_write_float(json, "score", score);
    json_begin_object(json, "box");
    for (int i = 0; i < BOX_SIDES; i++)
        json_write_signed(json, sides[i], (int64_t)box[i]);
    json_end_object(json);
    json_end_object(json);
}

static enum status encode_objects(struct task_call *call, struct json_writer *json,
                                  struct error *err)
{
    (void)err;
    const struct image_info *info = call->model->image;
    const struct detection_options *options = call->options;
    const struct tensor *logits = task_output(call, "logits");
    const float *boxes = task_output(call, "boxes")->data;

    json_begin_array(json, NULL);
    for (int64_t i = 0; i < logits->shape.dims[1]; i++) {
        struct ranked best = best_label((const float *)logits->data + i * logits->shape.dims[2],
                                        (size_t)info->label_count);
        if (best.score > options->threshold)
            write_object(json, info->labels[best.index], best.score, boxes + i * BOX_SIDES);
    }
    json_end_array(json);
    return ST_OK;
}

void serve_object_detection(const struct api_call *call)
{
    static const struct detection_options defaults = {.threshold = 0.5};
    static const struct request_field fields[] = {
        {"threshold", field_read_real, .offset = offsetof(struct detection_options, threshold)},
        {0},
    };
    static const struct task_route route = {IMAGE_PORT, task_read_file, .fields = fields,
                                            TASK_OPTIONS(defaults), .encode = encode_objects};
    task_serve(call, &route);
}

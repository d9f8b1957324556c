/* table.c: the route of each task, behind POST /models/NAME. */
#include "server/api/demand.h"
#include "server/api/tasks/routes.h"
#include "server/api/text/routes.h"

/* Its keys are those of TEI, and like that route it looks the model up by itself. */
void serve_feature_extraction(const struct api_call *call)
{
    serve_tei_root(&(struct api_call){call->api, call->exchange, .model = call->model});
}

static route_fn *const task_routes[MODEL_TASK_COUNT] = {
    [TASK_FEATURE_EXTRACTION] = serve_feature_extraction,
    [TASK_TEXT_RANKING] = serve_text_classification,
    [TASK_TEXT_CLASSIFICATION] = serve_text_classification,
    [TASK_TOKEN_CLASSIFICATION] = serve_token_classification,
    [TASK_QUESTION_ANSWERING] = serve_question_answering,
    [TASK_FILL_MASK] = serve_fill_mask,
    [TASK_TEXT_GENERATION] = serve_text_generation,

    /* Encoder-decoders */
    [TASK_TEXT2TEXT_GENERATION] = serve_text2text_generation,
    [TASK_SUMMARIZATION] = serve_text2text_generation,
    [TASK_TRANSLATION] = serve_text2text_generation,

    /* Images */
    [TASK_IMAGE_FEATURE_EXTRACTION] = serve_image_feature_extraction,
    [TASK_IMAGE_CLASSIFICATION] = serve_image_classification,
    [TASK_ZERO_SHOT_IMAGE_CLASSIFICATION] = serve_zero_shot_image_classification,
    [TASK_OBJECT_DETECTION] = serve_object_detection,

    /* Sound */
    [TASK_SPEECH_RECOGNITION] = serve_speech_recognition,
};

static enum status find_route(struct api_call *call, route_fn **out, struct error *err)
{
    TRY(api_acquire(call->api, call->exchange, call->model, NULL, &call->served, err));
    if ((*out = task_routes[model_for_task(call->served->model)->task]))
        return ST_OK;
    return fail(err, ST_INVALID,
                "model '%s' is a model of tensors, and has no task; call /v2/models/%s/infer",
                call->model, call->model);
}

void serve_task(const struct api_call *routed)
{
    struct api_call call = *routed;
    route_fn *serve;
    struct error err;
    enum status status = find_route(&call, &serve, &err);
    if (status == ST_OK)
        serve(&call);
    else if (!api_defer(call.api, call.exchange, status))
        reply_refusal(call.exchange, task_write_error,
                      (struct refusal){.status = status_http(status), .message = err.text});
    served_release(call.served);
}

/* table.c: the route of each task, behind POST /models/NAME. */
#include "server/api/tasks/routes.h"

static route_fn *const task_routes[MODEL_TASK_COUNT] = {
    [TASK_FEATURE_EXTRACTION] = serve_feature_extraction,
    [TASK_TEXT_RANKING] = serve_text_classification,
    [TASK_TEXT_CLASSIFICATION] = serve_text_classification,
    [TASK_TOKEN_CLASSIFICATION] = serve_token_classification,
    [TASK_QUESTION_ANSWERING] = serve_question_answering,
    [TASK_FILL_MASK] = serve_fill_mask,
    [TASK_TEXT_GENERATION] = serve_text_generation,

    /* Encoder-decoders */

    /* Images */

    /* Sound */
};

void serve_task(const struct api_call *call)
{
    route_fn *serve = task_routes[call->served->model->task];
    if (serve) {
        serve(call);
        return;
    }

    struct error err;
    error_set(&err, "model '%s' is a model of tensors, and has no task; call /v2/models/%s/infer",
              call->model, call->model);
    reply_refusal(call->exchange, task_write_error,
                  (struct refusal){.status = CODE_BAD_REQUEST, .message = err.text});
}

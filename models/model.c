#include <string.h>

#include "models/model_ops.h"

const char *model_task_name(enum model_task task)
{
#define ROW(id, name) [TASK_##id] = name,
    static const char *const names[MODEL_TASK_COUNT] = {MODEL_TASK_LIST(ROW)};
    return names[task];
}

void model_destroy(struct model *model)
{
    if (!model)
        return;

    model_destroy(model->twin);
    model->ops->destroy(model);
}

struct model *model_as_text(struct model *model)
{
    return model->text ? model : model->twin;
}

struct model *model_as_generator(struct model *model)
{
    struct model *role = model->generator ? model : model->twin;
    return role && role->generator ? role : NULL;
}

struct model *model_for_task(struct model *model)
{
    return model->twin && model->task == TASK_FEATURE_EXTRACTION ? model->twin : model;
}

struct model *model_for_request(struct model *model, const struct request *request)
{
    if (!model->twin)
        return model;
    if (request->generation)
        return model_as_generator(model);
    if (request->id_lists)
        return model_as_text(model);

    for (size_t i = 0; i < request->input_count; i++)
        if (strcmp(request->inputs[i].name, model->twin->inputs[0].name) == 0)
            return model->twin;
    return model;
}

struct program *model_program(struct model *model)
{
    return model->ops->program(model);
}

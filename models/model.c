#include <string.h>

#include "models/model_ops.h"
#include "models/text/model.h"

const char *model_task_name(enum model_task task)
{
#define ROW(id, name) [TASK_##id] = (name),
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

/* The role that a request reaches by naming its first input. NULL if there is none. */
static struct model *other_role(const struct model *model)
{
    return model->text && model->text->mask_filler ? model->text->mask_filler : model->twin;
}

struct model *model_for_task(struct model *model)
{
    return other_role(model) && model->task == TASK_FEATURE_EXTRACTION ? other_role(model) : model;
}

struct model *model_for_request(struct model *model, const struct request *request)
{
    struct model *other = other_role(model);
    if (!other)
        return model;
    if (request->generation)
        return model_as_generator(model);
    if (request->id_lists)
        return model_as_text(model);

    for (size_t i = 0; i < request->input_count; i++)
        if (strcmp(request->inputs[i].name, other->inputs[0].name) == 0)
            return other;
    return model;
}

struct program *model_program(struct model *model)
{
    return model->ops->program(model);
}

#include "models/model_ops.h"

void model_destroy(struct model *model)
{
    if (model)
        model->ops->destroy(model);
}

struct program *model_program(struct model *model)
{
    return model->ops->program(model);
}

/* model.c: puts an image model together, with the stages of its task. */
#include <stdlib.h>

#include "base/macros.h"
#include "models/image/stages.h"
#include "models/model_ops.h"

static const struct port inputs[IMAGE_INPUT_COUNT] = {
    [INPUT_IMAGE] = {"image", DT_BYTES, {1, {-1}}, .optional = false},
    [INPUT_CAPTION] = {"caption", DT_BYTES, {1, {-1}}, .optional = true},
};

static const struct stage vector_stages[] = {
    {.run = image_read_request},
    {image_make_tasks, .name = "decode images"},
    {.is_graph = true},
    {.run = image_require_finite},
    {.run = image_finish_vectors},
    {.run = image_give_outputs},
    {0},
};

static const struct stage detector_stages[] = {
    {.run = image_read_request},
    {image_make_tasks, .name = "decode images"},
    {.is_graph = true},
    {.run = image_require_finite},
    {.run = image_place_boxes},
    {.run = image_give_outputs},
    {0},
};

static const struct stage dual_stages[] = {
    {.run = image_read_request},
    {.run = captions_check},
    {image_make_tasks, .name = "decode images"},
    {.is_graph = true},
    {.run = image_require_finite},
    {.run = image_finish_vectors},
    {.run = captions_embed},
    {.run = captions_return},
    {.run = captions_score},
    {.run = image_give_outputs},
    {0},
};

void image_draft_fini(struct image_draft *draft)
{
    model_destroy(draft->text_model);
    program_release(draft->program);
    arena_fini(&draft->arena);
}

static struct program *image_program(struct model *model)
{
    return program_retain(CONTAINER_OF(model, struct image_model, model)->parts.program);
}

static void image_destroy(struct model *model)
{
    image_draft_fini(&CONTAINER_OF(model, struct image_model, model)->parts);
    free(model);
}

static void take_program_outputs(struct image_model *self)
{
    const struct contract *contract = self->parts.program->contract;
    for (size_t i = 0; i < contract->output_count; i++) {
        const struct terminal *output = &contract->outputs[i];
        struct shape shape = dims_evaluate(&output->shape, NULL);
        shape.dims[0] = -1;
        bool is_extra = i > 0 && self->parts.task == TASK_IMAGE_CLASSIFICATION;
        self->outputs[i] = (struct port){output->name, DT_F32, shape, .optional = is_extra};
    }
    self->model.output_count = contract->output_count;
}

static void take_twin(struct image_model *self)
{
    self->model.twin = self->parts.text_model;
    self->parts.text_model = NULL;
    self->model.stages = dual_stages;
    self->model.input_count = IMAGE_INPUT_COUNT;
    self->model.output_count = MAX_IMAGE_OUTPUTS;

    struct shape vectors = self->outputs[DUAL_EMBEDDING].shape;
    self->outputs[DUAL_CAPTION_EMBEDDING] =
        (struct port){"caption_embedding", DT_F32, vectors, .optional = true};
    self->outputs[DUAL_LOGITS] = (struct port){"logits", DT_F32, {2, {-1, -1}}, .optional = true};
}

enum status model_from_image_draft(const char *name, struct image_draft *draft,
                                   const struct model_config *config, struct model **out,
                                   struct error *err)
{
    static const struct model_ops ops = {.program = image_program, .destroy = image_destroy};
    name = arena_strdup(&draft->arena, name);
    struct image_model *self = name ? malloc(sizeof *self) : NULL;
    if (!self)
        return fail_no_memory(err);

    self->parts = *draft;
    self->model = (struct model){
        .ops = &ops,
        .stages = draft->task == TASK_OBJECT_DETECTION ? detector_stages : vector_stages,
        .config = *config,
        .name = name,
        .platform = "tensord_image",
        .task = draft->task,
        .inputs = inputs,
        .input_count = 1,
        .outputs = self->outputs,
        .image = &self->parts.info,
    };
    take_program_outputs(self);
    if (draft->text_model)
        take_twin(self);

    *out = &self->model;
    return ST_OK;
}

/* model.c: puts a text model together, in the form of its kind. */
#include "models/model_ops.h"
#include "models/stages/text.h"
#include "models/token_tasks/forms.h"
#include "text/template/chat.h"

static const struct text_form *const forms[] = {
    [TEXT_EMBEDDER] = &embedder_form,
    [TEXT_CLASSIFIER] = &classifier_form,
    [TEXT_SPARSE_EMBEDDER] = &sparse_form,
    [TEXT_MULTI_VECTOR] = &multi_vector_form,
    [TEXT_TOKEN_CLASSIFIER] = &token_classifier_form,
    [TEXT_QUESTION_ANSWERER] = &question_answerer_form,
};

void text_draft_fini(struct text_draft *draft)
{
    program_release(draft->program);
    tokenizer_destroy(draft->info.tokenizer);
    tokenizer_destroy(draft->sparse.query_tokenizer);
    chat_template_destroy(draft->info.template_use.template);
    arena_fini(&draft->arena);
}

static struct program *text_program(struct model *model)
{
    return program_retain(text_model_of(model)->parts.program);
}

static void text_destroy(struct model *model)
{
    text_draft_fini(&((struct text_model *)model)->parts);
    free(model);
}

static const struct model_ops text_ops = {
    .program = text_program,
    .destroy = text_destroy,
};

static struct port with_widths(struct port port, const struct text_info *info)
{
    for (int64_t *size = port.shape.dims; size < port.shape.dims + port.shape.rank; size++) {
        if (*size == MODEL_WIDTH)
            *size = text_usual_width(info);
        else if (*size == TOKEN_WIDTH)
            *size = info->token_width;
    }
    return port;
}

/* False if memory runs out. */
static bool give_form(struct model *model, const struct text_form *form, struct text_draft *draft)
{
    struct port *outputs = ARENA_NEW(&draft->arena, struct port, form->output_count);
    for (size_t i = 0; outputs && i < form->output_count; i++)
        outputs[i] = with_widths(form->outputs[i], &draft->info);

    bool ranks = form->task == TASK_TEXT_CLASSIFICATION && draft->info.width == 1;
    model->task = ranks ? TASK_TEXT_RANKING : form->task;
    model->stages = form->stages;
    model->inputs = form->inputs;
    model->input_count = form->input_count;
    model->outputs = outputs;
    model->output_count = form->output_count;
    return outputs != NULL;
}

/* Makes a copy of the model in another form, unless that is NULL. False if memory runs out. */
static bool add_form(const struct model *model, const struct text_form *form,
                     struct text_draft *draft, struct model **out)
{
    if (!form)
        return true;
    if (!(*out = ARENA_NEW(&draft->arena, struct model, 1)))
        return false;

    **out = *model;
    return give_form(*out, form, draft);
}

static bool give_forms(struct model *model, struct text_draft *draft)
{
    struct text_info *info = &draft->info;
    const struct text_form *form = forms[info->kind];
    return give_form(model, form, draft) &&
           add_form(model, info->token_width > 0 ? form->token_embedder : NULL, draft,
                    &info->token_embedder) &&
           add_form(model, form->reranker, draft, &info->reranker) &&
           add_form(model, draft->mask_output > 0 ? &mask_filler_form : NULL, draft,
                    &info->mask_filler);
}

enum status model_from_text_draft(const char *name, struct text_draft *draft,
                                  const struct model_config *config, struct model **out,
                                  struct error *err)
{
    const struct feed *feeds;
    TRY(feeds_find(draft->program->contract, &draft->arena, &feeds, err));

    struct text_model *self = malloc(sizeof *self);
    if (!self)
        return fail_no_memory(err);

    self->model = (struct model){
        .ops = &text_ops,
        .config = *config,
        .name = arena_strdup(&draft->arena, name),
        .platform = "tensord_text",
        .text = &self->parts.info,
    };
    if (!self->model.name || !give_forms(&self->model, draft)) {
        free(self);
        return fail_no_memory(err);
    }

    self->parts = *draft;
    self->feeds = feeds;
    *out = &self->model;
    return ST_OK;
}

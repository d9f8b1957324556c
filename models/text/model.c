/* model.c: puts an embedder or a classifier together. */
#include "models/model_ops.h"
#include "models/stages/text.h"
#include "text/template/chat.h"

static const struct port text_inputs[TEXT_INPUT_COUNT] = {
    [INPUT_TEXT] = {"text", DT_BYTES, {1, {-1}}, .optional = false},
    [INPUT_PAIR] = {"text_pair", DT_BYTES, {1, {-1}}, .optional = true},
};

static const struct stage stages[] = {
    {.run = text_read_request},
    {.run = text_tokenize},
    {.is_graph = true},
    {.run = text_finish_vectors},
    {0},
};

void text_draft_fini(struct text_draft *draft)
{
    program_release(draft->program);
    tokenizer_destroy(draft->info.tokenizer);
    chat_template_destroy(draft->info.template_use.template);
    arena_fini(&draft->arena);
}

static struct program *text_program(struct model *model)
{
    return program_retain(((struct text_model *)model)->parts.program);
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

static enum model_task task_of(const struct text_info *info)
{
    if (info->kind == TEXT_EMBEDDER)
        return TASK_FEATURE_EXTRACTION;
    return info->width == 1 ? TASK_TEXT_RANKING : TASK_TEXT_CLASSIFICATION;
}

enum status model_from_text_draft(const char *name, struct text_draft *draft,
                                  const struct model_config *config, struct model **out,
                                  struct error *err)
{
    const struct feed *feeds;
    TRY(feeds_find(draft->program->contract, &draft->arena, &feeds, err));

    name = arena_strdup(&draft->arena, name);
    struct text_model *self = name ? malloc(sizeof *self) : NULL;
    if (!self)
        return fail_no_memory(err);

    const char *output = draft->info.kind == TEXT_EMBEDDER ? "embedding" : "logits";
    self->output =
        (struct port){output, DT_F32, {2, {-1, text_usual_width(&draft->info)}}, .optional = false};
    self->parts = *draft;
    self->feeds = feeds;
    self->model = (struct model){
        .ops = &text_ops,
        .stages = stages,
        .config = *config,
        .name = name,
        .platform = "tensord_text",
        .task = task_of(&draft->info),
        .inputs = text_inputs,
        .input_count = TEXT_INPUT_COUNT,
        .outputs = &self->output,
        .output_count = 1,
        .text = &self->parts.info,
    };

    *out = &self->model;
    return ST_OK;
}

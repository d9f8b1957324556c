/* text_tasks.c: makes a task of each text's own length, once it has its tokens. */
#include "models/stages/text.h"

enum status text_bind_task(struct binding *binding, struct fed_text text, struct task *task,
                           struct error *err)
{
    const struct text_model *self = text_model_of(binding->cursor.model);
    struct program *program = self->parts.program;
    if (text.tokens->count == 0 && !self->parts.takes_empty_texts)
        return fail(err, ST_INVALID, "it has no tokens");
    binding->usage.input_tokens += text.tokens->count;

    text.first_position = self->parts.first_position;
    text.has_token_types = tokenizer_traits(self->parts.info.tokenizer)->gives_token_types;
    TRY(feeds_make_inputs(self->feeds, program->contract, &text, binding->arena, &task->inputs,
                          err));
    return program_bind(program, self->model.config.limits, binding->arena, task, err);
}

static enum status make_tasks(const struct text_state *state, struct error *err)
{
    struct binding *binding = state->binding;
    if (!(binding->tasks = ARENA_NEW(binding->arena, struct task, state->count)))
        return arena_fail(binding->arena, err);
    binding->task_count = state->count;
    return ST_OK;
}

static size_t output_limit_bytes(const struct text_state *state)
{
    return state->binding->cursor.model->config.limits.output_bytes;
}

/* A row for each text */

enum status text_make_output(struct text_state *state, struct error *err)
{
    struct binding *binding = state->binding;
    struct tensor *output = &binding->outputs[0].tensor;
    *output =
        tensor_dense(NULL, DT_F32, &(struct shape){2, {(int64_t)state->count, state->info->width}});
    if (output->size_bytes > output_limit_bytes(state))
        return fail(err, ST_TOO_LARGE,
                    "%zu texts give %zu bytes of output; the limit is %zu (--max-output-bytes)",
                    state->count, output->size_bytes, output_limit_bytes(state));

    output->data = arena_alloc(binding->arena, output->size_bytes);
    return output->data ? ST_OK : arena_fail(binding->arena, err);
}

static enum status begin_output(struct text_state *state, struct error *err)
{
    TRY(text_make_output(state, err));
    return make_tasks(state, err);
}

static enum status add_to_output(struct text_state *state, const struct encoding *tokens,
                                 struct error *err)
{
    struct binding *binding = state->binding;
    struct task *task = &binding->tasks[state->next];
    size_t output_count = state->parts->program->contract->output_count;
    if (!(task->outputs = ARENA_NEW(binding->arena, struct tensor, output_count)))
        return arena_fail(binding->arena, err);

    int64_t width = state->info->width;
    float *row = (float *)binding->outputs[0].tensor.data + state->next * (size_t)width;
    task->outputs[0] = tensor_dense(row, DT_F32, &(struct shape){2, {1, width}});
    return text_bind_task(binding, (struct fed_text){tokens, .prompt_tokens = state->prompt_tokens},
                          task, err);
}

enum status text_tokenize(struct binding *binding, struct error *err)
{
    static const struct token_sink sink = {begin_output, add_to_output};
    return text_tokenize_into(binding, &sink, err);
}

/* Rows for each token */

enum status text_begin_rows(struct text_state *state, struct error *err)
{
    struct arena *arena = state->binding->arena;
    state->row_bytes = 0;
    if (!(state->rows = ARENA_NEW(arena, struct token_rows, state->count)))
        return arena_fail(arena, err);
    return make_tasks(state, err);
}

static enum status keep_tokens(const struct encoding *tokens, struct arena *arena,
                               struct encoding *kept, struct error *err)
{
    size_t count = tokens->count;
    *kept = (struct encoding){
        .count = count,
        .ids = ARENA_NEW(arena, int32_t, count),
        .type_ids = ARENA_NEW(arena, int32_t, count),
        .special = ARENA_NEW(arena, bool, count),
        .truncated = tokens->truncated,
    };
    if (!kept->ids || !kept->type_ids || !kept->special)
        return arena_fail(arena, err);

    for (size_t i = 0; i < count; i++) {
        kept->ids[i] = tokens->ids[i];
        kept->type_ids[i] = tokens->type_ids[i];
        kept->special[i] = tokens->special && tokens->special[i];
    }
    return ST_OK;
}

enum status text_add_rows(struct text_state *state, const struct encoding *tokens,
                          size_t unattended_count, struct error *err)
{
    struct binding *binding = state->binding;
    struct task *task = &binding->tasks[state->next];
    struct fed_text text = {tokens, .prompt_tokens = state->prompt_tokens,
                            .unattended_tokens = (int64_t)unattended_count, .shows_tokens = true};
    TRY(text_bind_task(binding, text, task, err));

    for (size_t i = 0; i < task->program->contract->output_count; i++)
        state->row_bytes += task->outputs[i].size_bytes;
    if (state->row_bytes > output_limit_bytes(state))
        return fail(err, ST_TOO_LARGE,
                    "with it, the tokens give %zu bytes of output; the limit is %zu "
                    "(--max-output-bytes)",
                    state->row_bytes, output_limit_bytes(state));

    struct token_rows *rows = &state->rows[state->next];
    rows->outputs = task->outputs;
    return keep_tokens(tokens, binding->arena, &rows->tokens, err);
}

static enum status add_rows(struct text_state *state, const struct encoding *tokens,
                            struct error *err)
{
    return text_add_rows(state, tokens, 0, err);
}

enum status text_tokenize_for_rows(struct binding *binding, struct error *err)
{
    static const struct token_sink sink = {text_begin_rows, add_rows};
    return text_tokenize_into(binding, &sink, err);
}

/* tokenize.c: turns each of a request's texts into a task of its own length, a slice at a time. */
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/macros.h"
#include "models/stages/text.h"

/* Of one text, between two looks at the clock. */
#define STEP_BYTES (8 * KIB)

/* Tokens */

static struct encode_request encode_request_for(const struct text_state *state, struct text first)
{
    const struct text_info *info = state->info;
    return (struct encode_request){
        .first = first,
        .add_special_tokens = true,
        .lowercase = info->lowercases,
        .max_tokens = info->max_tokens,
        .max_second_tokens = (size_t)state->max_pair_tokens,
        .side = (enum truncation_side)state->side,
    };
}

/* As sentence-transformers does: it encodes the prompt alone, and drops a special last token. */
static enum status count_prompt_tokens(struct text_state *state, struct error *err)
{
    if (state->prompt.length == 0 || state->uses_template)
        return ST_OK;

    const struct tokenizer *tokenizer = state->info->tokenizer;
    struct encoding tokens;
    struct encode_request request = encode_request_for(state, state->prompt);
    TRY(tokenizer_encode(tokenizer, &request, &state->scratch, &tokens, err));

    bool ends_special =
        tokens.count > 0 && tokenizer_is_special(tokenizer, tokens.ids[tokens.count - 1]);
    state->prompt_tokens = (int64_t)tokens.count - ends_special;
    return ST_OK;
}

/* An empty text may come with no bytes, which the tokenizer would take for no text. */
static struct text text_at(const struct tensor *texts, size_t index)
{
    struct text text = ((const struct text *)texts->data)[index];
    return text.bytes ? text : (struct text){"", 0};
}

static enum status begin_text(struct text_state *state, struct error *err)
{
    const struct tensor *inputs = state->binding->inputs;
    struct encode_request request =
        encode_request_for(state, text_at(&inputs[INPUT_TEXT], state->next));
    if (tensor_is_present(&inputs[INPUT_PAIR]))
        request.second = text_at(&inputs[INPUT_PAIR], state->next);

    if (state->uses_template) {
        TRY(text_apply_template(state, &request, err));
    } else if (state->prompt.length == 0) {
        request.memo = request.second.bytes ? &state->query : NULL;
    } else {
        char *joined = arena_alloc(&state->scratch, state->prompt.length + request.first.length);
        if (!joined)
            return arena_fail(&state->scratch, err);
        memcpy(joined, state->prompt.bytes, state->prompt.length);
        memcpy(joined + state->prompt.length, request.first.bytes, request.first.length);
        request.first = (struct text){joined, state->prompt.length + request.first.length};
    }
    return encoder_create(state->info->tokenizer, &request, &state->scratch, &state->encoder, err);
}

static void end_text(void *context)
{
    struct text_state *state = context;
    if (state->encoder)
        encoder_fini(state->encoder);
    state->encoder = NULL;
    arena_fini(&state->scratch);
}

/* How many of the special tokens that the tokenizer puts around a text stand at the list's start
 * (`step` 1) or end (-1). `framed` is some text with those tokens. */
static size_t count_frame(const struct id_list *list, const struct encoding *framed, int step)
{
    size_t count = 0;
    for (; count < MIN(list->count, framed->count); count++) {
        size_t at = step > 0 ? count : framed->count - 1 - count;
        if (!framed->special[at] ||
            framed->ids[at] != list->ids[step > 0 ? count : list->count - 1 - count])
            break;
    }
    return count;
}

/* The client's ids get no prompt and no special tokens, but a cut spares those that they have. */
static enum status take_ids(struct text_state *state, struct encoding *tokens, struct error *err)
{
    struct arena *scratch = &state->scratch;
    const struct text_info *info = state->info;
    const struct id_list *list = &state->binding->request->id_lists[state->next];
    size_t vocabulary = tokenizer_vocabulary_size(info->tokenizer);

    struct encoding framed;
    struct encode_request request = encode_request_for(state, (struct text){"a", 1});
    TRY(tokenizer_encode(info->tokenizer, &request, scratch, &framed, err));

    size_t count = MIN(list->count, info->max_tokens);
    size_t cut_at = state->side == TRUNCATE_LEFT ? count_frame(list, &framed, 1)
                                                 : count - count_frame(list, &framed, -1);
    *tokens = (struct encoding){.count = count, .truncated = count < list->count};
    tokens->ids = ARENA_NEW(scratch, int32_t, count);
    tokens->type_ids = ARENA_NEW(scratch, int32_t, count);
    if (!tokens->ids || !tokens->type_ids)
        return arena_fail(scratch, err);

    for (size_t i = 0; i < count; i++) {
        int64_t id = list->ids[i < cut_at ? i : i + list->count - count];
        if ((uint64_t)id >= vocabulary)
            return fail(err, ST_INVALID, "token id %" PRId64 " is outside the vocabulary of %zu",
                        id, vocabulary);
        tokens->ids[i] = (int32_t)id;
    }
    return ST_OK;
}

/* Tasks */

static enum status make_tasks(const struct text_state *state, struct error *err)
{
    struct binding *binding = state->binding;
    struct arena *arena = binding->arena;
    int64_t width = state->info->width;
    size_t limit_bytes = binding->cursor.model->config.limits.output_bytes;

    struct tensor *output = &binding->outputs[0].tensor;
    *output = tensor_dense(NULL, DT_F32, &(struct shape){2, {(int64_t)state->count, width}});
    if (output->size_bytes > limit_bytes)
        return fail(err, ST_TOO_LARGE,
                    "%zu texts give %zu bytes of output; the limit is %zu (--max-output-bytes)",
                    state->count, output->size_bytes, limit_bytes);

    float *rows = output->data = arena_alloc(arena, output->size_bytes);
    struct tensor *views = ARENA_NEW(arena, struct tensor, state->count);
    binding->tasks = ARENA_NEW(arena, struct task, state->count);
    if (!rows || !views || !binding->tasks)
        return arena_fail(arena, err);

    binding->task_count = state->count;
    for (size_t i = 0; i < state->count; i++) {
        views[i] = tensor_dense(rows + i * (size_t)width, DT_F32, &(struct shape){2, {1, width}});
        binding->tasks[i].outputs = &views[i];
    }
    return ST_OK;
}

static enum status bind_tokens(struct text_state *state, const struct encoding *tokens,
                               struct error *err)
{
    struct binding *binding = state->binding;
    const struct text_model *self = (const struct text_model *)binding->cursor.model;
    if (tokens->count == 0)
        return fail(err, ST_INVALID, "it has no tokens");
    if (tokens->truncated && !state->truncates)
        return fail(err, ST_INVALID,
                    "it is longer than the model's %zu tokens%s, and 'truncate' is false",
                    state->info->max_tokens, state->max_pair_tokens > 0 ? " or its own limit" : "");
    binding->usage.input_tokens += tokens->count;
    binding->usage.truncated_inputs += tokens->truncated;

    struct task *task = &binding->tasks[state->next];
    struct fed_text text = {tokens, state->prompt_tokens, self->parts.first_position,
                            tokenizer_traits(state->info->tokenizer)->gives_token_types};
    TRY(feeds_make_inputs(self->feeds, self->parts.program->contract, &text, binding->arena,
                          &task->inputs, err));
    return program_bind(self->parts.program, self->model.config.limits, binding->arena, task, err);
}

/* Reads some of the next text, and binds it if that was the last that it takes. */
static enum status take_step(struct text_state *state, struct error *err)
{
    struct encoding tokens = {0};
    if (state->binding->request->id_lists) {
        TRY(take_ids(state, &tokens, err));
    } else {
        if (!state->encoder)
            TRY(begin_text(state, err));

        bool is_done;
        TRY(encoder_read(state->encoder, STEP_BYTES, &is_done, err));
        if (!is_done)
            return ST_OK;
        TRY(encoder_finish(state->encoder, &state->scratch, &tokens, err));
        if (state->uses_template)
            TRY(text_finish_template(state, &tokens, err));
    }

    TRY(bind_tokens(state, &tokens, err));
    end_text(state);
    state->next++;
    return ST_OK;
}

/* The stage */

/* It stops counting once the work is not quick. */
static double estimate_ns(const struct text_state *state)
{
    const struct binding *binding = state->binding;
    double cost_ns = state->uses_template ? UNBOUNDED_NS : 0;
    for (size_t i = 0; i < state->count && is_quick(cost_ns); i++) {
        size_t size =
            binding->request->id_lists ? binding->request->id_lists[i].count : state->prompt.length;
        for (size_t input = 0; input < TEXT_INPUT_COUNT; input++)
            if (tensor_is_present(&binding->inputs[input]))
                size += text_at(&binding->inputs[input], i).length;
        cost_ns += TASK_NS + (double)size * TOKENIZE_BYTE_NS;
    }
    return cost_ns;
}

static enum status begin(struct text_state *state, struct error *err)
{
    struct binding *binding = state->binding;
    TRY(stage_may_spend(binding, estimate_ns(state)));

    state->query.arena = binding->arena;
    state->scratch = arena_child(binding->arena);
    binding->release_state = end_text;
    TRY(make_tasks(state, err));
    return count_prompt_tokens(state, err);
}

enum status text_tokenize(struct binding *binding, struct error *err)
{
    struct text_state *state = binding->state;
    if (binding->task_count == 0)
        TRY(begin(state, err));

    uint64_t end_ns = clock_now_ns() + STAGE_SLICE_NS;
    do {
        enum status status = take_step(state, err);
        if (status != ST_OK) {
            error_prefix(err, "input %zu", state->next);
            return status;
        }
    } while (state->next < state->count && clock_now_ns() < end_ns);

    binding->repeats = state->next < state->count;
    return ST_OK;
}

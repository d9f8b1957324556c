/* text_request.c: reads what a request asks of a text model. */
#include <inttypes.h>

#include "base/macros.h"
#include "models/stages/parameters.h"
#include "models/stages/text.h"

const struct port text_inputs[TEXT_INPUT_COUNT] = {
    [INPUT_TEXT] = {"text", DT_BYTES, {1, {-1}}, .optional = false},
    [INPUT_PAIR] = {"text_pair", DT_BYTES, {1, {-1}}, .optional = true},
};

int64_t text_usual_width(const struct text_info *info)
{
    bool is_cut = info->kind == TEXT_EMBEDDER && info->kept_width > 0;
    return is_cut ? MIN(info->kept_width, info->width) : info->width;
}

enum status text_check_count(const struct model_config *config, size_t count, struct error *err)
{
    if (count <= config->max_request_texts || config->max_request_texts == 0)
        return ST_OK;
    return fail(err, ST_TOO_LARGE,
                "the request has more texts than the limit of %zu (--max-request-texts)",
                config->max_request_texts);
}

static enum status count_texts(struct text_state *state, struct error *err)
{
    const struct request *request = state->binding->request;
    const struct tensor *inputs = state->binding->inputs;
    const struct model *model = state->binding->cursor.model;

    for (size_t i = 0; i < MIN(model->input_count, TEXT_INPUT_COUNT); i++) {
        /* Triton's clients send a batch of texts as [N,1]. */
        const struct shape *shape = &inputs[i].shape;
        bool is_list = shape->rank == 1 || (shape->rank == 2 && shape->dims[1] == 1);
        if (tensor_is_present(&inputs[i]) && (inputs[i].dtype != DT_BYTES || !is_list))
            return fail(err, ST_INVALID, "input '%s' is %s %s, but the model takes BYTES [-1]",
                        model->inputs[i].name, dtype_name(inputs[i].dtype), shape_text(shape).text);
    }

    state->count =
        request->id_lists ? request->id_list_count : (size_t)inputs[INPUT_TEXT].shape.dims[0];
    if (state->count == 0)
        return fail(err, ST_INVALID, "the request has no texts");

    bool has_pairs = model->input_count > INPUT_PAIR && tensor_is_present(&inputs[INPUT_PAIR]);
    state->texts = inputs[INPUT_TEXT].data;
    state->second_texts = has_pairs ? inputs[INPUT_PAIR].data : NULL;
    if (has_pairs && (size_t)inputs[INPUT_PAIR].shape.dims[0] != state->count)
        return fail(err, ST_INVALID, "text is %s and text_pair is %s; they must be as many",
                    shape_text(&inputs[INPUT_TEXT].shape).text,
                    shape_text(&inputs[INPUT_PAIR].shape).text);
    return text_check_count(&model->config, state->count, err);
}

/* A model that tells queries from documents always has a task. TEI's clients can give it one only
 * by the name of a prompt. */
static const char *choose_task(const struct text_info *info, const char *input_type,
                               const struct prompt *prompt)
{
    const char *task = input_type ? text_task_for(input_type) : NULL;
    if (!task && info->default_task && prompt)
        task = text_task_for(prompt->name);
    return task ? task : info->default_task;
}

static enum status read_prompt(struct text_state *state, struct error *err)
{
    const struct text_info *info = state->info;
    const char *name = NULL, *input_type = NULL;
    TRY(parameter_string(state->binding->request, "prompt_name", &name, err));
    TRY(parameter_string(state->binding->request, "input_type", &input_type, err));

    const struct prompt *prompt = NULL;
    if (input_type && text_prompt_for(info, input_type, &prompt, err) != ST_OK) {
        error_prefix(err, "input_type");
        return ST_INVALID;
    }

    if (name || !prompt)
        prompt = name ? text_find_prompt(info, name) : info->default_prompt;
    state->task = choose_task(info, input_type, prompt);
    if (prompt)
        state->prompt = prompt->text;
    if (prompt || !name)
        return ST_OK;

    error_set(err, "model '%s' has no prompt '%.100s'; it has%s",
              state->binding->cursor.model->name, name, info->prompt_count ? "" : " none");
    for (size_t i = 0; i < info->prompt_count; i++)
        error_append(err, "%s '%s'", i > 0 ? "," : "", info->prompts[i].name);
    return ST_INVALID;
}

/* A request that says `normalize` or `dimensions` has the vector cut and then normalized, as OpenAI
 * and TEI do. Otherwise the model's own truncate_dim cuts what its Normalize module has made, as
 * sentence-transformers does. */
static enum status read_vector_options(struct text_state *state, struct error *err)
{
    const struct request *request = state->binding->request;
    const struct text_info *info = state->info;
    bool is_asked_to_normalize = false, normalizes = info->normalizes;
    int64_t dimensions = INT64_MIN;
    TRY(parameter_bool(request, "normalize", &is_asked_to_normalize, err));
    TRY(parameter_bool(request, "normalize", &normalizes, err));
    TRY(parameter_int(request, "dimensions", &dimensions, err));

    bool is_given = dimensions != INT64_MIN;
    if (is_given && (dimensions < 1 || dimensions > info->width))
        return fail(err, ST_INVALID, "'dimensions' is %" PRId64 ", but must be 1 to %" PRId64,
                    dimensions, info->width);

    state->kept_dimensions = is_given ? dimensions : text_usual_width(info);
    if (normalizes)
        state->normalized_dimensions =
            is_given || is_asked_to_normalize ? state->kept_dimensions : info->width;
    return ST_OK;
}

static enum status read_options(struct text_state *state, struct error *err)
{
    static const struct choice sides[] = {{"right", TRUNCATE_RIGHT}, {"left", TRUNCATE_LEFT}, {0}};
    const struct request *request = state->binding->request;
    const struct text_info *info = state->info;

    state->truncates = true;
    state->side = (int)tokenizer_traits(info->tokenizer)->truncation_side;
    TRY(parameter_bool(request, "truncate", &state->truncates, err));
    TRY(parameter_choice(request, "truncation_direction", sides, &state->side, err));
    TRY(parameter_int(request, "max_pair_tokens", &state->max_pair_tokens, err));
    if (state->max_pair_tokens < 0)
        return fail(err, ST_INVALID, "'max_pair_tokens' is %" PRId64 ", and cannot be negative",
                    state->max_pair_tokens);

    bool reranks = false;
    TRY(parameter_bool(request, "rerank", &reranks, err));
    state->uses_template = info->template_use.template && !request->id_lists &&
                           (reranks || !info->template_use.is_only_for_reranking);

    state->kept_dimensions = info->width;
    if (info->kind == TEXT_EMBEDDER)
        TRY(read_vector_options(state, err));
    return read_prompt(state, err);
}

enum status text_read_request(struct binding *binding, struct error *err)
{
    struct text_state *state = binding->state = ARENA_NEW(binding->arena, struct text_state, 1);
    if (!state)
        return arena_fail(binding->arena, err);

    const struct text_draft *parts = &text_model_of(binding->cursor.model)->parts;
    *state = (struct text_state){
        .binding = binding,
        .info = &parts->info,
        .parts = parts,
        .tokenizer = parts->info.tokenizer,
        .max_tokens = parts->info.max_tokens,
        .adds_special_tokens = true,
        .lowercases = parts->info.lowercases,
    };

    TRY(count_texts(state, err));
    return read_options(state, err);
}

/* prompts.c: checks a request to generate, and turns its conversation or its prompts into tokens.
 */
#include <inttypes.h>

#include "base/clock.h"
#include "base/macros.h"
#include "kernels/cpu/isa.h"
#include "models/generation/generator.h"
#include "models/generation/ports.h"

/* Of one text, between two looks at the clock. */
#define STEP_BYTES (8 * KIB)

/* A prompt that is too long is counted, for the refusal, only up to so many tokens too many. */
#define MOST_EXCESS_TOKENS 100000

/* The request */

static void end_prompt(struct generation_state *state)
{
    if (state->encoder)
        encoder_fini(state->encoder);
    state->encoder = NULL;
    arena_fini(&state->scratch);
}

static void release_state(void *context)
{
    struct generation_state *state = context;
    rounds_fini(state);
    end_prompt(state);
}

static enum status check_counts(const struct generation_request *request, struct error *err)
{
    if (request->prompt_count == 0)
        return fail(err, ST_INVALID, "there is no prompt");
    if (request->choice_count == 0)
        return fail(err, ST_INVALID, "n is 0, and must be at least 1");
    if (request->choice_count > MAX_CHOICES / request->prompt_count)
        return fail(err, ST_INVALID,
                    "n is %zu for each of %zu prompts, and a request may have %d choices in all",
                    request->choice_count, request->prompt_count, MAX_CHOICES);
    if (request->top_logprobs > MAX_TOP_LOGPROBS)
        return fail(err, ST_INVALID, "top_logprobs is %zu, and must be at most %d",
                    request->top_logprobs, MAX_TOP_LOGPROBS);
    return ST_OK;
}

static enum status check_stop_strings(const struct generation_request *request, struct error *err)
{
    if (request->stop_count > MAX_STOP_STRINGS)
        return fail(err, ST_INVALID, "stop has %zu strings, and may have %d", request->stop_count,
                    MAX_STOP_STRINGS);

    for (size_t i = 0; i < request->stop_count; i++)
        if (request->stop_strings[i].length > MAX_STOP_BYTES)
            return fail(err, ST_INVALID, "a stop string has %zu bytes, and may have %d",
                        request->stop_strings[i].length, MAX_STOP_BYTES);
    return ST_OK;
}

static enum status render(struct generation_state *state, struct error *err)
{
    const struct generator_model *model = state->model;
    if (!model->parts.chat_template)
        return fail(err, ST_INVALID,
                    "model '%s' has no chat template; send it a plain prompt, at /v1/completions",
                    model->model.name);
    return chat_template_render(model->parts.chat_template, state->request.conversation,
                                state->binding->arena, &state->chat, err);
}

/* A model's cache is its own, so the scope needs no version. */
static enum status find_scope(struct generation_state *state, struct error *err)
{
    struct text caller = state->binding->request->caller, salt = state->request.cache_salt;
    TRY(page_digest_extend(state->scope, caller.bytes, caller.length, &state->scope, err));
    return page_digest_extend(state->scope, salt.bytes, salt.length, &state->scope, err);
}

static enum status make_choices(struct generation_state *state, struct error *err)
{
    const struct generation_request *request = &state->request;
    struct arena *arena = state->binding->arena;
    size_t count = request->prompt_count * request->choice_count;
    struct generated_choice *choices = ARENA_NEW(arena, struct generated_choice, count);
    if (!choices || !(state->sequences = ARENA_NEW(arena, struct token_sequence, count)))
        return arena_fail(arena, err);

    TRY(reply_rules_create(state->model->syntax, request, state->chat.text, arena, &state->rules,
                           err));
    for (size_t i = 0; i < count; i++) {
        struct token_sequence *sequence = &state->sequences[i];
        sequence->choice = &choices[i];
        sequence->number = (uint32_t)(i % request->choice_count);
        sequence->lane_count = state->search.beam_count;
        sequence->table.gate = &state->binding->gate;
        TRY(reply_parser_create(state->rules, &choices[i], &sequence->parser, err));
    }

    state->output.choices = choices;
    state->output.choice_count = count;
    return ST_OK;
}

static enum status prepare(struct generation_state *state, struct error *err)
{
    const struct generator_model *model = state->model;
    struct generation_request *request = &state->request;
    if (request->conversation)
        request->prompt_count = 1;
    request->streams &= !request->only_counts;

    TRY(check_counts(request, err));
    TRY(check_stop_strings(request, err));
    TRY(sampler_init(&state->sampler, cpu_isa(model->model.config.devices->host), model->vocabulary,
                     request, model->parts.sampling, state->binding->arena, err));
    TRY(search_init(state, err));
    if (request->conversation)
        TRY(render(state, err));

    TRY(find_scope(state, err));
    return request->only_counts ? ST_OK : make_choices(state, err);
}

enum status generation_read_request(struct binding *binding, struct error *err)
{
    TRY(stage_may_spend(binding, UNBOUNDED_NS));
    struct generation_state *state = ARENA_NEW(binding->arena, struct generation_state, 1);
    if (!state)
        return arena_fail(binding->arena, err);

    state->model = CONTAINER_OF(binding->cursor.model, struct generator_model, model);
    state->binding = binding;
    state->arena = binding->arena;
    state->started_ns = clock_now_ns();
    state->scratch = state->round = state->logits_arena = arena_child(binding->arena);
    binding->state = state;
    binding->release_state = release_state;
    binding->generation = &state->output;

    if (binding->request->generation)
        state->request = *binding->request->generation;
    else
        TRY(ports_read_request(binding, &state->request, &state->port_reply, err));
    return prepare(state, err);
}

/* Tokens */

static int64_t most_prompt_tokens(const struct generator_info *info)
{
    return info->source_tokens > 0 ? info->source_tokens : info->context_tokens;
}

static enum status check_length(struct generation_state *state, size_t length, bool is_longer,
                                struct error *err)
{
    const struct generator_model *model = state->model;
    if (length == 0)
        return fail(err, ST_INVALID, "the prompt has no tokens");
    if (length <= (size_t)most_prompt_tokens(&model->info))
        return ST_OK;

    state->output.exceeds_context = true;
    error_set(err,
              "the prompt has %s%zu tokens, and the model's maximum context length is %" PRId64,
              is_longer ? "over " : "", length, most_prompt_tokens(&model->info));
    if (model->prompt_option)
        error_append(err, " (%s)", model->prompt_option);
    return ST_INVALID;
}

static enum status spell(struct generation_state *state, const struct encoding *tokens,
                         struct text *out, struct error *err)
{
    const struct detokenizer *detokenizer = state->model->parts.detokenizer;
    size_t length = 0;
    for (size_t i = 0; i < tokens->count; i++)
        length += detokenizer_bytes(detokenizer, tokens->ids[i]).length;

    char *bytes = arena_alloc(state->binding->arena, length), *end = bytes;
    if (!bytes)
        return arena_fail(state->binding->arena, err);
    for (size_t i = 0; i < tokens->count; i++) {
        struct text token = detokenizer_bytes(detokenizer, tokens->ids[i]);
        if (token.length > 0)
            end = mempcpy(end, token.bytes, token.length);
    }

    bool drops_space = length > 0 && *bytes == ' ' && detokenizer_drops_first_space(detokenizer);
    *out = (struct text){bytes + drops_space, length - drops_space};
    return ST_OK;
}

static enum status check_id(const struct generation_state *state, int64_t id, struct error *err)
{
    if ((uint64_t)id < state->model->vocabulary)
        return ST_OK;
    return fail(err, ST_INVALID, "token id %" PRId64 " is outside the vocabulary of %zu", id,
                state->model->vocabulary);
}

/* Makes the tokens an encoder's source, and replaces them by those that its decoder begins with. */
static enum status take_source(struct generation_state *state, struct encoding *tokens,
                               struct sequence_source *out, struct error *err)
{
    struct id_list given = state->request.reply_start;
    int32_t *ids = ARENA_NEW(state->arena, int32_t, tokens->count + 1 + given.count);
    if (!ids)
        return arena_fail(state->arena, err);

    memcpy(ids, tokens->ids, tokens->count * sizeof *ids);
    *out = (struct sequence_source){
        .input = tensor_dense(ids, DT_I32, &(struct shape){2, {1, (int64_t)tokens->count}}),
        .length = tokens->count,
        .page_count = DIV_CEIL(tokens->count, PAGE_TOKENS),
    };

    *tokens = (struct encoding){1 + given.count, .ids = ids + out->length};
    tokens->ids[0] = state->model->parts.encoder.start_id;
    for (size_t i = 0; i < given.count; i++)
        tokens->ids[1 + i] = (int32_t)given.ids[i];
    return ST_OK;
}

/* Begins each choice of the next prompt with its tokens. `text` is absent if it came as ids. */
static enum status take_tokens(struct generation_state *state, struct encoding *tokens,
                               struct text text, struct error *err)
{
    const struct generation_request *request = &state->request;
    state->output.prompt_tokens += tokens->count;
    if (request->only_counts)
        return ST_OK;

    TRY(check_length(state, tokens->count, tokens->truncated, err));
    for (size_t i = 0; i < tokens->count; i++)
        TRY(check_id(state, tokens->ids[i], err));
    if (request->echoes && !text.bytes)
        TRY(spell(state, tokens, &text, err));

    struct sequence_source source = {0};
    if (state->model->parts.encoder.program)
        TRY(take_source(state, tokens, &source, err));

    size_t room = (size_t)state->model->info.context_tokens - tokens->count;
    struct token_sequence *first = &state->sequences[state->next_prompt * request->choice_count];
    for (struct token_sequence *each = first; each < first + request->choice_count; each++) {
        each->source = source;
        TRY(sequence_reserve(each, tokens->count, state->arena, err));
        memcpy(each->tokens, tokens->ids, tokens->count * sizeof *each->tokens);
        each->length = each->prompt_length = tokens->count;
        each->most_length = tokens->count + MIN(request->max_tokens, room);
        if (request->echoes)
            each->choice->echo = text;
        if (each->lane_count > 1)
            TRY(beams_create(state, each, err));
    }
    return ST_OK;
}

static enum status take_ids(struct generation_state *state, struct id_list list, struct error *err)
{
    TRY(check_length(state, list.count, false, err));
    struct encoding tokens = {list.count, .ids = ARENA_NEW(&state->scratch, int32_t, list.count)};
    if (!tokens.ids)
        return arena_fail(&state->scratch, err);

    for (size_t i = 0; i < list.count; i++) {
        TRY(check_id(state, list.ids[i], err));
        tokens.ids[i] = (int32_t)list.ids[i];
    }
    return take_tokens(state, &tokens, (struct text){0}, err);
}

/* A prompt that may be cut is cut to the length that the model was trained on. */
static size_t tokens_to_read(const struct generation_state *state)
{
    const struct generator_info *info = &state->model->info;
    size_t most = (size_t)most_prompt_tokens(info);
    size_t trained = tokenizer_traits(info->tokenizer)->max_tokens;
    if (state->request.only_counts)
        return 0;
    if (!state->request.truncates)
        return most + MOST_EXCESS_TOKENS;
    return trained > 0 ? MIN(most, trained) : most;
}

/* A template writes its own special tokens. */
static enum status begin_text(struct generation_state *state, struct text text, struct error *err)
{
    const struct generator_info *info = &state->model->info;
    struct encode_request request = {
        .first = text,
        .add_special_tokens = !state->request.conversation,
        .max_tokens = tokens_to_read(state),
        .side = tokenizer_traits(info->tokenizer)->truncation_side,
        .literals = state->chat.literals,
        .literal_count = state->chat.literal_count,
    };
    return encoder_create(info->tokenizer, &request, &state->scratch, &state->encoder, err);
}

static enum status read_text(struct generation_state *state, struct text text, bool *is_done,
                             struct error *err)
{
    if (!state->encoder)
        TRY(begin_text(state, text, err));
    TRY(encoder_read(state->encoder, STEP_BYTES, is_done, err));
    if (!*is_done)
        return ST_OK;

    struct encoding tokens;
    TRY(encoder_finish(state->encoder, &state->scratch, &tokens, err));

    /* A prompt that spells out its BOS token gets no second one. */
    if (!state->model->parts.encoder.program && tokens.count > 1 && tokens.special[0] &&
        tokens.ids[0] == tokens.ids[1]) {
        tokens.ids++;
        tokens.count--;
    }
    return take_tokens(state, &tokens, text, err);
}

/* Reads some of the next prompt. */
static enum status take_step(struct generation_state *state, struct error *err)
{
    const struct generation_request *request = &state->request;
    struct completion_prompt prompt = {.text = state->chat.text};
    if (!request->conversation)
        prompt = request->prompts[state->next_prompt];

    bool is_done = true;
    if (prompt.text.bytes)
        TRY(read_text(state, prompt.text, &is_done, err));
    else
        TRY(take_ids(state, prompt.ids, err));

    if (is_done) {
        end_prompt(state);
        state->next_prompt++;
    }
    return ST_OK;
}

enum status generation_tokenize(struct binding *binding, struct error *err)
{
    struct generation_state *state = binding->state;
    size_t count = state->request.prompt_count;
    uint64_t end_ns = clock_now_ns() + STAGE_SLICE_NS;
    do {
        enum status status = take_step(state, err);
        if (status != ST_OK && count > 1)
            error_prefix(err, "prompt %zu", state->next_prompt);
        TRY(status);
    } while (state->next_prompt < count && clock_now_ns() < end_ns);

    binding->usage.input_tokens = state->output.prompt_tokens;
    binding->repeats = state->next_prompt < count;
    return ST_OK;
}

/* passes.c: a pass is a request of one sequence, whose prompt is ids. The sequence and its pages
 * outlast it, and the rest is made anew for each. */
#include "models/generation/passes.h"

#include "base/clock.h"
#include "base/macros.h"
#include "kernels/cpu/isa.h"
#include "models/generation/generator.h"

struct passes {
    struct generation_state state;
    struct token_sequence sequence;

    struct pass pass;
    struct generated_choice choice;
    struct arena arena;
};

struct pass_sizes pass_sizes(const struct model *generator)
{
    const struct generator_model *model = CONTAINER_OF(generator, struct generator_model, model);
    const struct dims *shape =
        &model->parts.encoder.program->contract->inputs[ENCODER_SOURCE].shape;
    return (struct pass_sizes){(size_t)shape->at[1]->low, (size_t)shape->at[2]->low,
                               model->vocabulary};
}

enum status passes_create(struct model *generator, struct binding *binding, struct passes **out,
                          struct error *err)
{
    struct passes *passes = ARENA_NEW(binding->arena, struct passes, 1);
    if (!passes)
        return arena_fail(binding->arena, err);

    struct generator_model *model = CONTAINER_OF(generator, struct generator_model, model);
    passes->arena = arena_child(binding->arena);
    passes->state = (struct generation_state){
        .model = model,
        .binding = binding,
        .arena = &passes->arena,
        .search = SEARCH_PLAIN,
        .output = {&passes->choice, 1},
        .sequences = &passes->sequence,
        .round = passes->arena,
        .logits_arena = passes->arena,
        .pass = &passes->pass,
    };

    size_t length = (size_t)model->info.source_tokens;
    passes->sequence = (struct token_sequence){
        .choice = &passes->choice,
        .source = {.length = length, .page_count = DIV_CEIL(length, PAGE_TOKENS)},
        .lane_count = 1,
        .table.gate = &binding->gate,
    };
    TRY(sequence_reserve(&passes->sequence, (size_t)model->info.context_tokens, binding->arena,
                         err));
    *out = passes;
    return ST_OK;
}

void passes_fini(struct passes *passes)
{
    if (!passes)
        return;

    rounds_fini(&passes->state);
    arena_fini(&passes->arena);
}

void passes_set_source(struct passes *passes, const float *features)
{
    struct token_sequence *sequence = &passes->sequence;
    struct pass_sizes size = pass_sizes(&passes->state.model->model);
    struct shape shape = {3, {1, (int64_t)size.frames, (int64_t)size.bins}};
    kv_cache_leave(passes->state.model->cache, &sequence->table);
    sequence->source.input = tensor_dense((void *)features, DT_F32, &shape);
    sequence->source.stored_pages = 0;
    sequence->has_begun = false;
}

/* The parser is not needed for its text, but it tells how the sequence has ended. */
static enum status make_request(struct passes *passes, struct error *err)
{
    struct generation_state *state = &passes->state;
    const struct generator_model *model = state->model;
    struct generation_request *request = &state->request;
    *request = GENERATION_DEFAULTS;
    request->sampling.temperature = passes->pass.temperature;
    request->seed = passes->pass.seed;
    request->has_seed = request->wants_logprobs = true;

    reply_rules_fini(state->rules);
    state->rules = NULL;
    arena_fini(&passes->arena);
    passes->choice = (struct generated_choice){0};

    TRY(sampler_init(&state->sampler, cpu_isa(model->model.config.devices->host), model->vocabulary,
                     request, SAMPLING_PLAIN, state->arena, err));
    TRY(reply_rules_create(model->syntax, request, (struct text){0}, state->arena, &state->rules,
                           err));
    return reply_parser_create(state->rules, &passes->choice, &passes->sequence.parser, err);
}

enum status passes_begin(struct passes *passes, const struct pass *pass, struct error *err)
{
    struct generation_state *state = &passes->state;
    struct token_sequence *sequence = &passes->sequence;
    size_t length = pass->prompt_length, context = (size_t)state->model->info.context_tokens;
    if (length >= context)
        return fail(err, ST_INVALID,
                    "the decoder's prompt has %zu tokens, and its context only %zu in all", length,
                    context);

    passes->pass = *pass;
    memmove(sequence->tokens, pass->prompt, length * sizeof *sequence->tokens);
    sequence->length = sequence->prompt_length = length;
    sequence->most_length = length + MIN(pass->max_tokens, context - length);
    sequence->computed = 0;
    sequence->drafter = (struct drafter){0};
    sequence->last_token_ns = 0;
    state->adjusted_length = (pass->first_length > 0 ? pass->first_length : length) - 1;
    state->started_ns = clock_now_ns();

    TRY(make_request(passes, err));
    return rounds_take_ticket(state, err);
}

enum status passes_advance(struct passes *passes, struct error *err)
{
    return rounds_advance(&passes->state, err);
}

struct pass_outcome passes_outcome(const struct passes *passes)
{
    const struct token_sequence *sequence = &passes->sequence;
    const struct generated_choice *choice = &passes->choice;
    struct pass_outcome outcome = {.tokens = sequence->tokens + sequence->prompt_length,
                                   .has_ended = choice->finish == FINISH_END_TOKEN};
    outcome.token_count = sequence->length - sequence->prompt_length - outcome.has_ended;
    for (size_t i = 0; i < choice->token_count; i++)
        outcome.logprob += choice->tokens[i].token.logprob;
    return outcome;
}

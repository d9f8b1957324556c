#include "server/check/trial.h"

#include <string.h>

#include "graph/ops/blocks.h"

/* Enough to go through the cache, and few enough for the reference kernels. */
#define TRIAL_TOKENS 8

/* An encoder-decoder's prompt has no log-probabilities, so it is not echoed. */
static void trial_init(struct trial_request *trial, const struct generator_info *generator,
                       const char *text, size_t max_tokens)
{
    struct generation_request *generation = &trial->generation;
    trial->request = (struct request){.generation = generation};
    trial->prompt = (struct completion_prompt){.text = text_of(text)};

    *generation = GENERATION_DEFAULTS;
    generation->prompts = &trial->prompt;
    generation->prompt_count = generation->beam_count = 1;
    generation->max_tokens = max_tokens;
    generation->sampling.temperature = 0;
    generation->echoes = generator->source_tokens == 0;
    generation->wants_logprobs = true;
}

void trial_continue(struct trial_request *trial, const struct generator_info *generator,
                    const char *text)
{
    trial_init(trial, generator, text, TRIAL_TOKENS);
}

void trial_score(struct trial_request *trial, const struct generator_info *generator,
                 const char *text, struct id_list ids)
{
    trial_init(trial, generator, text, 0);
    if (generator->source_tokens > 0)
        trial->generation.reply_start = ids;
    else
        trial->prompt = (struct completion_prompt){.ids = ids};
}

enum status trial_read(const struct generation *generation, struct arena *arena,
                       struct trial_result *out, struct error *err)
{
    const struct generated_choice *choice = generation->choices;
    size_t count = choice->token_count;
    int64_t *ids = ARENA_NEW(arena, int64_t, count);
    float *logprobs = ARENA_NEW(arena, float, count);
    if (!ids || !logprobs)
        return fail_no_memory(err);

    for (size_t i = 0; i < count; i++) {
        ids[i] = choice->tokens[i].token.id;
        logprobs[i] = choice->tokens[i].token.logprob;
    }
    out->ids = (struct id_list){ids, count};

    size_t unscored = count > 0 && isnan(*logprobs);
    out->logprobs = tensor_dense(logprobs + unscored, DT_F32,
                                 &(struct shape){1, {(int64_t)(count - unscored)}});
    return ST_OK;
}

bool has_quantized_weights(const struct program *program)
{
    const struct plan *plan = program->plans;
    for (size_t i = 0; i < plan->step_count; i++) {
        const struct step *step = plan->steps[i];
        bool is_product = strcmp(step->label, op_block_linear.name) == 0 ||
                          strcmp(step->label, op_block_experts.name) == 0;
        if (is_product && block_type_is_quantized(step->attrs.blocks.type))
            return true;
    }
    return false;
}

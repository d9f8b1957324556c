/* search.c: what an encoder-decoder's settings allow as the next token. The rules are those of
 * transformers' logits processors. */
#include "base/macros.h"
#include "models/generation/generator.h"

static size_t mask_bytes(const struct generation_state *state)
{
    return DIV_CEIL(state->model->vocabulary, 64) * sizeof *state->allowed;
}

static enum status check_request(const struct generation_state *state, struct error *err)
{
    const struct generation_request *request = &state->request;
    const char *name = state->model->model.name;
    if (request->beam_count > MAX_BEAMS)
        return fail(err, ST_INVALID, "num_beams is %zu, and must be at most %d",
                    request->beam_count, MAX_BEAMS);
    if (request->beam_count > 1 && !sampler_is_greedy(&state->sampler))
        return fail(err, ST_UNSUPPORTED,
                    "num_beams is %zu, and a beam search does not sample; leave out one of the two",
                    request->beam_count);
    if (request->schema)
        return fail(err, ST_UNSUPPORTED,
                    "model '%s' is an encoder-decoder, and follows no response_format", name);
    if (request->echoes && request->wants_logprobs)
        return fail(err, ST_UNSUPPORTED,
                    "model '%s' is an encoder-decoder, and has no logprobs for the prompt; leave "
                    "out echo",
                    name);
    return ST_OK;
}

enum status search_init(struct generation_state *state, struct error *err)
{
    const struct generation_request *request = &state->request;
    const struct encoder_parts *encoder = &state->model->parts.encoder;
    struct search *search = &state->search;
    *search = SEARCH_PLAIN;
    if (!encoder->program && request->beam_count > 1)
        return fail(err, ST_UNSUPPORTED,
                    "num_beams is %zu, and only an encoder-decoder has a beam search",
                    request->beam_count);
    if (!encoder->program)
        return ST_OK;

    TRY(check_request(state, err));
    *search = request->search ? *request->search : encoder->presets->search;
    if (request->beam_count > 0)
        search->beam_count = request->beam_count;
    bool has_room = request->max_tokens > 0 && state->model->info.context_tokens > 1;
    if (!sampler_is_greedy(&state->sampler) || !has_room)
        search->beam_count = 1;
    if (search->beam_count > 1 && request->wants_logprobs)
        return fail(err, ST_UNSUPPORTED,
                    "logprobs: a search with %zu beams gives none; set num_beams to 1",
                    search->beam_count);

    state->allowed = arena_alloc(state->arena, mask_bytes(state));
    return state->allowed ? ST_OK : arena_fail(state->arena, err);
}

int32_t search_forced_token(const struct generation_state *state,
                            const struct token_sequence *sequence)
{
    if (state->search.last_id >= 0 && sequence->length + 1 == sequence->most_length)
        return state->search.last_id;
    return sequence->length == 1 ? state->search.first_id : -1;
}

static void forbid(uint64_t *allowed, int32_t id)
{
    allowed[id / 64] &= ~(UINT64_C(1) << id % 64);
}

/* Whatever followed the last `size` - 1 tokens before. */
static void forbid_repeats(uint64_t *allowed, const int32_t *tokens, size_t length, size_t size)
{
    for (size_t at = 0; size <= length - at; at++)
        if (memcmp(tokens + at, tokens + length + 1 - size, (size - 1) * sizeof *tokens) == 0)
            forbid(allowed, tokens[at + size - 1]);
}

const uint64_t *search_mask(struct generation_state *state, const struct token_sequence *sequence,
                            const int32_t *tokens)
{
    const struct decoder_parts *parts = &state->model->parts;
    const struct search *search = &state->search;
    uint64_t *allowed = state->allowed;
    int32_t forced = search_forced_token(state, sequence);
    if (forced >= 0) {
        memset(allowed, 0, mask_bytes(state));
        allowed[forced / 64] = UINT64_C(1) << forced % 64;
        return allowed;
    }

    bool is_short = sequence->length - sequence->prompt_length < search->min_tokens;
    if (!is_short && search->no_repeat_ngram_size == 0)
        return NULL;

    memset(allowed, 0xff, mask_bytes(state));
    for (size_t i = 0; i < parts->end_count && is_short; i++)
        forbid(allowed, parts->end_ids[i]);
    if (search->no_repeat_ngram_size > 0)
        forbid_repeats(allowed, tokens, sequence->length, search->no_repeat_ngram_size);
    return allowed;
}

/* tokenize.c: turns each of a request's texts into tokens, a slice at a time. */
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/macros.h"
#include "models/stages/text.h"

/* Of one text, between two looks at the clock. */
#define STEP_BYTES (8 * KIB)

static struct encode_request encode_request_for(const struct text_state *state, struct text first)
{
    return (struct encode_request){
        .first = first,
        .add_special_tokens = state->adds_special_tokens,
        .lowercase = state->lowercases,
        .max_tokens = state->max_tokens,
        .max_second_tokens = (size_t)state->max_pair_tokens,
        .side = (enum truncation_side)state->side,
    };
}

/* As sentence-transformers does: it encodes the prompt alone, and drops a special last token. */
static enum status count_prompt_tokens(struct text_state *state, struct error *err)
{
    if (state->prompt.length == 0 || state->uses_template)
        return ST_OK;

    const struct tokenizer *tokenizer = state->tokenizer;
    struct encoding tokens;
    struct encode_request request = encode_request_for(state, state->prompt);
    TRY(tokenizer_encode(tokenizer, &request, &state->scratch, &tokens, err));

    bool ends_special =
        tokens.count > 0 && tokenizer_is_special(tokenizer, tokens.ids[tokens.count - 1]);
    state->prompt_tokens = (int64_t)tokens.count - ends_special;
    return ST_OK;
}

/* An empty text may come with no bytes, which the tokenizer would take for no text. */
static struct text text_at(const struct text *texts, size_t index)
{
    return texts[index].bytes ? texts[index] : (struct text){"", 0};
}

static enum status begin_text(struct text_state *state, struct error *err)
{
    struct encode_request request = encode_request_for(state, text_at(state->texts, state->next));
    if (state->second_texts)
        request.second = text_at(state->second_texts, state->next);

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
    return encoder_create(state->tokenizer, &request, &state->scratch, &state->encoder, err);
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
    const struct id_list *list = &state->binding->request->id_lists[state->next];
    size_t vocabulary = tokenizer_vocabulary_size(state->tokenizer);

    struct encoding framed;
    struct encode_request request = encode_request_for(state, (struct text){"a", 1});
    TRY(tokenizer_encode(state->tokenizer, &request, scratch, &framed, err));

    size_t count = MIN(list->count, state->max_tokens);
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

static enum status note_truncation(struct text_state *state, struct error *err)
{
    state->binding->usage.truncated_inputs++;
    if (state->truncates)
        return ST_OK;
    return fail(err, ST_INVALID,
                "it is longer than the model's %zu tokens%s, and 'truncate' is false",
                state->max_tokens, state->max_pair_tokens > 0 ? " or its own limit" : "");
}

/* Reads some of the next text, and hands it on if that was the last that it takes. */
static enum status take_step(struct text_state *state, const struct token_sink *sink,
                             struct error *err)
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

    if (tokens.truncated)
        TRY(note_truncation(state, err));
    TRY(sink->take(state, &tokens, err));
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
        size += state->texts ? state->texts[i].length : 0;
        size += state->second_texts ? state->second_texts[i].length : 0;
        cost_ns += TASK_NS + (double)size * TOKENIZE_BYTE_NS;
    }
    return cost_ns;
}

static enum status begin(struct text_state *state, const struct token_sink *sink, struct error *err)
{
    struct binding *binding = state->binding;
    TRY(stage_may_spend(binding, estimate_ns(state)));

    state->query.arena = binding->arena;
    state->scratch = arena_child(binding->arena);
    binding->release_state = end_text;
    TRY(sink->begin(state, err));
    return count_prompt_tokens(state, err);
}

enum status text_tokenize_into(struct binding *binding, const struct token_sink *sink,
                               struct error *err)
{
    struct text_state *state = binding->state;
    if (!state->is_tokenizing)
        TRY(begin(state, sink, err));

    uint64_t end_ns = clock_now_ns() + STAGE_SLICE_NS;
    do {
        enum status status = take_step(state, sink, err);
        if (status != ST_OK) {
            error_prefix(err, "input %zu", state->next);
            return status;
        }
    } while (state->next < state->count && clock_now_ns() < end_ns);

    state->is_tokenizing = binding->repeats = state->next < state->count;
    if (!binding->repeats)
        state->next = 0;
    return ST_OK;
}

/* rounds.c: plans each round of a request's sequences, and passes on what they write.
 *
 * A request that is not computing holds a ticket: a round of no tokens, which brings it back here
 * when its turn has come. So it has one in the queue at first, with no pages and no logits, and
 * also while it waits for pages or for its reader. */
#include "base/macros.h"
#include "models/generation/generator.h"
#include "models/generation/ports.h"

/* The rows of logits in one round, which take a vocabulary's worth of memory each. */
#define MOST_ROWS MAX_CHOICES

/* Of the tokens that are known, and that no round has been planned for. */
static int64_t flops_to_come(const struct generation_state *state)
{
    const struct decoder_parts *parts = &state->model->parts;
    size_t tokens = 0, source_tokens = 0;
    for (size_t i = 0; i < state->output.choice_count; i++) {
        const struct token_sequence *sequence = &state->sequences[i];
        if (sequence->choice->finish != FINISH_NOT_YET)
            continue;

        size_t planned = MAX(sequence->computed, sequence->end);
        tokens += sequence->length - MIN(planned, sequence->length);
        if (sequence_needs_encoding(sequence) && !sequence->source.is_being_encoded)
            source_tokens += sequence->source.length;
    }

    int64_t source_token_flops = source_tokens > 0 ? parts->encoder.program->token_flops : 0;
    return saturating_add(saturating_mul((int64_t)tokens, parts->program->token_flops),
                          saturating_mul((int64_t)source_tokens, source_token_flops));
}

/* A ticket takes the room in a batch that its tokens would, so it passes only where they could. */
enum status rounds_take_ticket(struct generation_state *state, struct error *err)
{
    TRY(tasks_idle(state, err));

    struct binding *binding = state->binding;
    int64_t flops = flops_to_come(state);
    binding->tasks->item_flops = MAX(flops, 1);
    binding->round = (struct round_traits){
        .is_ordered = true, .is_ticket = !state->request.only_counts, .later_cost = (double)flops};
    return ST_OK;
}

/* Later choices let the first compute their prompt, and then share its pages. */
static bool is_due(const struct token_sequence *sequence)
{
    const struct token_sequence *first = sequence - sequence->number;
    return sequence->choice->finish == FINISH_NOT_YET &&
           (sequence == first || first->length > first->prompt_length ||
            first->choice->finish != FINISH_NOT_YET);
}

static bool has_finished(const struct generation *output)
{
    for (size_t i = 0; i < output->choice_count; i++)
        if (output->choices[i].finish == FINISH_NOT_YET)
            return false;
    return true;
}

/* Guesses are nearly free only while a batch has few rows, so the sequences share them. */
static size_t drafts_for_each(const struct generator_model *model)
{
    return model->model.config.max_draft_tokens /
           MAX(kv_cache_usage(model->cache).running_tables, 1);
}

/* A round has one program, so the sequences that could decode wait for those that cannot yet. */
static enum status encode_sources(struct generation_state *state, struct error *err)
{
    for (size_t i = 0; i < state->output.choice_count; i++) {
        struct token_sequence *sequence = &state->sequences[i];
        sequence->source.is_being_encoded = sequence->end > 0 && sequence_needs_encoding(sequence);
        sequence->end = 0;
    }

    state->binding->round =
        (struct round_traits){.is_ordered = true, .later_cost = (double)flops_to_come(state)};
    return tasks_encode(state, err);
}

/* Leaves no tasks if no sequence can go on now. */
static enum status plan_round(struct generation_state *state, struct error *err)
{
    const struct generator_model *model = state->model;
    size_t batch_tokens = (size_t)model->model.config.devices->host->batch_tokens;
    struct round_limits left = {MAX(batch_tokens, MOST_ROWS), MOST_ROWS, drafts_for_each(model)};
    bool keeps_pace = true, has_work = false, is_cache_full = false, encodes = false;
    size_t lanes = state->search.beam_count;

    for (size_t i = 0; i < state->output.choice_count && MIN(left.tokens, left.rows) >= lanes;
         i++) {
        /* One new sequence in the cache's line is enough to hold the request's place. */
        struct token_sequence *sequence = &state->sequences[i];
        if (!is_due(sequence) || (is_cache_full && sequence->table.age == 0))
            continue;

        TRY(sequence_plan(state, sequence, left, err));
        is_cache_full |= sequence->end == 0;
        if (sequence->end > 0) {
            left.tokens -= lanes * (sequence->end - sequence->computed);
            left.rows -= lanes * (sequence->end - sequence->first_row);
            encodes |= sequence_needs_encoding(sequence);
            keeps_pace &= sequence->computed + 1 == sequence->length;
            has_work = true;
        }
    }
    if (encodes)
        return encode_sources(state, err);

    state->binding->round = (struct round_traits){
        .is_ordered = true, .keeps_pace = keeps_pace, .later_cost = (double)flops_to_come(state)};
    return has_work ? tasks_decode(state, MOST_ROWS - left.rows, err) : ST_OK;
}

enum status generation_begin(struct binding *binding, struct error *err)
{
    struct generation_state *state = binding->state;
    for (size_t i = 0; i < state->output.choice_count; i++)
        TRY(sequence_begin(state, &state->sequences[i], err));
    return rounds_take_ticket(state, err);
}

/* A number that grows with the choice. */
static size_t extent_of(const struct generated_choice *choice)
{
    size_t extent = choice->token_count + (choice->finish != FINISH_NOT_YET);
    for (size_t i = 0; i < choice->segment_count; i++)
        extent += choice->segments[i].text.length;
    return extent;
}

static enum status take_round(struct generation_state *state, bool *has_grown, struct error *err)
{
    struct generation *output = &state->output;
    output->reasoning_tokens = 0;
    for (size_t i = 0; i < output->choice_count; i++) {
        struct token_sequence *sequence = &state->sequences[i];
        size_t extent = extent_of(sequence->choice);
        if (sequence->source.is_being_encoded)
            sequence_note_encoded(state, sequence);
        if (sequence->end > 0)
            TRY(sequence_advance(state, sequence, err));
        sequence->end = 0;

        *has_grown |= extent_of(sequence->choice) != extent;
        output->reasoning_tokens += reply_parser_reasoning_tokens(sequence->parser);
    }
    return ST_OK;
}

static enum status write_ports(const struct generation_state *state, struct error *err)
{
    return state->port_reply ? ports_write_reply(state->port_reply, state->binding, err) : ST_OK;
}

static void leave_cache(struct generation_state *state)
{
    for (size_t i = 0; i < state->output.choice_count; i++)
        kv_cache_leave(state->model->cache, &state->sequences[i].table);
}

enum status rounds_advance(struct generation_state *state, struct error *err)
{
    struct binding *binding = state->binding;
    bool has_grown = false;
    TRY(take_round(state, &has_grown, err));
    arena_fini(&state->round);
    if (has_finished(&state->output))
        return ST_OK;

    if (has_grown && state->request.streams && binding->emit) {
        TRY(write_ports(state, err));
        TRY(stage_emit(binding, err));
    }

    /* Its full pages stay in the cache unless others need them, so little is lost. */
    if (binding->is_reader_behind) {
        leave_cache(state);
        return rounds_take_ticket(state, err);
    }

    TRY(plan_round(state, err));
    if (binding->task_count > 0)
        return ST_OK;

    kv_cache_await(state->model->cache, &binding->gate);
    return rounds_take_ticket(state, err);
}

enum status generation_advance(struct binding *binding, struct error *err)
{
    return rounds_advance(binding->state, err);
}

enum status generation_end(struct binding *binding, struct error *err)
{
    struct generation_state *state = binding->state;
    tasks_drop_logits(state);
    return write_ports(state, err);
}

void rounds_fini(struct generation_state *state)
{
    leave_cache(state);
    reply_rules_fini(state->rules);
    arena_fini(&state->round);
    tasks_drop_logits(state);
}

/* rounds.c: turns a request's sequences into the tasks of each round, and passes on what they
 * write.
 *
 * A part of a prompt becomes a task for each page, so that the scheduler can give a batch as much
 * of it as there is room for.
 *
 * A request that is not computing holds a ticket: a round of no tokens, which brings it back here
 * when its turn has come. So it has one in the queue at first, with no pages and no logits, and
 * also while it waits for pages or for its reader. */
#include "base/macros.h"
#include "models/generation/generator.h"
#include "models/generation/ports.h"

/* The rows of logits in one round, which take a vocabulary's worth of memory each. */
#define MOST_ROWS MAX_CHOICES

/* Tasks */

static struct tensor integers(int32_t *data, size_t count, int rank)
{
    struct shape shape = {rank, {1, 1}};
    shape.dims[rank - 1] = (int64_t)count;
    return tensor_dense(data, DT_I32, &shape);
}

/* Adds the task for a sequence's tokens [begin, end). */
static enum status add_task(struct generation_state *state, const struct token_sequence *sequence,
                            size_t begin, size_t end, struct error *err)
{
    const struct generator_model *model = state->model;
    struct binding *binding = state->binding;
    struct arena *arena = &state->round;
    size_t count = end - begin, first_row = MIN(MAX(begin, sequence->first_row), end);

    struct task *tasks = arena_grow(arena, binding->tasks, binding->task_count, sizeof *tasks);
    struct tensor *tensors = ARENA_NEW(arena, struct tensor, DECODER_INPUT_COUNT + 1);
    int32_t *numbers = ARENA_NEW(arena, int32_t, 3 * count + 1);
    if (!tasks || !tensors || !numbers)
        return arena_fail(arena, err);
    binding->tasks = tasks;

    int32_t *positions = numbers, *slots = positions + count, *rows = slots + count;
    int32_t *is_long = rows + count;
    for (size_t i = 0, at = begin; at < end; i++, at++) {
        positions[i] = (int32_t)at;
        slots[i] =
            sequence->table.pages[at / PAGE_TOKENS] * PAGE_TOKENS + (int32_t)(at % PAGE_TOKENS);
        rows[i] = (int32_t)(first_row - begin + i);
    }
    *is_long = sequence->is_long;

    tensors[DECODER_IDS] = integers(sequence->tokens + begin, count, 2);
    tensors[DECODER_POSITIONS] = integers(positions, count, 2);
    tensors[DECODER_SLOTS] = integers(slots, count, 2);
    tensors[DECODER_PAGES] = integers(sequence->table.pages, DIV_CEIL(end, PAGE_TOKENS), 1);
    tensors[DECODER_ROWS] = integers(rows, end - first_row, 1);
    tensors[DECODER_IS_LONG] = integers(is_long, 1, 2);
    tensors[DECODER_CACHE] = kv_cache_tensor(model->cache);

    struct tensor *logits = &tensors[DECODER_INPUT_COUNT];
    size_t skipped = MAX(begin, sequence->first_row) - sequence->first_row;
    struct shape shape = {3, {1, (int64_t)(end - first_row), (int64_t)model->vocabulary}};
    *logits = tensor_dense(sequence->logits + skipped * model->vocabulary, DT_F32, &shape);

    struct task *task = &tasks[binding->task_count];
    *task = (struct task){.inputs = tensors, .outputs = logits};
    TRY(program_bind(model->parts.program, model->model.config.limits, arena, task, err));
    binding->task_count++;
    return ST_OK;
}

static enum status provide_logits(struct generation_state *state, size_t rows, struct error *err)
{
    if (state->logits && rows <= state->logits_rows)
        return ST_OK;

    arena_fini(&state->logits_arena);
    state->logits =
        arena_alloc(&state->logits_arena, rows * state->model->vocabulary * sizeof *state->logits);
    state->logits_rows = rows;
    return state->logits ? ST_OK : arena_fail(&state->logits_arena, err);
}

static void drop_logits(struct generation_state *state)
{
    arena_fini(&state->logits_arena);
    state->logits = NULL;
}

/* For the sequences that have planned a round. */
static enum status add_tasks(struct generation_state *state, size_t rows, struct error *err)
{
    TRY(provide_logits(state, rows, err));
    float *logits = state->logits;

    for (size_t i = 0; i < state->output.choice_count; i++) {
        struct token_sequence *sequence = &state->sequences[i];
        if (sequence->end == 0)
            continue;

        sequence->logits = logits;
        logits += (sequence->end - sequence->first_row) * state->model->vocabulary;
        for (size_t begin = sequence->computed, end; begin < sequence->end; begin = end) {
            end = MIN(ROUND_UP(begin + 1, PAGE_TOKENS), sequence->end);
            TRY(add_task(state, sequence, begin, end, err));
        }
    }
    return ST_OK;
}

/* Of the tokens that are known, and that no round has been planned for. */
static int64_t flops_to_come(const struct generation_state *state)
{
    size_t tokens = 0;
    for (size_t i = 0; i < state->output.choice_count; i++) {
        const struct token_sequence *sequence = &state->sequences[i];
        size_t planned = MAX(sequence->computed, sequence->end);
        if (sequence->choice->finish == FINISH_NOT_YET && planned < sequence->length)
            tokens += sequence->length - planned;
    }
    return saturating_mul((int64_t)tokens, state->model->parts.program->token_flops);
}

/* It takes the room in a batch that its tokens would, so it passes only where they could. */
static enum status take_ticket(struct generation_state *state, struct error *err)
{
    static int32_t no_integer;
    static float no_float;
    struct token_sequence none = {
        .tokens = &no_integer, .table.pages = &no_integer, .logits = &no_float};
    drop_logits(state);
    TRY(add_task(state, &none, 0, 0, err));

    struct binding *binding = state->binding;
    int64_t flops = flops_to_come(state);
    binding->tasks->item_flops = MAX(flops, 1);
    binding->round = (struct round_traits){
        .is_ordered = true, .is_ticket = !state->request.only_counts, .later_cost = (double)flops};
    return ST_OK;
}

/* Rounds */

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

/* Leaves no tasks if no sequence can go on now. */
static enum status plan_round(struct generation_state *state, struct error *err)
{
    const struct generator_model *model = state->model;
    size_t batch_tokens = (size_t)model->model.config.devices->host->batch_tokens;
    struct round_limits left = {MAX(batch_tokens, MOST_ROWS), MOST_ROWS, drafts_for_each(model)};
    bool keeps_pace = true, has_work = false, is_cache_full = false;

    for (size_t i = 0; i < state->output.choice_count && left.tokens > 0 && left.rows > 0; i++) {
        /* One new sequence in the cache's line is enough to hold the request's place. */
        struct token_sequence *sequence = &state->sequences[i];
        if (!is_due(sequence) || (is_cache_full && sequence->table.age == 0))
            continue;

        TRY(sequence_plan(state, sequence, left, err));
        is_cache_full |= sequence->end == 0;
        if (sequence->end > 0) {
            left.tokens -= sequence->end - sequence->computed;
            left.rows -= sequence->end - sequence->first_row;
            keeps_pace &= sequence->computed + 1 == sequence->length;
            has_work = true;
        }
    }

    state->binding->round = (struct round_traits){
        .is_ordered = true, .keeps_pace = keeps_pace, .later_cost = (double)flops_to_come(state)};
    return has_work ? add_tasks(state, MOST_ROWS - left.rows, err) : ST_OK;
}

enum status generation_begin(struct binding *binding, struct error *err)
{
    struct generation_state *state = binding->state;
    for (size_t i = 0; i < state->output.choice_count; i++)
        TRY(sequence_begin(state, &state->sequences[i], err));
    return take_ticket(state, err);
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

enum status generation_advance(struct binding *binding, struct error *err)
{
    struct generation_state *state = binding->state;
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
        for (size_t i = 0; i < state->output.choice_count; i++)
            kv_cache_leave(state->model->cache, &state->sequences[i].table);
        return take_ticket(state, err);
    }

    TRY(plan_round(state, err));
    if (binding->task_count > 0)
        return ST_OK;

    kv_cache_await(state->model->cache, &binding->gate);
    return take_ticket(state, err);
}

enum status generation_end(struct binding *binding, struct error *err)
{
    struct generation_state *state = binding->state;
    drop_logits(state);
    return write_ports(state, err);
}

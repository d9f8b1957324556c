/* rounds.c: turns a request's sequences into the tasks of each round, and passes on what they
 * write.
 *
 * A prompt becomes a task for each page, so that the scheduler can give a batch as much of it as
 * there is room for. A request that waits for pages has a round of no tokens behind a closed gate,
 * which brings it back here when the gate opens. */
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

static enum status add_tasks(struct generation_state *state, struct token_sequence *sequence,
                             struct error *err)
{
    size_t rows = sequence->end - sequence->first_row;
    sequence->logits = arena_alloc(&state->round, rows * state->model->vocabulary * sizeof(float));
    if (!sequence->logits)
        return arena_fail(&state->round, err);

    for (size_t begin = sequence->computed, end; begin < sequence->end; begin = end) {
        end = MIN(ROUND_UP(begin + 1, PAGE_TOKENS), sequence->end);
        TRY(add_task(state, sequence, begin, end, err));
    }
    return ST_OK;
}

static enum status add_empty_task(struct generation_state *state, struct error *err)
{
    static int32_t no_integer;
    static float no_float;
    struct token_sequence none = {
        .tokens = &no_integer, .table.pages = &no_integer, .logits = &no_float};
    return add_task(state, &none, 0, 0, err);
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
    arena_fini(&state->round);
    state->binding->keeps_pace = true;
    size_t rows_left = MOST_ROWS, most_drafts = drafts_for_each(state->model);

    for (size_t i = 0; i < state->output.choice_count; i++) {
        struct token_sequence *sequence = &state->sequences[i];
        sequence->end = 0;
        if (is_due(sequence) && rows_left > 0)
            TRY(sequence_plan(state, sequence, rows_left, most_drafts, err));
        if (sequence->end == 0)
            continue;

        TRY(add_tasks(state, sequence, err));
        rows_left -= sequence->end - sequence->first_row;
        state->binding->keeps_pace &= sequence->computed + 1 == sequence->length;
    }
    return ST_OK;
}

enum status generation_begin(struct binding *binding, struct error *err)
{
    struct generation_state *state = binding->state;
    binding->is_ordered = true;
    TRY(plan_round(state, err));
    return binding->task_count > 0 ? ST_OK : add_empty_task(state, err);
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
    if (has_finished(&state->output))
        return ST_OK;

    if (has_grown && state->request.streams && binding->emit) {
        TRY(write_ports(state, err));
        TRY(stage_emit(binding, err));
    }

    TRY(plan_round(state, err));
    if (binding->task_count > 0)
        return ST_OK;

    kv_cache_await(state->model->cache, &binding->gate);
    return add_empty_task(state, err);
}

enum status generation_end(struct binding *binding, struct error *err)
{
    struct generation_state *state = binding->state;
    arena_fini(&state->round);
    return write_ports(state, err);
}

/* tasks.c: the tensors of a round that has been planned.
 *
 * A part of a prompt becomes a task for each page, so that the scheduler can give a batch as much
 * of it as there is room for. A source is one task, since each of its positions sees all others. */
#include "base/macros.h"
#include "models/generation/generator.h"

static struct tensor integers(int32_t *data, size_t count, int rank)
{
    struct shape shape = {rank, {1, 1}};
    shape.dims[rank - 1] = (int64_t)count;
    return tensor_dense(data, DT_I32, &shape);
}

static int32_t slot_of(const int32_t *pages, size_t position)
{
    return pages[position / PAGE_TOKENS] * PAGE_TOKENS + (int32_t)(position % PAGE_TOKENS);
}

static enum status add_task(struct generation_state *state, struct program *program,
                            struct task task, struct error *err)
{
    struct binding *binding = state->binding;
    struct task *tasks =
        arena_grow(&state->round, binding->tasks, binding->task_count, sizeof task);
    if (!tasks)
        return arena_fail(&state->round, err);
    binding->tasks = tasks;

    TRY(program_bind(program, state->model->model.config.limits, &state->round, &task, err));
    tasks[binding->task_count++] = task;
    return ST_OK;
}

/* The decoder */

/* Adds the task for a lane's tokens [begin, end). `logits` are those of its `first_row`. */
static enum status add_tokens(struct generation_state *state, const struct token_sequence *sequence,
                              struct lane lane, float *logits, size_t begin, size_t end,
                              struct error *err)
{
    const struct generator_model *model = state->model;
    const struct sequence_source *source = &sequence->source;
    size_t count = end - begin, first_row = MIN(MAX(begin, sequence->first_row), end);

    struct tensor *tensors = ARENA_NEW(&state->round, struct tensor, DECODER_INPUT_COUNT + 1);
    int32_t *positions = ARENA_NEW(&state->round, int32_t, 4 * count + 1);
    if (!tensors || !positions)
        return arena_fail(&state->round, err);

    int32_t *slots = positions + count, *rows = slots + count, *source_ends = rows + count;
    int32_t *is_long = source_ends + count;
    for (size_t i = 0, at = begin; at < end; i++, at++) {
        positions[i] = (int32_t)at;
        slots[i] = slot_of(lane.pages, at);
        rows[i] = (int32_t)(first_row - begin + i);
        source_ends[i] = (int32_t)source->length - 1;
    }
    *is_long = sequence->is_long;

    tensors[DECODER_IDS] = integers(lane.tokens + begin, count, 2);
    tensors[DECODER_POSITIONS] = integers(positions, count, 2);
    tensors[DECODER_SLOTS] = integers(slots, count, 2);
    tensors[DECODER_PAGES] = integers(lane.pages, DIV_CEIL(end, PAGE_TOKENS), 1);
    tensors[DECODER_ROWS] = integers(rows, end - first_row, 1);
    tensors[DECODER_IS_LONG] = integers(is_long, 1, 2);
    tensors[DECODER_CACHE] = kv_cache_tensor(model->cache);
    tensors[DECODER_SOURCE_PAGES] = integers(sequence->table.pages, source->page_count, 1);
    tensors[DECODER_SOURCE_ENDS] = integers(source_ends, count, 2);

    struct tensor *output = &tensors[DECODER_INPUT_COUNT];
    size_t skipped = MAX(begin, sequence->first_row) - sequence->first_row;
    struct shape shape = {3, {1, (int64_t)(end - first_row), (int64_t)model->vocabulary}};
    *output = tensor_dense(logits + skipped * model->vocabulary, DT_F32, &shape);
    return add_task(state, model->parts.program,
                    (struct task){.inputs = tensors, .outputs = output}, err);
}

static enum status add_lane(struct generation_state *state, const struct token_sequence *sequence,
                            size_t number, float *logits, struct error *err)
{
    struct lane lane = {sequence->tokens, sequence->table.pages + sequence->source.page_count};
    if (sequence->beams)
        lane = beams_lane(sequence, number);

    for (size_t begin = sequence->computed, end; lane.tokens && begin < sequence->end;
         begin = end) {
        end = MIN(ROUND_UP(begin + 1, PAGE_TOKENS), sequence->end);
        TRY(add_tokens(state, sequence, lane, logits, begin, end, err));
    }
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

void tasks_drop_logits(struct generation_state *state)
{
    arena_fini(&state->logits_arena);
    state->logits = NULL;
}

enum status tasks_decode(struct generation_state *state, size_t rows, struct error *err)
{
    TRY(provide_logits(state, rows, err));
    float *logits = state->logits;

    for (size_t i = 0; i < state->output.choice_count; i++) {
        struct token_sequence *sequence = &state->sequences[i];
        sequence->logits = logits;
        for (size_t lane = 0; lane < sequence->lane_count && sequence->end > 0; lane++) {
            TRY(add_lane(state, sequence, lane, logits, err));
            logits += (sequence->end - sequence->first_row) * state->model->vocabulary;
        }
    }
    return ST_OK;
}

enum status tasks_idle(struct generation_state *state, struct error *err)
{
    static int32_t no_integer;
    static float no_float;
    tasks_drop_logits(state);
    return add_tokens(state, &(struct token_sequence){.table.pages = &no_integer},
                      (struct lane){&no_integer, &no_integer}, &no_float, 0, 0, err);
}

/* The encoder */

/* Pages that the sequence has found in the cache are not stored to, since others may read them. */
static enum status add_source(struct generation_state *state, const struct token_sequence *sequence,
                              struct error *err)
{
    const struct sequence_source *source = &sequence->source;
    size_t first = source->stored_pages * PAGE_TOKENS, count = source->length - first;
    struct tensor *tensors = ARENA_NEW(&state->round, struct tensor, ENCODER_INPUT_COUNT);
    int32_t *rows = ARENA_NEW(&state->round, int32_t, 2 * count);
    if (!tensors || !rows)
        return arena_fail(&state->round, err);

    int32_t *slots = rows + count;
    for (size_t i = 0; i < count; i++) {
        rows[i] = (int32_t)(first + i);
        slots[i] = slot_of(sequence->table.pages, first + i);
    }

    tensors[ENCODER_SOURCE] = source->input;
    tensors[ENCODER_ROWS] = integers(rows, count, 1);
    tensors[ENCODER_SLOTS] = integers(slots, count, 2);
    tensors[ENCODER_CACHE] = kv_cache_tensor(state->model->cache);
    return add_task(state, state->model->parts.encoder.program, (struct task){.inputs = tensors},
                    err);
}

enum status tasks_encode(struct generation_state *state, struct error *err)
{
    for (size_t i = 0; i < state->output.choice_count; i++)
        if (state->sequences[i].source.is_being_encoded)
            TRY(add_source(state, &state->sequences[i], err));
    return ST_OK;
}

#include "graph/runtime/rows.h"

#include "base/quick.h"

/* A task takes a few KiB and microseconds, however short its row. */
#define MAX_CUT_ROWS 16384

/* Consecutive rows, and how many positions of each are computed. Cut rows come one at a time. */
struct rows {
    int64_t first, count, length;
};

bool rows_may_be_cut(const struct program *program, const bool *is_wanted)
{
    const struct contract *contract = program->contract;
    for (size_t i = 0; i < contract->output_count && program->padded_length; i++)
        for (int axis = 0; axis < contract->outputs[i].shape.rank && is_wanted[i]; axis++)
            if (contract->outputs[i].shape.at[axis] == program->padded_length)
                return false;
    return program->padded_length != NULL;
}

double rows_cutting_ns(const struct program *program, const struct tensor *inputs)
{
    const struct shape *mask = &inputs[program->mask_index].shape;
    if (mask->rank != 2)
        return 0;
    return (double)mask->dims[0] * (TASK_NS + (double)mask->dims[1] * SCAN_ELEMENT_NS);
}

static int64_t needed_length(const struct tensor *mask, int64_t row)
{
    int64_t length = mask->shape.dims[1];
    int64_t start = row * length;

    int64_t ones = 0;
    while (ones < length && element_load_double(mask->data, mask->dtype, start + ones) == 1)
        ones++;
    for (int64_t i = ones; i < length; i++)
        if (element_load_double(mask->data, mask->dtype, start + i) != 0)
            return length;
    return ones > 0 ? ones : length;
}

static struct rows next_rows(const struct tensor *mask, int64_t first)
{
    const int64_t *size = mask->shape.dims;
    struct rows rows = {first, 1, needed_length(mask, first)};
    while (rows.length == size[1] && first + rows.count < size[0] &&
           needed_length(mask, first + rows.count) == size[1])
        rows.count++;
    return rows;
}

/* The inputs or the outputs of those rows. NULL if memory runs out. */
static struct tensor *cut_tensors(const struct program *program, const struct terminal *terminals,
                                  const struct tensor *whole, size_t count, struct rows rows,
                                  struct arena *arena)
{
    struct tensor *parts = ARENA_NEW(arena, struct tensor, count);
    for (size_t i = 0; parts && i < count; i++) {
        const struct dims *dims = &terminals[i].shape;
        parts[i] = whole[i];
        if (dims->rank == 0 || dims->at[0] != program->item_symbol)
            continue;

        struct shape shape = whole[i].shape;
        size_t row_bytes = whole[i].size_bytes / (size_t)shape.dims[0];
        shape.dims[0] = rows.count;
        for (int axis = 1; axis < dims->rank; axis++)
            if (dims->at[axis] == program->padded_length)
                shape.dims[axis] = rows.length;
        parts[i] = tensor_dense((char *)whole[i].data + (size_t)rows.first * row_bytes,
                                whole[i].dtype, &shape);
    }
    return parts;
}

static enum status bind_rows(const struct task *whole, struct rows rows, struct task_limits limits,
                             struct arena *arena, struct task *task, struct error *err)
{
    struct program *program = whole->program;
    const struct contract *contract = program->contract;
    *task = (struct task){
        .inputs = cut_tensors(program, contract->inputs, whole->inputs, contract->input_count, rows,
                              arena),
        .outputs = cut_tensors(program, contract->outputs, whole->outputs, contract->output_count,
                               rows, arena),
    };
    if (!task->inputs || !task->outputs)
        return arena_fail(arena, err);
    return program_bind(program, limits, arena, task, err);
}

enum status rows_cut(struct task_limits limits, struct arena *arena, struct task **tasks,
                     size_t *count, struct error *err)
{
    struct task *whole = *tasks;
    const struct tensor *mask = &whole->inputs[whole->program->mask_index];
    const int64_t *size = mask->shape.dims;
    if (size[0] == 0 || size[0] > MAX_CUT_ROWS || whole->item_count != size[0])
        return ST_OK;

    struct rows rows = next_rows(mask, 0);
    if (rows.count == size[0] && rows.length == size[1])
        return ST_OK;

    struct task *parts = ARENA_NEW(arena, struct task, (size_t)size[0]);
    if (!parts)
        return arena_fail(arena, err);

    size_t bound = 0;
    enum status status = ST_OK;
    for (int64_t first = 0; first < size[0] && status == ST_OK; first += rows.count) {
        rows = next_rows(mask, first);
        status = bind_rows(whole, rows, limits, arena, &parts[bound], err);
        bound += status == ST_OK;
    }

    /* A guard may refuse a cut row though it took the whole request, which then stays whole. */
    if (status != ST_OK) {
        while (bound > 0)
            task_fini(&parts[--bound]);
        return status == ST_INVALID ? ST_OK : status;
    }

    task_fini(whole);
    *tasks = parts;
    *count = bound;
    return ST_OK;
}

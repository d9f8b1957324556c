#include "kernels/gpu/ops/elementwise.h"

#include "base/macros.h"
#include "kernels/gpu/binding.h"
#include "kernels/gpu/gpu.h"
#include "kernels/gpu/ops/gather.h"

/* Any type, an element at a time */

static void describe_elements(struct gpu_task *task, const struct call *call)
{
    task_begin_elements(task, call);
    share_among_threads(task);
}

static void describe_elementwise(struct gpu_task *task, const struct call *call)
{
    struct gpu_elementwise_args *args = task_arguments(task);
    args->function = call->attrs->function;
    describe_elements(task, call);
}

enum status run_elementwise(const struct launch *launch, struct error *err)
{
    return gpu_run_tasks(launch, elementwise_program(), describe_elementwise, err);
}

enum status run_range(const struct launch *launch, struct error *err)
{
    return gpu_run_tasks(launch, range_program(), describe_elements, err);
}

/* Casts and formulas, a row at a time */

/* Gives the slots of the operands that do not just repeat one element along it. */
static unsigned take_last_axis_as_row(struct gpu_task *task)
{
    task->columns = 1;
    if (task->outer.rank == 0)
        return ALL_SLOTS;

    int last = --task->outer.rank;
    task->columns = task->outer.dims[last];
    task->positions /= task->columns;

    unsigned moving = 0;
    for (int slot = 0; slot < SLOT_COUNT; slot++) {
        task->operands[slot].first.column_stride = task->operands[slot].strides[last];
        moving |= (unsigned)(task->operands[slot].strides[last] != 0) << slot;
    }
    return moving;
}

/* A row too long for a team has a block for each chunk. */
static void share_in_chunks(struct gpu_task *task, int units_per_thread)
{
    share_among_teams(task, units_per_thread);
    task->parts = (int)DIV_CEIL(task->columns, (int64_t)units_per_thread * BLOCK_THREADS);
    task->block_count *= task->parts;
}

static void describe_cast(struct gpu_task *task, const struct call *call)
{
    task_begin_elements(task, call);
    task_join_axes(task);
    take_last_axis_as_row(task);

    task->has_vectors = task->columns % CAST_WIDTH == 0 && has_rows_of_vectors(task, SLOT_OUT) &&
                        has_rows_of_vectors(task, SLOT_IN0);
    if (task->has_vectors)
        task->columns /= CAST_WIDTH;
    share_in_chunks(task, HELD_VECTORS);
}

bool accepts_copy(const struct call *signature)
{
    enum dtype from = signature->in[0].dtype;
    enum dtype to = signature->out[0].dtype;
    return signature->attrs->function == FN_COPY &&
           (from == to || (is_narrow_float(from) && is_narrow_float(to)));
}

enum status run_copy(const struct launch *launch, struct error *err)
{
    if (launch->calls->in[0].dtype == launch->calls->out[0].dtype)
        return run_plain_copy(launch, err);
    return gpu_run_tasks(launch, cast_program(), describe_cast, err);
}

static void describe_formula(struct gpu_task *task, const struct call *call,
                             const struct formula_match *match)
{
    task_begin(task, call, call->out[0].shape);
    task_bind(task, SLOT_OUT, &call->out[0], 0);
    for (int i = 0; i < CHAIN_MAX_INPUTS && match->inputs[i] >= 0; i++)
        task_bind(task, SLOT_IN0 + i, &call->in[match->inputs[i]], 0);
    task_join_axes(task);
    task_count_units(task, take_last_axis_as_row(task));

    struct gpu_formula_args *args = task_arguments(task);
    args->formula = match->formula;
    share_in_chunks(task, FORMULA_UNITS / (match->formula < FORMULA_TRIPLE_SUM ? 2 : 4));
}

/* Chains */

/* An input's column stride says whether its vector is dense, or repeats one element. */
static void describe_chain(struct gpu_task *task, const struct call *call,
                           const struct chain_attrs *chain)
{
    struct gpu_chain_args *args = task_arguments(task);
    args->chain = *chain;
    for (int step = 0; step < chain->length; step++) {
        int results[] = {chain->code[step].a - CHAIN_RESULT, chain->code[step].b - CHAIN_RESULT};
        for (size_t i = 0; i < COUNT_OF(results); i++)
            if (results[i] >= 0 && results[i] < step - 2)
                args->lasting_results |= 1U << results[i];
    }

    task_begin_elements(task, call);
    task_join_axes(task);
    if (has_positions_in_vectors(task, 1U << SLOT_OUT)) {
        for (struct gpu_operand *in = &task->operands[SLOT_IN0]; in <= &task->operands[SLOT_IN3];
             in++)
            in->first.column_stride = in->strides[task->outer.rank - 1];
        task_group_into_vectors(task);
    }
    task->block_count = DIV_CEIL(task->positions, BLOCK_THREADS);
}

/* As a formula if it is one, and else interpreted. */
static enum status run_formula_or_chain(const struct launch *launch,
                                        const struct chain_attrs *chain, struct error *err)
{
    struct formula_match match;
    bool is_formula = formula_find(&match, chain);

    struct task_list list;
    TRY(gpu_stream_reserve(launch->stream, is_formula ? formula_program() : chain_program(),
                           launch->count, &list, err));
    for (size_t i = 0; i < launch->count; i++) {
        if (is_formula)
            describe_formula(task_at(&list, i), &launch->calls[i], &match);
        else
            describe_chain(task_at(&list, i), &launch->calls[i], chain);
    }
    return gpu_stream_launch(launch->stream, &list, err);
}

enum status run_chain(const struct launch *launch, struct error *err)
{
    return run_formula_or_chain(launch, &launch->calls->attrs->chain, err);
}

bool accepts_arithmetic(const struct call *signature)
{
    enum dtype dtype = signature->in[0].dtype;
    return accepts_narrow_float(signature) && signature->attrs->function != FN_COPY &&
           signature->out[0].dtype == dtype &&
           (!tensor_is_present(&signature->in[1]) || signature->in[1].dtype == dtype);
}

enum status run_arithmetic(const struct launch *launch, struct error *err)
{
    struct chain_attrs chain = {
        .code = {{(uint8_t)launch->calls->attrs->function, CHAIN_INPUT, CHAIN_INPUT + 1}},
        .length = 1};
    return run_formula_or_chain(launch, &chain, err);
}

#include "graph/ir/contract.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/macros.h"

/* No size is negative. */
#define UNBOUND (-1)

struct contract *contract_create(void)
{
    struct contract *contract = calloc(1, sizeof *contract);
    if (contract)
        contract->dims.arena = &contract->arena;
    return contract;
}

void contract_destroy(struct contract *contract)
{
    if (contract)
        arena_fini(&contract->arena);
    free(contract);
}

enum status guard_fail(const struct guard *guard, const int64_t *values, struct error *err)
{
    error_set(err, "%s:", guard->node);
    for (int i = 0; i < 2 && guard->operands[i].name; i++) {
        const struct terminal *operand = &guard->operands[i];
        struct shape shape = dims_evaluate(&operand->shape, values);
        error_append(err, "%s %s is %s", i > 0 ? " and" : "", operand->name,
                     (values ? shape_text(&shape) : dims_text(&operand->shape)).text);
    }
    error_append(err, "%s %s", guard->operands[0].name ? ";" : "", guard->rule);
    return ST_INVALID;
}

int64_t terminal_bytes(const struct terminal *terminal, const int64_t *values)
{
    int64_t size_bytes = (int64_t)dtype_size(terminal->dtype);
    for (int axis = 0; axis < terminal->shape.rank; axis++)
        size_bytes = saturating_mul(size_bytes, dim_value(terminal->shape.at[axis], values));
    return size_bytes;
}

static size_t first_input_with(const struct contract *contract, const struct tensor *inputs,
                               const struct dim *symbol)
{
    size_t input = 0;
    for (;; input++)
        for (int axis = 0; axis < contract->inputs[input].shape.rank; axis++)
            if (contract->inputs[input].shape.at[axis] == symbol &&
                tensor_is_present(&inputs[input]))
                return input;
}

static enum status refuse_shape(const struct terminal *expected, const struct shape *shape,
                                struct error *err)
{
    return fail(err, ST_INVALID, "input '%s' is %s, but the model takes %s", expected->name,
                shape_text(shape).text, dims_text(&expected->shape).text);
}

static enum status bind_axis(const struct contract *contract, const struct tensor *inputs,
                             size_t input, int axis, int64_t *values, struct error *err)
{
    const struct terminal *expected = &contract->inputs[input];
    const struct shape *shape = &inputs[input].shape;
    const struct dim *dim = expected->shape.at[axis];
    int64_t size = shape->dims[axis];

    if (dim_is_constant(dim) && size != dim->low)
        return refuse_shape(expected, shape, err);
    if (dim_is_constant(dim))
        return ST_OK;

    if (size > dim->high)
        return fail(err, ST_INVALID,
                    "input '%s' is %s, which is too long: the model takes a %s of at most %" PRId64,
                    expected->name, shape_text(shape).text, dim->name, dim->high);

    if (values[dim->index] != UNBOUND && values[dim->index] != size) {
        size_t other = first_input_with(contract, inputs, dim);
        if (other == input)
            return refuse_shape(expected, shape, err);
        return fail(err, ST_INVALID,
                    "input '%s' is %s and input '%s' is %s; their %s must be equal",
                    contract->inputs[other].name, shape_text(&inputs[other].shape).text,
                    expected->name, shape_text(shape).text, dim->name);
    }
    values[dim->index] = size;
    return ST_OK;
}

static enum status bind_input(const struct contract *contract, const struct tensor *inputs,
                              size_t input, int64_t *values, struct error *err)
{
    const struct terminal *expected = &contract->inputs[input];
    const struct tensor *tensor = &inputs[input];

    if (expected->presence) {
        values[expected->presence->index] = tensor_is_present(tensor);
        if (!tensor_is_present(tensor))
            return ST_OK;
    }
    if (tensor->dtype != expected->dtype)
        return fail(err, ST_INVALID, "input '%s' has datatype %s, but the model takes %s",
                    expected->name, dtype_name(tensor->dtype), dtype_name(expected->dtype));
    if (tensor->shape.rank != expected->shape.rank)
        return fail(err, ST_INVALID,
                    "input '%s' is %s, of rank %d, but the model takes rank %d: %s", expected->name,
                    shape_text(&tensor->shape).text, tensor->shape.rank, expected->shape.rank,
                    dims_text(&expected->shape).text);

    for (int axis = 0; axis < tensor->shape.rank; axis++)
        TRY(bind_axis(contract, inputs, input, axis, values, err));

    for (int64_t i = 0; expected->elements && i < shape_elements(&tensor->shape); i++)
        values[expected->elements[i]->index] = element_load_int(tensor->data, tensor->dtype, i);
    return ST_OK;
}

static void bind_absent(const struct terminal *input, int64_t *values)
{
    for (int axis = 0; axis < input->shape.rank; axis++) {
        const struct dim *dim = input->shape.at[axis];
        if (!dim_is_constant(dim) && values[dim->index] == UNBOUND)
            values[dim->index] = 0;
    }
}

enum status contract_check(const struct contract *contract, const struct tensor *inputs,
                           int64_t *values, struct error *err)
{
    for (size_t i = 0; i < contract->dims.count; i++)
        values[i] = UNBOUND;
    for (size_t i = 0; i < contract->input_count; i++)
        TRY(bind_input(contract, inputs, i, values, err));
    for (size_t i = 0; i < contract->input_count; i++)
        if (!tensor_is_present(&inputs[i]))
            bind_absent(&contract->inputs[i], values);

    dim_table_evaluate(&contract->dims, values);

    for (size_t i = 0; i < contract->guard_count; i++)
        if (dim_value(contract->guards[i].holds, values) == 0 &&
            contract->guards[i].holds->segment == 0)
            return guard_fail(&contract->guards[i], values, err);
    return ST_OK;
}

/* generate.c: floats are drawn from [-1,1), and integers from what is valid for each gather that
 * they reach. A mask is that of a padded batch. */
#include "server/check/generate.h"

#include <string.h>

#include "base/macros.h"
#include "base/text.h"
#include "kernels/philox.h"

/* For integers that index nothing. Every type holds it. */
#define USUAL_INTEGER_LIMIT 100

struct generator {
    const struct program *program;
    const int64_t *values; /* of the program's dims */
    uint64_t seed;
    struct arena *arena;
};

/* Only a plain gather says which axis it indexes. For the others, the shortest is safe. */
static int64_t index_limit(const struct step *step, const int64_t *values)
{
    struct shape data = dims_evaluate(&step->in[0].view.shape, values);
    const char *op = step->kernel->op;
    if (strcmp(op, "gather") == 0 || strcmp(op, "gather_elements") == 0)
        return data.dims[step->attrs.axis];

    int64_t limit = INT64_MAX;
    for (int axis = 0; axis < data.rank; axis++)
        limit = MIN(limit, data.dims[axis]);
    return limit;
}

/* Follows an input through the steps for as long as it stays an integer. */
static enum status find_integer_limit(const struct generator *generator, size_t input,
                                      int64_t *limit, struct error *err)
{
    const struct plan *plan = generator->program->plans;
    bool *is_reached = ARENA_NEW(generator->arena, bool, plan->buffer_count);
    if (!is_reached)
        return fail_no_memory(err);
    for (size_t i = 0; i < plan->buffer_count; i++)
        is_reached[i] = plan->buffers[i]->kind == BUFFER_INPUT && plan->buffers[i]->index == input;

    *limit = INT64_MAX;
    for (size_t i = 0; i < plan->step_count; i++) {
        const struct step *step = plan->steps[i];
        for (int j = 0; j < step->in_count; j++) {
            if (!step->in[j].buffer || !is_reached[step->in[j].buffer->id])
                continue;
            if (step->may_fault && j == 1)
                *limit = MIN(*limit, index_limit(step, generator->values));
            else if (dtype_is_integer(step->out[0].buffer->dtype))
                is_reached[step->out[0].buffer->id] = true;
        }
    }

    enum dtype dtype = generator->program->contract->inputs[input].dtype;
    int64_t type_limit = dtype_size(dtype) < 4 ? INT8_MAX : INT32_MAX;
    *limit = *limit == INT64_MAX ? USUAL_INTEGER_LIMIT : MAX(MIN(*limit, type_limit), 1);
    return ST_OK;
}

static uint32_t draw(const struct generator *generator, size_t input, int64_t at)
{
    struct philox_block counter = {{(uint32_t)at, (uint32_t)(at >> 32), (uint32_t)input}};
    return philox(counter, generator->seed).words[0];
}

static void fill_strings(const struct generator *generator, size_t input, struct tensor *tensor)
{
    /* Numerals, since a model may cast them. */
    static const char *const numerals[] = {"0", "1", "2", "7", "42", "-3", "0.5", "1e3"};
    for (int64_t at = 0; at < shape_elements(&tensor->shape); at++)
        ((struct text *)tensor->data)[at] =
            text_of(numerals[draw(generator, input, at) % COUNT_OF(numerals)]);
}

static enum status fill_randomly(const struct generator *generator, size_t input,
                                 struct tensor *tensor, struct error *err)
{
    int64_t limit = 2;
    if (dtype_is_integer(tensor->dtype))
        TRY(find_integer_limit(generator, input, &limit, err));

    for (int64_t at = 0; at < shape_elements(&tensor->shape); at++) {
        uint32_t bits = draw(generator, input, at);
        if (dtype_is_float(tensor->dtype))
            element_store_double(tensor->data, tensor->dtype, at, bits * 0x1p-31 - 1);
        else
            element_store_int(tensor->data, tensor->dtype, at, bits % limit);
    }
    return ST_OK;
}

/* Ones, but for zeros in the last third of every other row. */
static void fill_mask(struct tensor *tensor)
{
    int64_t length = tensor->shape.dims[1];
    for (int64_t at = 0; at < shape_elements(&tensor->shape); at++) {
        bool is_padding = at / length % 2 == 1 && at % length >= length - length / 3;
        element_store_int(tensor->data, tensor->dtype, at, !is_padding);
    }
}

/* Whether shapes follow from the elements of inputs, which must then be those of the search. */
static bool shapes_need_elements(const struct contract *contract)
{
    bool found = false;
    for (size_t i = 0; i < contract->guard_count; i++)
        found |= contract->guards[i].holds->has_elements;
    for (size_t i = 0; i < contract->output_count; i++)
        for (int axis = 0; axis < contract->outputs[i].shape.rank; axis++)
            found |= contract->outputs[i].shape.at[axis]->has_elements;
    return found;
}

static enum status generate_input(const struct generator *generator, size_t index,
                                  struct tensor *tensor, struct error *err)
{
    const struct contract *contract = generator->program->contract;
    const struct terminal *input = &contract->inputs[index];
    struct shape shape = dims_evaluate(&input->shape, generator->values);
    TRY(shape_check(&shape, err));

    *tensor = tensor_dense(NULL, input->dtype, &shape);
    if (!(tensor->data = arena_alloc(generator->arena, tensor->size_bytes)))
        return fail_no_memory(err);

    if (input->elements && shapes_need_elements(contract)) {
        for (int64_t at = 0; at < shape_elements(&shape); at++)
            element_store_int(tensor->data, tensor->dtype, at,
                              dim_value(input->elements[at], generator->values));
    } else if (tensor->dtype == DT_BYTES) {
        fill_strings(generator, index, tensor);
    } else if (shape.rank == 2 && strcasestr(input->name, "mask")) {
        fill_mask(tensor);
    } else {
        return fill_randomly(generator, index, tensor, err);
    }
    return ST_OK;
}

enum status generate_inputs(const struct program *program, const struct check_arguments *arguments,
                            struct arena *arena, struct tensor *inputs, struct error *err)
{
    const struct contract *contract = program->contract;
    int64_t *values;
    TRY(choose_sizes(contract, inputs, arguments->sizes, arena, &values, err));

    struct generator generator = {program, values, (uint64_t)arguments->seed, arena};
    for (size_t i = 0; i < contract->input_count; i++) {
        if (tensor_is_present(&inputs[i]))
            continue;

        enum status status = generate_input(&generator, i, &inputs[i], err);
        if (status != ST_OK) {
            error_prefix(err, "cannot generate input '%s'", contract->inputs[i].name);
            return status;
        }
    }
    return ST_OK;
}

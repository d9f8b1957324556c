#include "models/repository/facade.h"

#include <inttypes.h>

#include "models/model_ops.h"

struct facade {
    struct model model;
    struct model *inner;
    struct facade_plan plan;
};

static bool fits(const struct shape *shape, const struct shape *pattern)
{
    for (int axis = 0; axis < shape->rank && shape->rank == pattern->rank; axis++)
        if (pattern->dims[axis] >= 0 && pattern->dims[axis] != shape->dims[axis])
            return false;
    return shape->rank == pattern->rank;
}

/* Gives a tensor that fits `from` the shape `to`, with its free sizes carried over. */
static enum status reshape(struct tensor *tensor, const char *kind, const char *name,
                           const struct shape *from, const struct shape *to, struct error *err)
{
    if (!fits(&tensor->shape, from))
        return fail(err, ST_INVALID, "%s '%s' is %s, but the model's configuration says %s", kind,
                    name, shape_text(&tensor->shape).text, shape_text(from).text);

    struct shape shape = *to;
    for (int axis = 0, source = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] >= 0)
            continue;
        while (from->dims[source] >= 0)
            source++;
        shape.dims[axis] = tensor->shape.dims[source++];
    }
    *tensor = tensor_dense(tensor->data, tensor->dtype, &shape);
    return ST_OK;
}

static enum status pass_inputs(const struct facade *self, const struct tensor *given,
                               struct tensor *inputs, struct error *err)
{
    const struct facade_side *side = &self->plan.inputs;
    int64_t most = self->plan.max_batch_size;

    for (size_t i = 0; i < side->count; i++) {
        const struct port *port = &side->ports[i];
        struct tensor *input = &inputs[side->model_places[i]];
        *input = given[i];
        if (!tensor_is_present(input))
            continue;

        TRY(reshape(input, "input", port->name, &port->shape, &side->inner[i], err));
        if (most > 0 && given[i].shape.dims[0] > most)
            return fail(err, ST_INVALID,
                        "input '%s' has a batch of %" PRId64
                        ", over the model's max_batch_size of %" PRId64,
                        port->name, given[i].shape.dims[0], most);
    }
    return ST_OK;
}

static enum status call_inner(struct binding *binding, struct error *err)
{
    const struct facade *self = (struct facade *)binding->cursor.model;
    struct model *inner = self->inner;
    struct tensor *inputs = ARENA_NEW(binding->arena, struct tensor, inner->input_count);
    bool *is_wanted = ARENA_NEW(binding->arena, bool, inner->output_count);
    struct tensor **results = ARENA_NEW(binding->arena, struct tensor *, inner->output_count);
    if (!inputs || !is_wanted || !results)
        return arena_fail(binding->arena, err);

    TRY(pass_inputs(self, binding->inputs, inputs, err));
    for (size_t i = 0; i < self->model.output_count; i++) {
        size_t place = self->plan.outputs.model_places[i];
        is_wanted[place] = binding->is_wanted[i];
        results[place] = binding->results[i];
    }

    binding->inputs = inputs;
    binding->is_wanted = is_wanted;
    binding->results = results;
    return stage_call_model(binding, inner, err);
}

static enum status pass_outputs(struct binding *binding, struct error *err)
{
    const struct facade_side *side = &((struct facade *)binding->cursor.model)->plan.outputs;
    for (size_t i = 0; i < binding->output_count; i++) {
        size_t place = binding->output_ports[i];
        const struct port *port = &side->ports[place];
        TRY(reshape(&binding->outputs[i].tensor, "output", port->name, &side->inner[place],
                    &port->shape, err));
    }
    return ST_OK;
}

static const struct stage stages[] = {{.run = call_inner}, {.run = pass_outputs}, {0}};

static struct program *facade_program(struct model *model)
{
    return model_program(((struct facade *)model)->inner);
}

static void facade_destroy(struct model *model)
{
    model_destroy(((struct facade *)model)->inner);
    free(model);
}

static const struct model_ops facade_ops = {
    .program = facade_program,
    .destroy = facade_destroy,
};

enum status facade_wrap(struct model **model, const struct facade_plan *plan, struct error *err)
{
    struct facade *self = malloc(sizeof *self);
    if (!self)
        return fail_no_memory(err);

    *self = (struct facade){**model, *model, *plan};
    self->model.ops = &facade_ops;
    self->model.stages = stages;
    self->model.inputs = plan->inputs.ports;
    self->model.outputs = plan->outputs.ports;
    self->model.output_count = plan->outputs.count;
    *model = &self->model;
    return ST_OK;
}

/* flow.c: an ensemble's stages, and the tensors of one request between its steps. */
#include "models/ensemble/ensemble.h"
#include "models/stages/copies.h"
#include "models/stages/stage.h"

/* For the driver */

static bool is_read(const struct ensemble_flow *flow, const struct ensemble_step *step)
{
    for (size_t i = 0; i < step->output_count; i++)
        if (flow->tensors[step->outputs[i].tensor].readers > 0)
            return true;
    return false;
}

void flow_plan(struct ensemble_flow *flow, const bool *must_run)
{
    for (size_t i = flow->ensemble->step_count; i-- > 0;) {
        const struct ensemble_step *step = &flow->ensemble->steps[i];
        flow->is_waiting[i] = must_run[i] || is_read(flow, step);
        for (size_t j = 0; j < step->input_count && flow->is_waiting[i]; j++)
            flow->tensors[step->inputs[j].tensor].readers++;
    }
}

bool flow_is_due(const struct ensemble_flow *flow, size_t place)
{
    const struct ensemble_step *step = &flow->ensemble->steps[place];
    for (size_t i = 0; i < step->input_count && flow->is_waiting[place]; i++)
        if (!flow->tensors[step->inputs[i].tensor].is_written)
            return false;
    return flow->is_waiting[place];
}

/* One that cannot fit stays as it is, for the model to refuse in its own words. */
static struct tensor adapted(struct tensor tensor, const struct port *port)
{
    shape_adapt(&tensor.shape, &port->shape);
    return tensor_dense(tensor.data, tensor.dtype, &tensor.shape);
}

enum status flow_begin_step(struct ensemble_flow *flow, size_t place, const struct model *role,
                            struct arena *arena, struct request *request, struct error *err)
{
    const struct ensemble_step *step = &flow->ensemble->steps[place];
    struct named_tensor *inputs = ARENA_NEW(arena, struct named_tensor, step->input_count);
    struct wanted_output *outputs = ARENA_NEW(arena, struct wanted_output, step->output_count);
    if (!inputs || !outputs)
        return arena_fail(arena, err);
    flow->is_waiting[place] = false;

    for (const struct wire *wire = step->inputs; wire < step->inputs + step->input_count; wire++) {
        struct tensor tensor = flow->tensors[wire->tensor].tensor;
        if (!tensor_is_present(&tensor))
            continue;
        if (!role->is_generic)
            tensor = adapted(tensor, port_named(role->inputs, role->input_count, wire->port));
        inputs[request->input_count++] = (struct named_tensor){wire->port, tensor};
    }

    for (size_t i = 0; i < step->output_count; i++)
        if (flow->tensors[step->outputs[i].tensor].readers > 0)
            outputs[request->output_count++].name = step->outputs[i].port;

    request->inputs = inputs;
    request->outputs = outputs;
    return ST_OK;
}

void flow_end_step(struct ensemble_flow *flow, size_t place, const struct binding *answer)
{
    const struct ensemble_step *step = &flow->ensemble->steps[place];
    const struct named_tensor *output = answer->outputs;
    for (size_t i = 0; i < step->output_count; i++) {
        struct flowing_tensor *written = &flow->tensors[step->outputs[i].tensor];
        written->is_written = written->readers > 0;
        if (written->is_written)
            written->tensor = output++->tensor;
    }

    for (size_t i = 0; i < step->input_count; i++)
        flow->tensors[step->inputs[i].tensor].readers--;
}

/* A model may pass on the texts that it is given without copying their bytes. */
bool flow_needs_memory(const struct ensemble_flow *flow, size_t place)
{
    const struct ensemble_step *step = &flow->ensemble->steps[place];
    for (size_t i = 0; i < step->output_count; i++)
        if (flow->tensors[step->outputs[i].tensor].tensor.dtype == DT_BYTES)
            return true;
    return is_read(flow, step);
}

/* The stages. A facade has checked the inputs' shapes, and will check the outputs'. */

static enum status check_dtype(const char *kind, const struct port *port, enum dtype dtype,
                               struct error *err)
{
    if (dtype == port->dtype || dtype == DT_NONE)
        return ST_OK;
    return fail(err, ST_INVALID, "%s '%s' is %s, but the model's configuration says %s", kind,
                port->name, dtype_name(dtype), dtype_name(port->dtype));
}

static enum status take_inputs(struct binding *binding, struct error *err)
{
    const struct model *model = binding->cursor.model;
    const struct ensemble *ensemble = model->ensemble;
    struct arena *arena = binding->arena;
    struct ensemble_flow *flow = binding->flow = ARENA_NEW(arena, struct ensemble_flow, 1);
    if (!flow || !(flow->is_waiting = ARENA_NEW(arena, bool, ensemble->step_count)) ||
        !(flow->tensors = ARENA_NEW(arena, struct flowing_tensor, ensemble->tensor_count)))
        return arena_fail(arena, err);
    flow->ensemble = ensemble;

    for (size_t i = 0; i < model->input_count; i++) {
        TRY(check_dtype("input", &model->inputs[i], binding->inputs[i].dtype, err));
        flow->tensors[i] = (struct flowing_tensor){binding->inputs[i], .is_written = true};
    }
    for (size_t i = 0; i < model->output_count; i++)
        flow->tensors[ensemble->output_tensors[i]].readers += binding->is_wanted[i];
    return ST_OK;
}

/* They are copied, so that the steps' memory is free while the reply is sent. */
static enum status give_outputs(struct binding *binding, struct error *err)
{
    const struct model *model = binding->cursor.model;
    const struct flowing_tensor *tensors = binding->flow->tensors;
    const size_t *places = model->ensemble->output_tensors;

    double cost_ns = 0;
    for (size_t i = 0; i < model->output_count; i++)
        cost_ns += binding->is_wanted[i] ? tensor_copy_ns(&tensors[places[i]].tensor) : 0;
    TRY(stage_may_spend(binding, cost_ns));

    for (size_t i = 0; i < model->output_count; i++) {
        if (!binding->is_wanted[i])
            continue;

        struct tensor output = adapted(tensors[places[i]].tensor, &model->outputs[i]);
        TRY(check_dtype("output", &model->outputs[i], output.dtype, err));
        void *room = arena_alloc(binding->arena, tensor_copy_bytes(&output));
        if (!room)
            return arena_fail(binding->arena, err);
        *binding->results[i] = tensor_copy(&output, room);
    }
    return ST_OK;
}

static const struct stage stages[] = {
    {.run = take_inputs}, {.is_members = true}, {.run = give_outputs}, {0}};
const struct stage *const ensemble_stages = stages;

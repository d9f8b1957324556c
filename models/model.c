/* model.c: matches a request's names with a model's ports, the same way for every kind of model. */
#include <string.h>

#include "models/model_ops.h"

void model_destroy(struct model *model)
{
    if (model)
        model->ops->destroy(model);
}

struct program *model_program(struct model *model)
{
    return model->ops->program(model);
}

static enum status find_port(const struct model *model, const char *kind, const struct port *ports,
                             size_t count, const char *name, size_t *index, struct error *err)
{
    for (*index = 0; *index < count; ++*index)
        if (strcmp(ports[*index].name, name) == 0)
            return ST_OK;

    error_set(err, "model '%s' has no %s '%.200s'; its %ss are", model->name, kind, name, kind);
    for (size_t i = 0; i < count; i++)
        error_append(err, "%s '%s'", i > 0 ? "," : "", ports[i].name);
    return ST_INVALID;
}

static enum status sort_inputs(const struct model *model, const struct request *request,
                               struct tensor *inputs, struct error *err)
{
    if (request->id_lists && !model->text)
        return fail(err, ST_INVALID, "model '%s' does not take text", model->name);

    for (size_t i = 0; i < request->input_count; i++) {
        const struct named_tensor *input = &request->inputs[i];
        size_t port;
        TRY(find_port(model, "input", model->inputs, model->input_count, input->name, &port, err));

        if (tensor_is_present(&inputs[port]))
            return fail(err, ST_INVALID, "input '%s' is given twice", input->name);
        inputs[port] = input->tensor;
    }

    for (size_t i = 0; i < model->input_count && !request->id_lists; i++)
        if (!tensor_is_present(&inputs[i]) && !model->inputs[i].optional)
            return fail(err, ST_INVALID, "input '%s' is missing, and model '%s' needs it",
                        model->inputs[i].name, model->name);
    return ST_OK;
}

/* Names the binding's outputs. Each port is named at most once, so they fit. */
static enum status choose_outputs(const struct model *model, const struct request *request,
                                  bool *is_wanted, struct binding *binding, struct error *err)
{
    for (size_t i = 0; i < request->output_count; i++) {
        const char *name = request->outputs[i].name;
        size_t port;
        TRY(find_port(model, "output", model->outputs, model->output_count, name, &port, err));

        if (is_wanted[port])
            return fail(err, ST_INVALID, "output '%s' is asked for twice", name);
        is_wanted[port] = true;
        binding->outputs[binding->output_count++].name = model->outputs[port].name;
    }

    for (size_t i = 0; i < model->output_count && request->output_count == 0; i++) {
        is_wanted[i] = !model->outputs[i].optional;
        if (is_wanted[i])
            binding->outputs[binding->output_count++].name = model->outputs[i].name;
    }
    return ST_OK;
}

enum status model_bind_program(const struct model *model, struct program *program,
                               const struct selection *selection, struct binding *binding,
                               struct error *err)
{
    struct task *task = binding->tasks = ARENA_NEW(selection->arena, struct task, 1);
    if (!task)
        return arena_fail(selection->arena, err);

    size_t present = 0;
    task->inputs = selection->inputs;
    for (size_t i = 0; i < model->input_count; i++)
        if (tensor_is_present(&selection->inputs[i]))
            task->inputs[present++] = selection->inputs[i];

    TRY(program_bind(program, model->config.limits, selection->arena, task, err));
    binding->task_count = 1;

    const struct contract *contract = program->contract;
    for (size_t i = 0; i < binding->output_count; i++)
        for (size_t j = 0; j < contract->output_count; j++)
            if (strcmp(binding->outputs[i].name, contract->outputs[j].name) == 0)
                binding->outputs[i].tensor = task->outputs[j];
    return ST_OK;
}

enum status model_bind(struct model *model, const struct request *request, bool may_block,
                       struct arena *arena, struct binding *out, struct error *err)
{
    struct tensor *inputs = ARENA_NEW(arena, struct tensor, model->input_count);
    bool *is_wanted = ARENA_NEW(arena, bool, model->output_count);
    *out = (struct binding){.outputs = ARENA_NEW(arena, struct named_tensor, model->output_count)};
    if (!inputs || !is_wanted || !out->outputs)
        return arena_fail(arena, err);

    TRY(sort_inputs(model, request, inputs, err));
    TRY(choose_outputs(model, request, is_wanted, out, err));

    struct selection selection = {request, inputs, is_wanted, may_block, arena};
    enum status status = model->ops->bind(model, &selection, out, err);
    if (status != ST_OK)
        binding_fini(out);
    return status;
}

enum status model_finish(const struct model *model, struct binding *binding, struct error *err)
{
    return model->ops->finish ? model->ops->finish(model, binding, err) : ST_OK;
}

void binding_fini(struct binding *binding)
{
    for (size_t i = 0; i < binding->task_count; i++)
        task_fini(&binding->tasks[i]);
}

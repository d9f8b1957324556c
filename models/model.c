/* model.c: matches a request's names with a model's ports, the same way for every kind of model. */
#include <string.h>

#include "models/model_ops.h"
#include "models/ports.h"

/* Binding a request to this many takes about 0.1 ms. */
#define QUICK_PORTS 512

void model_destroy(struct model *model)
{
    if (model)
        model->ops->destroy(model);
}

struct program *model_program(struct model *model)
{
    return model->ops->program(model);
}

static enum status find_port(const struct model *model, const char *kind,
                             const struct port_index *ports, const char *name, size_t *place,
                             struct error *err)
{
    *place = port_index_find(ports, name);
    if (*place < ports->count)
        return ST_OK;

    error_set(err, "model '%s' has no %s '%.200s'; its %ss are", model->name, kind, name, kind);
    port_index_list(ports, err);
    return ST_INVALID;
}

static enum status sort_inputs(const struct model *model, const struct request *request,
                               struct arena *arena, struct tensor *inputs, struct error *err)
{
    if (request->id_lists && !model->text)
        return fail(err, ST_INVALID, "model '%s' does not take text", model->name);

    struct port_index ports;
    TRY(port_index_init(&ports, model->inputs, model->input_count, arena, err));
    for (size_t i = 0; i < request->input_count; i++) {
        const struct named_tensor *input = &request->inputs[i];
        size_t port;
        TRY(find_port(model, "input", &ports, input->name, &port, err));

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

static void add_output(const struct model *model, size_t port, bool *is_wanted,
                       struct binding *binding)
{
    is_wanted[port] = true;
    binding->outputs[binding->output_count].name = model->outputs[port].name;
    binding->output_ports[binding->output_count++] = port;
}

/* Names the binding's outputs. Each port is named at most once, so they fit. */
static enum status choose_outputs(const struct model *model, const struct request *request,
                                  struct arena *arena, bool *is_wanted, struct binding *binding,
                                  struct error *err)
{
    if (request->output_count == 0) {
        for (size_t port = 0; port < model->output_count; port++)
            if (!model->outputs[port].optional)
                add_output(model, port, is_wanted, binding);
        return ST_OK;
    }

    struct port_index ports;
    TRY(port_index_init(&ports, model->outputs, model->output_count, arena, err));
    for (size_t i = 0; i < request->output_count; i++) {
        const char *name = request->outputs[i].name;
        size_t port;
        TRY(find_port(model, "output", &ports, name, &port, err));

        if (is_wanted[port])
            return fail(err, ST_INVALID, "output '%s' is asked for twice", name);
        add_output(model, port, is_wanted, binding);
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
    size_t made = 0;
    for (size_t port = 0; port < model->output_count && made < contract->output_count; port++) {
        if (strcmp(model->outputs[port].name, contract->outputs[made].name) != 0)
            continue;
        if (selection->results[port])
            *selection->results[port] = task->outputs[made];
        made++;
    }
    return ST_OK;
}

enum status model_bind(struct model *model, const struct request *request, bool may_block,
                       struct arena *arena, struct binding *out, struct error *err)
{
    size_t count = model->output_count;
    *out = (struct binding){0};
    if (!may_block && model->input_count + count > QUICK_PORTS)
        return fail(err, ST_WOULD_BLOCK, "model '%s' has many ports", model->name);

    struct tensor *inputs = ARENA_NEW(arena, struct tensor, model->input_count);
    struct tensor **results = ARENA_NEW(arena, struct tensor *, count);
    bool *is_wanted = ARENA_NEW(arena, bool, count);
    out->outputs = ARENA_NEW(arena, struct named_tensor, count);
    out->output_ports = ARENA_NEW(arena, size_t, count);
    if (!inputs || !results || !is_wanted || !out->outputs || !out->output_ports)
        return arena_fail(arena, err);

    TRY(sort_inputs(model, request, arena, inputs, err));
    TRY(choose_outputs(model, request, arena, is_wanted, out, err));
    for (size_t i = 0; i < out->output_count; i++)
        results[out->output_ports[i]] = &out->outputs[i].tensor;

    struct selection selection = {request, inputs, is_wanted, results, may_block, arena};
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

/* ports.c: matches a request's names with a model's ports, the same way for every kind of model. */
#include <string.h>

#include "graph/compiler/program.h"
#include "models/stages/port_index.h"
#include "models/stages/stage.h"
#include "models/text/model.h"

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

    bool needs_inputs = !request->id_lists && !request->generation;
    for (size_t i = 0; i < model->input_count && needs_inputs; i++)
        if (!tensor_is_present(&inputs[i]) && !model->inputs[i].optional)
            return fail(err, ST_INVALID, "input '%s' is missing, and model '%s' needs it",
                        model->inputs[i].name, model->name);
    return ST_OK;
}

static void add_output(const struct model *model, size_t port, struct binding *binding)
{
    binding->is_wanted[port] = true;
    binding->outputs[binding->output_count].name = model->outputs[port].name;
    binding->output_ports[binding->output_count++] = port;
}

/* Names the binding's outputs. Each port is named at most once, so they fit. */
static enum status choose_outputs(const struct model *model, struct binding *binding,
                                  struct error *err)
{
    const struct request *request = binding->request;
    if (request->output_count == 0) {
        for (size_t port = 0; port < model->output_count; port++)
            if (!model->outputs[port].optional)
                add_output(model, port, binding);
        return ST_OK;
    }

    struct port_index ports;
    TRY(port_index_init(&ports, model->outputs, model->output_count, binding->arena, err));
    for (size_t i = 0; i < request->output_count; i++) {
        const char *name = request->outputs[i].name;
        size_t port;
        TRY(find_port(model, "output", &ports, name, &port, err));

        if (binding->is_wanted[port])
            return fail(err, ST_INVALID, "output '%s' is asked for twice", name);
        add_output(model, port, binding);
    }
    return ST_OK;
}

enum status stage_match_ports(struct binding *binding, struct error *err)
{
    const struct model *model = binding->cursor.model;
    struct arena *arena = binding->arena;
    size_t count = model->output_count;
    TRY(stage_may_spend(binding, (double)(model->input_count + count) * PORT_NS));

    binding->inputs = ARENA_NEW(arena, struct tensor, model->input_count);
    binding->results = ARENA_NEW(arena, struct tensor *, count);
    binding->is_wanted = ARENA_NEW(arena, bool, count);
    binding->outputs = ARENA_NEW(arena, struct named_tensor, count);
    binding->output_ports = ARENA_NEW(arena, size_t, count);
    if (!binding->inputs || !binding->results || !binding->is_wanted || !binding->outputs ||
        !binding->output_ports)
        return arena_fail(arena, err);

    enum status status = sort_inputs(model, binding->request, arena, binding->inputs, err);
    if (status == ST_INVALID && model->text && *model->text->generator_failure.text)
        error_append(err, ". It embeds, but cannot generate: %s",
                     model->text->generator_failure.text);
    TRY(status);
    TRY(choose_outputs(model, binding, err));
    for (size_t i = 0; i < binding->output_count; i++)
        binding->results[binding->output_ports[i]] = &binding->outputs[i].tensor;
    return ST_OK;
}

enum status stage_bind_program(struct binding *binding, struct program *program, struct error *err)
{
    const struct model *model = binding->cursor.model;
    struct task *task = binding->tasks = ARENA_NEW(binding->arena, struct task, 1);
    if (!task)
        return arena_fail(binding->arena, err);

    size_t present = 0;
    task->inputs = binding->inputs;
    for (size_t i = 0; i < model->input_count; i++)
        if (tensor_is_present(&binding->inputs[i]) ||
            program->contract->input_count == model->input_count)
            task->inputs[present++] = binding->inputs[i];

    task->arena = binding->arena;
    TRY(program_bind(program, model->config.limits, binding->arena, task, err));
    binding->task_count = 1;
    stage_take_outputs(binding, program);
    return ST_OK;
}

void stage_take_outputs(struct binding *binding, const struct program *program)
{
    const struct model *model = binding->cursor.model;
    const struct contract *contract = program->contract;
    size_t made = 0;
    for (size_t port = 0; port < model->output_count && made < contract->output_count; port++) {
        if (strcmp(model->outputs[port].name, contract->outputs[made].name) != 0)
            continue;
        if (binding->results[port])
            *binding->results[port] = binding->tasks->outputs[made];
        made++;
    }
}

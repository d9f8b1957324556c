/* compiled.c: the ordinary kind of model, which has one program, compiled at load. */
#include "graph/runtime/rows.h"
#include "models/loading/precision.h"
#include "models/model_ops.h"

struct compiled_model {
    struct model model;
    struct arena arena;
    struct program *program;
};

static enum status make_tasks(struct binding *binding, struct error *err)
{
    const struct model *model = binding->cursor.model;
    struct program *program = ((const struct compiled_model *)model)->program;
    bool cuts_rows = rows_may_be_cut(program, binding->is_wanted);
    if (cuts_rows)
        TRY(stage_may_spend(binding, rows_cutting_ns(program, binding->inputs)));

    TRY(stage_bind_program(binding, program, err));
    if (!cuts_rows)
        return ST_OK;
    return rows_cut(model->config.limits, binding->arena, &binding->tasks, &binding->task_count,
                    err);
}

static enum status take_late_outputs(struct binding *binding, struct error *err)
{
    (void)err;
    const struct program *program = ((const struct compiled_model *)binding->cursor.model)->program;
    if (program->plans[0].segment_count > 1)
        stage_take_outputs(binding, program);
    return ST_OK;
}

static enum status check_range(struct binding *binding, struct error *err)
{
    if (binding->cursor.model->config.precision != PRECISION_F16)
        return ST_OK;

    double elements = 0;
    for (size_t i = 0; i < binding->output_count; i++)
        elements += (double)shape_elements(&binding->outputs[i].tensor.shape);
    TRY(stage_may_spend(binding, elements * SCAN_ELEMENT_NS));
    return refuse_overflow(binding, err);
}

static const struct stage stages[] = {
    {.run = make_tasks}, {.is_graph = true}, {.run = take_late_outputs}, {.run = check_range}, {0}};

static struct program *compiled_program(struct model *model)
{
    return program_retain(((struct compiled_model *)model)->program);
}

static void compiled_destroy(struct model *model)
{
    struct compiled_model *compiled = (struct compiled_model *)model;
    program_release(compiled->program);
    arena_fini(&compiled->arena);
    free(compiled);
}

static const struct model_ops compiled_ops = {
    .program = compiled_program,
    .destroy = compiled_destroy,
};

static struct port *make_ports(struct arena *arena, const struct terminal *terminals, size_t count)
{
    struct port *ports = ARENA_NEW(arena, struct port, count);
    for (size_t i = 0; ports && i < count; i++) {
        const struct dims *shape = &terminals[i].shape;
        ports[i] = (struct port){terminals[i].name,
                                 terminals[i].dtype,
                                 {.rank = shape->rank},
                                 terminals[i].presence != NULL};
        for (int axis = 0; axis < shape->rank; axis++)
            ports[i].shape.dims[axis] =
                dim_is_constant(shape->at[axis]) ? shape->at[axis]->low : -1;
    }
    return ports;
}

enum status model_from_program(const char *name, const char *platform, struct program *program,
                               const struct model_config *config, struct model **out,
                               struct error *err)
{
    struct compiled_model *compiled = calloc(1, sizeof *compiled);
    if (!compiled) {
        program_release(program);
        return fail_no_memory(err);
    }

    const struct contract *contract = program->contract;
    compiled->program = program;
    compiled->model = (struct model){
        .ops = &compiled_ops,
        .stages = stages,
        .config = *config,
        .platform = platform,
        .input_count = contract->input_count,
        .output_count = contract->output_count,
    };

    struct model *model = &compiled->model;
    model->name = arena_strdup(&compiled->arena, name);
    model->inputs = make_ports(&compiled->arena, contract->inputs, contract->input_count);
    model->outputs = make_ports(&compiled->arena, contract->outputs, contract->output_count);
    if (!model->name || !model->inputs || !model->outputs) {
        compiled_destroy(model);
        return fail_no_memory(err);
    }

    *out = model;
    return ST_OK;
}
